//! Network functions and the library's contracts.

use super::Lab;

const CALLS: usize = 1000;

/// At a tenth of its range of costs, it is short and within that. Gives the errors at resolution 1.
fn check(lab: &Lab, file: &str, entry: &str, flags: &str) -> [i64; 2] {
    let counted = lab.count(&format!("{file} {flags}"), entry, CALLS);
    let finest = lab.json(&format!("interface {file} --entry {entry} --resolution 1 -o out.py"), 0);
    let (exact, range) = (lab.errors(&counted), &finest["range"]);
    let resolution = ((range[1].as_f64().unwrap() - range[0].as_f64().unwrap()) / 10.0) as i64;
    let python = lab
        .analyze(
            &format!("interface {file} --entry {entry} --resolution {resolution} -o out.py"),
            0,
        )
        .stdout;
    let (errors, lines) = (lab.errors(&counted), python.lines().count());
    println!(
        "| `{file}` | {} | {resolution} | {lines} | {}; {} | {}; {} |",
        finest["paths"], errors[0], errors[1], exact[0], exact[1]
    );
    assert!(exact.iter().all(|&error| error < finest["resolution"].as_i64().unwrap()), "{exact:?}");
    assert!(lines <= 30 && errors.iter().all(|&error| error <= resolution), "{errors:?}\n{python}");
    exact
}

#[test]
fn a_router_is_within_its_resolution_and_reads_as_its_source() {
    let Some(lab) = Lab::new() else { return };
    check(&lab, "router.c", "route", "");
    let python = lab.analyze("interface router.c --entry route", 0).stdout;
    for text in
        ["eth_type != 0x800", "ipv4_ttl < 2", "next_hop == 0", "*routes_levels", "*ipv4_ihl"]
    {
        assert!(python.contains(text), "{text}\n{python}");
    }
}

#[test]
fn a_nat_is_within_its_resolution() {
    let Some(lab) = Lab::new() else { return };
    check(&lab, "nat.c", "translate", "");
}

#[test]
fn a_bridge_is_within_its_resolution() {
    let Some(lab) = Lab::new() else { return };
    check(&lab, "bridge.c", "forward", "");
}

#[test]
fn an_xdp_firewall_is_exact_whichever_way_its_helpers_are_declared() {
    let Some(lab) = Lab::new() else { return };
    assert_eq!(check(&lab, "firewall.c", "filter", "-DXDP"), [0, 0]);
    let python = lab.analyze("interface firewall.c --entry filter -- -D__bpf__", 0).stdout;
    assert!(python.contains("blocked_found") && python.contains("l4v6_dst_port == 23"), "{python}");
}

#[test]
fn a_rust_function_is_exact() {
    let Some(lab) = Lab::new() else { return };
    lab.run(
        "rustc --edition=2024 --crate-type=lib -Copt-level=3 -Cpanic=abort --emit=obj words.rs",
    );
    lab.analyze("interface words.rs --entry first_word_hash --resolution 1 -o out.py", 0);
    assert_eq!(lab.errors(&lab.count("words.o -DSLICE", "first_word_hash", CALLS)), [0, 0]);
}

#[test]
fn the_structures_work_and_keep_their_contracts() {
    let Some(lab) = Lab::new() else { return };
    lab.run("clang-22 -O2 -Wall -Wextra -Werror -I. structures_test.c concord_nf.c -o tested");
    lab.run("./tested");
    lab.analyze("interface structures.c --entry operate -o out.py", 0);
    let counted = lab.count("structures.c", "operate", 3 * CALLS);
    for seen in [
        "map_full=1",
        "flows_full=1",
        "map_collisions=3",
        "flows_expired=8",
        "routes_levels=4",
        "flows_live=1",
    ] {
        assert!(counted.iter().any(|call| call.arguments.contains(seen)), "{seen}");
    }
    let errors = lab.errors(&counted);
    assert!(errors[0] <= 6 && errors[1] <= 3, "{errors:?}");
}

#[test]
fn a_contract_of_the_users_own_replaces_a_function_without_source() {
    let Some(lab) = Lab::new() else { return };
    let manual = include_str!("../../../docs/contracts.md");
    let model =
        manual.split("```c\n").find(|block| block.contains("concord_model_queue_push")).unwrap();
    lab.write("model.c", model.split("```").next().unwrap());
    lab.write("f.c", "struct queue *jobs; int queue_push(struct queue *, int); int f(int job) { return queue_push(jobs, job) + 1; }");
    lab.analyze("interface f.c --entry f -o out.py", 0);
    assert_eq!(lab.python("print(latency(1, queue_push_instructions=9) - latency(1))"), "9");
    lab.analyze("interface f.c model.c --entry f -o out.py", 0);
    assert_eq!(lab.python("print(latency(1, jobs_waiting=7) - latency(1, jobs_waiting=2))"), "45");
}

/// To 10.1.1.x, with this time to live.
fn frame(ttl: u8, last: u8) -> Vec<u8> {
    let mut frame = vec![0; 60];
    (frame[12], frame[14], frame[22]) = (8, 0x45, ttl);
    frame[30..34].copy_from_slice(&[10, 1, 1, last]);
    frame
}

/// A capture of frames that had `len` bytes on the wire.
fn pcap(frames: impl IntoIterator<Item = Vec<u8>>, len: u32) -> Vec<u8> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut capture = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 1]);
    for frame in frames {
        capture.extend([words(&[1, 0, frame.len() as u32, len]), frame].concat());
    }
    capture
}

#[test]
fn an_assumption_chooses_among_a_captures_frames() {
    let Some(lab) = Lab::new() else { return };
    lab.write("traffic.pcap", pcap([frame(64, 3), frame(9, 3), frame(1, 3)], 60));
    let ran = lab
        .analyze("interface router.c --entry route --pcap traffic.pcap --assume packet[22]>1", 0);
    assert!(ran.stdout.contains("# 2 packets"), "{}", ran.stdout);
    assert!(!ran.stderr.contains("contract") && !ran.stderr.contains("short"), "{}", ran.stderr);
}

#[test]
fn a_capture_says_when_its_frames_are_cut_or_a_contract_runs() {
    let Some(lab) = Lab::new() else { return };
    lab.write("traffic.pcap", pcap([frame(64, 3)], 1500));
    lab.write("f.c", "int absent(void); int f(char *packet, int len) { return absent() + len; }");
    lab.write("model.c", "int concord_model_absent(void) { return 1; }");
    let said = lab.analyze("interface f.c model.c --entry f --pcap traffic.pcap", 0).stderr;
    assert!(
        said.contains("cut 1 of its frames short") && said.contains("absent: a contract was used"),
        "{said}"
    );
}

#[test]
fn a_capture_names_a_library_calls_cost_and_is_partial_where_it_guesses() {
    let Some(lab) = Lab::new() else { return };
    lab.write("traffic.pcap", pcap([frame(64, 3)], 60));
    let command = "interface f.c --entry f --pcap traffic.pcap -o out.py";
    lab.write_c("char copy[2048]; int f(char *packet, unsigned len) { memcpy(copy, packet, len & 1023); return 0; }");
    lab.analyze(command, 0);
    let with = |cost| format!("latency(bytes(60), 60, memcpy_instructions=lambda size: {cost})");
    assert_eq!(lab.python(&format!("print({} - {})", with("size"), with("0"))), "60");

    for (condition, reason) in [
        ("(uintptr_t)packet & 2", "the address of `packet`"),
        ("bpf_get_prandom_u32() & 2", "`prandom`"),
    ] {
        lab.write_c(&format!("unsigned bpf_get_prandom_u32(void); int f(char *packet) {{ if ({condition}) sink = 1; return 0; }}"));
        assert!(lab.analyze(command, 3).stderr.contains(reason), "{condition}");
    }
}

#[test]
fn a_capture_gives_the_costs_of_its_own_packets_on_the_real_tables() {
    let Some(lab) = Lab::new() else { return };
    let capture = pcap([frame(64, 200), frame(64, 3), frame(1, 3)], 60);
    lab.write("traffic.pcap", &capture);
    let call = |ttl, more| format!("latency(bytes({:?}), 60{more})", frame(ttl, 3));
    let program = |more| format!("print({}, {})", call(64, more), call(1, ""));
    lab.analyze("interface router.c --entry route -o out.py", 0);
    let general = lab.python(&program(", routes_levels=4, next_hop=3"));
    let deployed = lab
        .analyze(
            "interface router.c --entry route --pcap traffic.pcap --setup add_routes -o out.py",
            0,
        )
        .stdout;
    assert_eq!(lab.python(&program("")), general);
    assert!(
        deployed.contains("# 2 packets")
            && deployed.contains("the capture has no such packet")
            && !deployed.contains("routes_levels"),
        "{deployed}"
    );

    lab.write("traffic.pcap", &capture[..capture.len() - 1]);
    assert!(
        lab.analyze("interface router.c --entry route --pcap traffic.pcap", 2)
            .stderr
            .contains("no whole pcap")
    );
}
