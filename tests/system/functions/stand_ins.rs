//! The C library's functions and eBPF's helpers, whose real code is not analysed.

use super::{Counted, Lab};
use crate::running::skip;

/// In instructions and in accesses, as the manual says.
const ESTIMATE_ERRORS: [i64; 2] = [40, 20];
const SIZES: &str = "0,1,7,31,32,65,128,129,257,500,1000,1500,2048";

/// Callgrind's counts of `f` for each size.
fn count(lab: &Lab) -> Vec<Counted> {
    lab.run("clang-22 -O2 -Wl,-z,now strings.c f.c -o real");
    let costs = lab.callgrind("f", &format!("./real {}", SIZES.replace(',', " ")));
    assert_eq!(costs.len(), SIZES.split(',').count());
    let arguments = |size| format!("*[b'a' * {size} + bytes(1)] * 2, {size}");
    let sizes = SIZES.split(',').zip(costs);
    sizes.map(|(size, cost)| Counted { arguments: arguments(size), cost }).collect()
}

#[test]
fn a_library_calls_cost_is_a_keyword_that_starts_near_glibcs() {
    let Some(lab) = Lab::new() else { return };
    let calls = [
        ("memcpy", "a, b, n"),
        ("memmove", "a + 1, a, n"),
        ("memset", "a, 1, n"),
        ("memcmp", "a, b, n"),
        ("memchr", "a, 1, n"),
        ("strlen", "a"),
        ("strcmp", "a, b"),
        ("strncmp", "a, b, n"),
    ];
    let mut errors = Vec::new();
    for (function, arguments) in calls {
        lab.write_c(&format!("long f(char *a, const char *b, size_t n) {{ return (long){function}({arguments}) + 1; }}"));
        lab.analyze("interface f.c --entry f -o out.py", 0);
        let with = |cost| {
            format!("latency(*[b'abcde\\0'] * 2, 5, {function}_instructions=lambda size: {cost})")
        };
        assert_eq!(lab.python(&format!("print({} - {})", with("100*size"), with("0"))), "500");
        if std::arch::is_x86_feature_detected!("avx2") {
            errors.push((function, lab.errors(&count(&lab))));
        } else {
            skip(&format!("the estimate for {function} is for a processor with AVX2"));
        }
    }
    println!("{errors:?}");
    let is_near =
        |errors: &[i64; 2]| errors.iter().zip(ESTIMATE_ERRORS).all(|(&error, most)| error <= most);
    assert!(errors.iter().all(|errors| is_near(&errors.1)), "{errors:?}");
}

#[test]
fn a_contract_that_calls_the_library_costs_only_what_it_charges() {
    let Some(lab) = Lab::new() else { return };
    lab.write(
        "model.c",
        "#include <string.h>\nvoid concord_model_clear(char *all, size_t n) { memset(all, 0, n); }",
    );
    lab.write_c(
        "void clear(char *, size_t); int f(char *all, size_t n) { clear(all, n); return 1; }",
    );
    lab.analyze("interface f.c model.c --entry f -o out.py", 0);
    assert_eq!(lab.python("print(latency(b'', 2000) - latency(b'', 0))"), "0");
}

fn write_xdp(lab: &Lab, body: &str) {
    lab.write_c(&format!(
        "#include <linux/bpf.h>
         static void *(*lookup)(void *, void *) = (void *)BPF_FUNC_map_lookup_elem;
         static long (*update)(void *, void *, void *, uint64_t) = (void *)BPF_FUNC_map_update_elem;
         static long (*erase)(void *, void *) = (void *)BPF_FUNC_map_delete_elem;
         static long (*adjust_head)(void *, int) = (void *)BPF_FUNC_xdp_adjust_head;
         static long (*redirect)(int, uint64_t) = (void *)BPF_FUNC_redirect;
         static long (*adjust_tail)(void *, int) = (void *)BPF_FUNC_xdp_adjust_tail;
         static long (*adjust_meta)(void *, int) = (void *)BPF_FUNC_xdp_adjust_meta;
         static long (*fib_lookup)(void *, void *, int, int) = (void *)BPF_FUNC_fib_lookup;
         static long (*pop)(void *, void *) = (void *)BPF_FUNC_map_pop_elem;
         static long (*probe_read)(void *, int, void *) = (void *)BPF_FUNC_probe_read_kernel;
         static long (*tail_call)(void *, void *, int) = (void *)BPF_FUNC_tail_call;
         static void *(*reserve)(void *, uint64_t, uint64_t) = (void *)BPF_FUNC_ringbuf_reserve;
         int map; void f(struct xdp_md *packet) {{ int key = 0; {body} }}"
    ));
}

#[test]
fn a_helper_has_all_its_results() {
    let Some(lab) = Lab::new() else { return };
    // Each condition holds for the first call, and not for the second.
    let cases = [
        ("update(&map, &key, &key, BPF_NOEXIST) == -17", "b'', map_exists=1", "b''"),
        ("update(&map, &key, &key, BPF_EXIST) == -2", "b''", "b'', map_exists=1"),
        ("update(&map, &key, &key, BPF_ANY) == -12", "b'', map_error=12", "b''"),
        ("erase(&map, &key) == -22", "b'', map_error=22", "b''"),
        ("redirect(1, packet->data_end - packet->data) == XDP_ABORTED", "b'a'", "b''"),
        ("adjust_tail(packet, -4)", "bytes(17)", "bytes(18)"),
        ("adjust_meta(packet, -4) == -22", "b'', no_headroom=1", "b''"),
        ("fib_lookup(packet, &key, 4, 0) == BPF_FIB_LKUP_RET_NO_NEIGH", "b'', fib_result=7", "b''"),
        ("pop(&map, &key) == -2", "b''", "b'', map_found=1"),
        ("probe_read(&key, 4, packet) == -14", "b'', read_fails=1", "b''"),
        ("tail_call(packet, &map, 0)", "b''", "b'', map_found=1"),
        ("!reserve(&map, 8, 0)", "b'', map_full=1", "b''"),
        ("adjust_head(packet, 4)", "bytes(17)", "bytes(18)"),
        ("adjust_head(packet, -4)", "bytes(60), no_headroom=1", "bytes(60)"),
        (
            "!adjust_head(packet, 4) && *(char *)(long)packet->data",
            "b'1234' * 9",
            "b'1234' + bytes(60)",
        ),
    ];
    for (condition, holds, fails) in cases {
        write_xdp(&lab, &format!("if ({condition}) for (int i = 0; i < 20; i++) sink = i;"));
        lab.analyze("interface f.c --entry f -o out.py", 0);
        assert_eq!(
            lab.python(&format!("print(latency({holds}) - latency({fails}) >= 18)")),
            "True",
            "{condition}"
        );
    }
}

#[test]
fn each_call_of_a_helper_has_its_cost_and_may_change_a_value() {
    let Some(lab) = Lab::new() else { return };
    let update = "update(&map, &key, &key, 0);";
    write_xdp(&lab, &format!("for (int i = 0; i < 10; i++) {update}"));
    assert_eq!(lab.json("interface f.c --entry f -o out.py", 0)["paths"], 1);
    assert_eq!(
        lab.python("print(latency(b'', bpf_map_update_elem_instructions=300) - latency(b''))"),
        "3000"
    );

    let (look, test) = ("int *value = lookup(&map, &key);", "if (value && *value) sink = 1;");
    for (body, may_change) in [([update, look, test], false), ([look, update, test], true)] {
        write_xdp(&lab, &body.concat());
        assert_eq!(lab.needs_counter("f.c --entry f"), may_change);
    }
}

#[test]
fn a_helper_that_has_no_model_can_be_given_one_by_its_number() {
    let Some(lab) = Lab::new() else { return };
    write_xdp(&lab, "if (((long (*)(void))122)() == 5) for (int i = 0; i < 20; i++) sink = i;");
    lab.analyze("interface f.c --entry f -o out.py", 0);
    assert_eq!(
        lab.python("print(latency(b'', bpf_helper_122_instructions=9) - latency(b''))"),
        "9"
    );

    lab.write(
        "model.c",
        "#include <concord_model.h>\nlong concord_model_bpf_helper_122(void) { return concord_unknown(0, \"cgroup\", 0, 9); }",
    );
    lab.analyze("interface f.c model.c --entry f -o out.py", 0);
    assert_eq!(lab.python("print(latency(b'', cgroup=5) - latency(b'', cgroup=4) >= 18)"), "True");
}

#[test]
fn no_condition_has_the_address_that_the_analysis_gave_a_packet() {
    let Some(lab) = Lab::new() else { return };
    write_xdp(
        &lab,
        "uint8_t *at = (uint8_t *)(long)packet->data, *end = (uint8_t *)(long)packet->data_end;
         if (at + 14 <= end && at + 14 + 4 * (at[0] & 15) + at[1] <= end) for (int i = 0; i < 20; i++) sink = i;",
    );
    lab.analyze("interface f.c --entry f -o out.py", 0);
    let program = lab.read("out.py");
    let words = program.split(|letter: char| !letter.is_ascii_alphanumeric());
    assert!(
        words.filter(|word| word.starts_with(char::is_numeric)).all(|number| number.len() < 6),
        "{program}"
    );
    assert_eq!(
        lab.python("print(latency(b'\\1\\2' + bytes(18)) - latency(b'\\1\\2' + bytes(17)) >= 18)"),
        "True"
    );
}
