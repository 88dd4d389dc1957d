//! Rates that change, timelines, and runs that the machine disturbs.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{Folder, assert_has, concord};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        stages_show_in_the_timeline_the_log_and_the_page,
        a_pause_of_a_replayed_server_is_marked_and_not_subtracted,
        a_sweep_repeats_a_disturbed_point_twice_at_most,
        a_template_is_filled_in_a_replay,
        what_cannot_fit_is_refused_before_it_starts,
    ]
}

fn column(report: &Value, pointer: &str) -> Vec<Value> {
    report["timeline"]
        .as_array()
        .unwrap()
        .iter()
        .map(|slice| slice.pointer(pointer).unwrap().clone())
        .collect()
}

fn stages_show_in_the_timeline_the_log_and_the_page() {
    let folder = Folder::new();
    let load = "load --workload fixed-1us --arrivals uniform --rate 200:200ms,0:100ms,0..1600:200ms --slo p95<=1s";
    let report = folder
        .run(&format!("{load} --json --hdr a.log --report a.html -- ./mock synthetic"), 0)
        .json();
    let sent = column(&report, "/classes/fixed/sent");
    let mut expected = [10, 10, 10, 10, 0, 0, 10, 30, 50, 70].into_iter().zip(&sent);
    assert!(
        sent.len() == 10
            && expected.all(|(count, sent)| sent.as_u64().unwrap().abs_diff(count) <= 1),
        "{sent:?}"
    );
    assert_eq!(
        json!([report["rate"], report["met"], report["backlog"], column(&report, "/start_s")[2]]),
        json!([400.0, true, null, 0.1])
    );
    assert_eq!(folder.read("a.log").matches("\nTag=fixed,").count(), 9);
    assert_eq!(folder.run("merge a.log --json", 0).json()["samples"], report["samples"]);
    assert_has(&folder.read("a.html"), &["Requests over time", "fixed: latency over time"]);
    assert_has(
        &folder.run(&format!("{load} -- ./mock synthetic"), 0).stdout,
        &["0/s to 1.6k/s for 200ms", "0.45s"],
    );
    assert_has(
        &folder.run(&format!("{load} --duration 1s -- ./mock synthetic"), 2).stderr,
        &["leave out --duration"],
    );
}

fn a_pause_of_a_replayed_server_is_marked_and_not_subtracted() {
    let load = "load --workload fixed-1us --rate 100 --duration 1s --arrivals uniform --json -- ./mock synthetic";
    assert_eq!(concord(load, 0).json()["disturbance"]["paused_share"], 0.0);
    let report = concord(&format!("{load} pause"), 0).json();
    let longest_us = report["disturbance"]["longest_pause_us"].as_f64().unwrap();
    assert!(
        (85e3..95e3).contains(&longest_us) && report["disturbance"]["disturbed"] == true,
        "{report}"
    );
    assert!(report["latency_us"]["max"].as_f64().unwrap() > 90e3);
    let is_paused: Vec<_> =
        column(&report, "/disturbance/paused_share").iter().map(|share| *share != 0.0).collect();
    assert_eq!(is_paused[3..8], [false, true, true, true, false]);
}

fn a_sweep_repeats_a_disturbed_point_twice_at_most() {
    let sweep =
        "sweep --workload echo.toml --slo max<=20ms --duration 200ms --json -- ./mock echo pause";
    let output = Folder::new().command(sweep).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let first = |field: &str| json!([0, 1, 2].map(|index| &report["points"][index][field]));
    assert_eq!(first("phase"), json!(["disturbed", "disturbed", "search"]));
    assert_eq!(first("rate")[0], first("rate")[2]);
}

fn a_template_is_filled_in_a_replay() {
    let folder = Folder::new();
    for (reply, exit_status) in [("k{key}", 0), ("k0", 1)] {
        let class = format!(
            "name = 'a'\npayloads = [{{ text = 'k{{key}}' }}]\nexpect = {{ text = '{reply}' }}"
        );
        folder.write("a.toml", &format!("version = 1\n[keys]\n[[class]]\n{class}"));
        folder.run("load --workload a.toml --rate 1k --duration 100ms -- ./mock echo", exit_status);
    }
}

fn what_cannot_fit_is_refused_before_it_starts() {
    let folder = Folder::new();
    folder.write(
        "keys.toml",
        "version = 1\n[keys]\ncount = 1000000000\n[[class]]\nname = 'a'\nop = 'get'",
    );
    folder.write("slow.toml", "version = 1\n[[class]]\nname = 'a'\nservice_time = '10s'");
    folder.write(
        "dense.json",
        &format!("{{\"version\":1,\"kind\":\"load\",\"a\":[{}0]}}", "0,".repeat(5_000_000)),
    );
    for (words, message) in [
        ("load --workload keys.toml --rate 1k -- ./absent", "number of keys"),
        ("sim --workload fixed-1us --rate 1000M", "fills 1000 cores"),
        ("sim --workload slow.toml --workers 4", "raise --quantum"),
        ("compare dense.json", "at most 5000000 values"),
    ] {
        assert_has(&folder.run(words, 2).stderr, &[message]);
    }
    let overload = "sim --workload fixed-1us --workers 0 --rate 1000M --duration 5ms --quantum off --profile ideal --json";
    assert!(folder.run(overload, 1).json()["lost"].as_u64().unwrap() > 900_000);
}
