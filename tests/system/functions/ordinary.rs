//! Everyday code gives a complete and short interface, with no contract and no flag.

use super::Lab;

const MAX_LINES: usize = 40;
/// The error of the estimates for the C library, in instructions and accesses, as the manual says.
const ESTIMATE_ERRORS: [i64; 2] = [40, 20];

impl Lab {
    /// Analyses `entry`, and compares it with native runs of `./real` and with Callgrind.
    #[track_caller]
    fn check(&self, files: &str, entry: &str) {
        self.analyze(&format!("interface {files} --entry {entry} -o out.py"), 0);
        let program = self.read("out.py");
        assert!(program.lines().count() <= MAX_LINES, "{program}");
        let predicted = self.assert_exact(&format!("{entry} {entry}"));
        let counted = self.callgrind(entry, &format!("./real {entry}"));
        let tolerance = if program.contains("_instructions=") { ESTIMATE_ERRORS } else { [0; 2] };
        assert_eq!(predicted.len(), counted.len());
        for (predicted, counted) in predicted.iter().zip(counted) {
            let is_near =
                |metric: usize| (predicted[metric] - counted[metric]).abs() <= tolerance[metric];
            assert!(is_near(0) && is_near(1), "{predicted:?} for {counted:?}\n{program}");
        }
    }
}

#[test]
fn c_matches_callgrind() {
    let Some(lab) = Lab::new() else { return };
    lab.run("clang-22 -O2 -no-pie -Wl,-z,now ordinary.c table.c ordinary_driver.c trace.c -o real");
    let entries = "lower_bound contains fold_sum find_slot new_text apply_twice require_positive shift_down has_members next_is_urgent";
    entries.split(' ').for_each(|entry| lab.check("ordinary.c table.c", entry));

    lab.analyze("interface ordinary.c --entry height -o out.py", 0);
    lab.assert_exact("height height");
}

#[test]
fn cxx_containers_match_callgrind() {
    let Some(lab) = Lab::new() else { return };
    lab.run("clang-22 -O2 -c containers.cc trace.c");
    lab.run("clang++-22 -O2 -no-pie -static-libstdc++ -DDRIVER containers.cc containers.o trace.o -o real");
    for entry in ["total", "hashed_find", "ordered_find", "ordered_total", "first_space"] {
        lab.check("containers.cc", entry);
    }
}

#[test]
fn rust_matches_callgrind() {
    let Some(lab) = Lab::new() else { return };
    lab.build_rust("everyday.rs --edition=2024", "everyday_driver.rs");
    for entry in ["pick", "pick_by_reference", "look_up", "is_text", "copy", "first_over_limit"] {
        lab.check("everyday.rs", entry);
    }
}

#[test]
fn a_counter_means_what_its_name_says() {
    let Some(lab) = Lab::new() else { return };
    lab.analyze("interface ordinary.c --entry lower_bound -o out.py", 0);
    let doubling = "print({latency([], 2 << bits, 0, metric='accesses') - latency([], 1 << bits, 0, metric='accesses') for bits in range(50)})";
    assert_eq!(lab.python(doubling), "{1}", "{}", lab.read("out.py"));

    let interface = lab.json("interface ordinary.c --entry contains -o out.py", 0);
    let turns = interface["counters"][0]["name"].as_str().unwrap();
    assert!(
        interface["counters"][0]["meaning"]
            .as_str()
            .unwrap()
            .contains("`while (node && node->key != key)`")
    );
    let accesses = |count| format!("latency(S(), 0, {turns}={count}, metric='accesses')");
    assert_eq!(lab.python(&format!("print({} - {})", accesses(101), accesses(1))), "200");
    assert_eq!(
        lab.python("try: latency(S(), 0)\nexcept TypeError as why: print(why)"),
        format!("these counts are needed: {turns}")
    );

    lab.analyze("interface ordinary.c --entry apply_twice -o out.py", 0);
    assert_eq!(
        lab.python("print(latency(..., 0, change_instructions=50) - latency(..., 0))"),
        "100"
    );
}

#[test]
fn many_branches_in_a_row_give_a_line_each() {
    let Some(lab) = Lab::new() else { return };
    let check = |index| {
        format!("if (len < {index} + 20) return 1; if (packet[{index}] > 100) sink = 1, sink = 2;")
    };
    let body = String::from_iter((0..14).map(check));
    lab.write_c(&format!("int f(uint8_t *packet, uint64_t len) {{ {body} return 0; }}"));
    let interface = lab.json("interface f.c --entry f -o out.py", 0);
    let program = lab.read("out.py");
    assert!(
        program.lines().count() <= MAX_LINES && interface["counters"] == serde_json::json!([]),
        "{program}"
    );
    assert_eq!(lab.errors(&lab.count("f.c", "f", 200)), [0, 0]);
}

/// The loop's summary left out the turns that met a gap, and so counted none.
#[test]
fn a_turn_that_cannot_be_followed_is_not_taken_for_the_last() {
    let Some(lab) = Lab::new() else { return };
    lab.write_c(
        "int f(uint8_t *packet, uint64_t len) {
             uint8_t *at = packet;
             for (unsigned i = 0; i < (len & 7); i++) { if ((uintptr_t)at == (uintptr_t)packet) sink = 1; at = (uint8_t *)&sink; }
             return 0;
         }",
    );
    lab.analyze("interface f.c --entry f -o out.py -- -O0", 0);
    assert_eq!(
        lab.python("print(latency(b'', 7, overlap=False) - latency(b'', 1, overlap=False) > 60)"),
        "True"
    );
}

/// Python's sum of two bits may be 2, which it takes for true.
#[test]
fn a_condition_on_the_lowest_bit_of_a_sum_has_that_bit_alone() {
    let Some(lab) = Lab::new() else { return };
    for condition in ["(packet[0] + packet[1]) & 1", "(packet[0] * 3 + (packet[1] > 99) + len) % 2"]
    {
        lab.write_c(&format!("int f(uint8_t *packet, uint64_t len) {{ if (len > 2 && {condition}) sink = 1, sink = 2; return 0; }}"));
        lab.analyze("interface f.c --entry f -o out.py", 0);
        assert_eq!(lab.errors(&lab.count("f.c", "f", 100)), [0, 0], "{}", lab.read("out.py"));
    }
}

/// The constant part of the case's address lies before the table, in another object.
#[test]
fn a_switch_on_what_a_loop_has_left_over_is_followed() {
    let Some(lab) = Lab::new() else { return };
    let cases = String::from_iter(
        (1..8).rev().map(|case| format!("case {case}: sum |= packet[{case} - 1] << {case};")),
    );
    lab.write_c(&format!(
        "int f(uint8_t *packet, uint64_t len) {{
             uint64_t done, sum = 0;
             for (done = 0; done + 8 <= len; done += 8, packet += 8) sum = sum * 31 + *packet;
             switch (len - done) {{ {cases} }}
             return sum;
         }}"
    ));
    lab.analyze("interface f.c --entry f -o out.py", 0);
    assert_eq!(lab.errors(&lab.count("f.c", "f", 100)), [0, 0], "{}", lab.read("out.py"));
}
