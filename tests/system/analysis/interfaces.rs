//! The programs that `concord analyze interface` writes.

use super::*;

#[test]
fn known_costs_are_recovered_and_hold_beyond_the_range_seen() {
    let Some(desk) = Desk::new() else { return };
    desk.workload("all", &[], "clgqb", 2..=100);
    let ran = desk.analyze("interface --workload all.toml -o known.py", "./server", 0);
    assert_eq!(ran.stdout, desk.read("known.py"));
    // The call to the handler takes up to 200 instructions, and a loop with its probe 2 to 6 for each turn.
    for (expression, expected, tolerance) in [
        ("latency('c', 5000)", 1_100.0, 100.0),
        ("latency('c', metric='accesses')", 75.0, 45.0),
        ("latency('l', 1000) - latency('l', 0)", 104_000.0, 2_000.0),
        ("latency('g', 1024)", 204.0 * 1024.0 * 10.0, 100_000.0),
        ("latency('q', 1000)", 104e6, 2e6),
        ("latency('b', 48)", 400.0, 100.0),
        ("latency('b', 52) - latency('b', 48)", 2_700.0, 5.0),
    ] {
        desk.assert_near("known", expression, expected, tolerance);
    }
    assert!(
        desk.evaluate("known", "latency('q', 100, metric='time') / latency('c', metric='time')")
            .unwrap()
            > 10.0
    );
    assert_eq!(
        ["latency('k', 1)", "latency('b')"].map(|call| desk.evaluate("known", call)),
        [None; 2]
    );
    assert!(
        ran.stdout.contains("160 requests, n ") && ran.stdout.contains("an estimate, error "),
        "{}",
        ran.stdout
    );

    let at = |resolution: u64| {
        json(&desk.concord(
            &format!("analyze interface --from known.py --resolution {resolution} --json"),
            0,
        ))
    };
    let resolutions: Vec<u64> = serde_json::from_value(at(0)["resolutions"].take()).unwrap();
    assert!(ran.stderr.contains(&format!("{}, ", resolutions[0])));
    assert!(
        at(resolutions[0] - 1)["tree"] == at(0)["tree"]
            && at(resolutions[0])["tree"] != at(0)["tree"]
    );
    desk.concord("analyze interface --from known.json --resolution 3000 -o coarse.py", 0);
    desk.assert_near("coarse", "latency('b', 1) - latency('c')", 0.0, 0.0);
    desk.assert_near("coarse", "latency('q', 100)", 104e4, 2e4);
    assert_eq!(desk.evaluate("coarse", "latency('k', 1)"), None);

    desk.workload("larger", &[], "lq", 200..=300);
    desk.analyze("check known.py --workload larger.toml --tolerance 1%", "./server", 0);
    desk.build("ordinary", "0", "");
    desk.analyze(
        "check known.py --workload all.toml --tolerance 1% --baseline ./ordinary",
        "./server",
        0,
    );
    desk.workload("other", &[], "k", 1..=9);
    assert_eq!(
        json(&desk.analyze("check known.py --workload other.toml --json", "./server", 1))["errors"]
            [0]["unknown"],
        160
    );
}

#[test]
fn without_a_description_it_branches_on_bytes() {
    let Some(desk) = Desk::new() else { return };
    desk.workload("two", &[], "lbc", 2..=100);
    let rare = desk.read("two.toml").replacen(
        "payloads = [",
        "payloads = [{ text = 'q' }, { text = '' },",
        1,
    );
    fs::write(desk.0.path("two.toml"), rare).unwrap();
    desk.analyze("interface --workload two.toml -o raw.py", "env UNDESCRIBED=1 ./server", 0);
    desk.assert_near(
        "raw",
        "latency(b'l' + bytes([200])) - latency(b'l' + bytes([0]))",
        20_400.0,
        400.0,
    );
    desk.assert_near(
        "raw",
        "latency(b'b' + bytes([60])) - latency(b'b' + bytes([40]))",
        2_700.0,
        5.0,
    );
    assert_eq!(
        [desk.evaluate("raw", "latency(b'q1')"), desk.evaluate("raw", "latency(b'')")],
        [None; 2]
    );
}

#[test]
fn a_hash_table_costs_by_its_collisions_and_not_by_its_occupancy() {
    let Some(desk) = Desk::new() else { return };
    // The inserts fill it while it is measured.
    desk.workload("table", &[('x', 40)], "if", keys().chain(100..160));
    let program = desk.analyze("interface --workload table.toml -o table.py", "./server", 0).stdout;
    let line = 1 + include_str!("../../servers/costs.c")
        .lines()
        .position(|line| line.contains("/* collisions */"))
        .unwrap();
    assert!(program.contains(&format!("a loop in find_slot, servers/costs.c:{line}")), "{program}");
    desk.assert_near(
        "table",
        "latency('f', find_slot_turns=101) - latency('f', find_slot_turns=1)",
        2_700.0,
        500.0,
    );

    let spread = "latency('f').low < latency('f', find_slot_turns=10) < latency('f').high < 2000";
    assert_eq!(desk.python(&format!("from table import *\nprint({spread})")), "True", "{program}");
    let forgetful =
        "from table import *\ntry: latency('f', other_turns=1)\nexcept TypeError: print('refused')";
    assert_eq!(desk.python(forgetful), "refused");

    desk.workload("full", &[('x', 40), ('o', 60_000)], "f", keys());
    desk.analyze("check table.py --workload full.toml --tolerance 10%", "./server", 0);
}

#[test]
fn a_deployment_gives_percentiles_of_its_own_requests() {
    let Some(desk) = Desk::new() else { return };
    desk.workload("skewed", &[], "l", [10; 8].into_iter().chain([1_000; 2]));
    for (percentile, turns) in [("50", 10.0), ("p95", 1_000.0)] {
        let command = format!("interface --workload skewed.toml --percentile {percentile} --json");
        let deployment = &json(&desk.analyze(&command, "./server", 0))["deployment"];
        let instructions = deployment["overall"]["instructions"].as_f64().unwrap();
        assert!(
            (instructions - 102.0 * turns - 100.0).abs() <= 2.0 * turns + 100.0,
            "{deployment}"
        );
    }
}

#[test]
fn other_threads_are_not_counted_and_a_lock_is_named_as_the_longest_stretch() {
    let Some(desk) = Desk::new() else { return };
    desk.workload("threads", &[], "t", [1, 100].into_iter());
    let interface = json(&desk.analyze(
        "interface --workload threads.toml --metric time --json",
        "./server",
        0,
    ));
    let busiest = &interface["classes"][0]["busiest"][0];
    assert!(
        busiest[0]["function"] == "linear" && busiest[1].as_f64().unwrap() < 100.0,
        "{busiest}"
    );

    desk.workload("locked", &[], "k", [20_000].into_iter());
    let interface = json(&desk.analyze(
        "interface --workload locked.toml --metric time -o locked.py --json",
        "./server",
        0,
    ));
    let stretch = &interface["classes"][0]["longest_stretch"];
    assert!(stretch["held"] == true && stretch["near"]["function"] == "under_lock", "{stretch}");
    desk.analyze("check locked.py --workload locked.toml --metric instructions", "./server", 2);
    let plan = json(
        &desk
            .concord("sim --interface locked.py --rate 1k --duration 1s --profile ideal --json", 0),
    );
    assert!(
        plan["flags"].as_str().unwrap().starts_with("--workers ")
            && plan["choices"][0]["classes"]["k"]["sent"].as_u64() > Some(900)
    );
}

#[test]
fn text_from_users_stays_text() {
    let Some(desk) = Desk::new() else { return };
    let workload = "version = 1\nname = \"coding: rot13\\nraise SystemExit(3)\"\n[[class]]\nname = 'a\"\"\"'\npayloads = [{ text = 'c, and then some' }]";
    fs::write(desk.0.path("odd.toml"), workload).unwrap();
    desk.analyze("interface --workload odd.toml -o odd.py", "./server", 0);
    desk.assert_near("odd", r#"latency('"\\\n#\xe9')"#, 1_100.0, 100.0);
}

#[test]
fn what_cannot_be_analysed_is_explained_and_nothing_is_lost() {
    let Some(desk) = Desk::new() else { return };
    desk.build("ordinary", "0", "");
    desk.workload("good", &[], "c", 1..2);
    desk.workload("wrong", &[], "z", 1..2);
    fs::write(desk.0.path("old.py"), "kept").unwrap();
    fs::write(desk.0.path("newer.json"), r#"{"kind": "interface", "version": 2}"#).unwrap();
    for (words, status, cause) in [
        ("--workload good.toml -- ./ordinary", 2, "built without counting: set CONCORD_COUNT=1"),
        ("--workload good.toml --samples 5 -- ./server", 2, "--samples is 5, but must be from 32"),
        ("--workload wrong.toml -- ./server", 1, "no such operation"),
        ("--workload good.toml", 2, "no server is given"),
        ("--from newer.json", 2, "reads version 1, not 2"),
        ("--from good.toml", 2, "this is not the JSON"),
    ] {
        let ran = desk.concord(&format!("analyze interface -o old.py {words}"), status);
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
        assert!(desk.read("old.py") == "kept" && !desk.0.path("old.json").exists());
    }
    desk.analyze("interface --workload good.toml -o newer.py", "./server", 2);
    assert!(desk.read("newer.json").contains("2}"));
    fs::write(
        desk.0.path("mixed.toml"), "version = 1\n[[class]]\nname = 'a'\npayloads = [{ text = 'c' }, { text = 'l' }, { text = 'q' }]").unwrap();
    let ran = desk.concord("analyze interface --workload mixed.toml --samples 32 --requests 0 --metric time -- ./server", 2);
    assert!(ran.stderr.contains("too few samples"), "{}", ran.stderr);
}

#[test]
fn rust_and_cxx_are_named_from_their_source() {
    let Some(desk) = Desk::new() else { return };
    let mut cargo = build::concord();
    cargo.env("CONCORD_COUNT", "1").args(["cargo", "build", "-pconcord-synthetic", "--target-dir"]);
    succeed(cargo.arg(build::scratch("counting")));
    std::os::unix::fs::symlink(
        build::scratch("counting/x86_64-unknown-linux-gnu/debug/concord-synthetic"),
        desk.0.path("rust"),
    )
    .unwrap();
    fs::write(
        desk.0.path("work.toml"),
        "version = 1\n[[class]]\nname = 'a'\nservice_time = { uniform = ['1us', '50us'] }",
    )
    .unwrap();
    let ran = desk.analyze("explain --workload work.toml --metric time", "./rust", 0);
    assert!(
        ran.stdout.contains("a loop in synthetic::advance, src/synthetic.rs:"),
        "{}",
        ran.stdout
    );

    let mut cxx = desk.0.command("concord-c++");
    cxx.env("CONCORD_COUNT", "1").args([
        "-O2",
        "-flto",
        "-Wl,--gc-sections",
        "-ffunction-sections",
    ]);
    succeed(cxx.arg(build::source("servers/words.cpp")).args(["-lconcord", "-o", "cxx"]));
    desk.workload("words", &[], "w", 1..200);
    desk.workload("throws", &[], "w", (0..200).map(|number| number % 50));
    assert!(
        desk.analyze("explain --workload throws.toml", "./cxx", 1).stderr.contains("threw int")
    );
    let ran = desk.analyze("explain --workload words.toml", "./cxx", 0);
    assert!(
        ran.stdout.contains("a loop in Words::are_longer, servers/words.cpp:"),
        "{}",
        ran.stdout
    );
}
