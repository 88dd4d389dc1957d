//! Runs that start their server.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{Folder, LOAD, assert_has, concord, mock_server};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        load_prints_one_json_object,
        load_prints_tables_with_the_set_up,
        only_explicit_objectives_decide_the_exit_status,
        an_overloaded_server_loses_requests,
        key_value_replies_are_checked,
        service_times_come_from_the_best_source,
        failed_requests_fail_the_run_but_rejected_ones_do_not,
        a_faulty_server_is_named_with_its_fault,
        bad_usage_is_explained,
        the_server_dies_with_the_command,
        sweep_confirms_the_rate_that_it_finds,
        sweep_fails_when_no_rate_passes,
        ctrl_c_keeps_what_was_measured,
        every_kind_of_workload_is_replayed,
    ]
}

fn load_prints_one_json_object() {
    let printed = concord(&format!("{LOAD} --workload bimodal-ycsb --json -- ./mock synthetic"), 0);
    assert_eq!(printed.stderr, "mock: on standard output\nmock: a warning\n");
    let report = printed.json();
    assert_eq!((&report["version"], &report["mode"]), (&json!(1), &json!("replay: no network")));
    assert_eq!(report["server"]["quantum_us"], 5.0);
    for figures in [&report, &report["classes"]["short"], &report["classes"]["long"]] {
        let count = |name: &str| figures[name].as_u64().unwrap();
        assert!(count("completed") > 0 && count("preemptions") == count("completed"));
        assert_eq!(
            ["completed", "rejected", "failed", "lost"].map(count).iter().sum::<u64>(),
            count("sent")
        );
        let levels: Vec<_> = figures["latency_us"].as_object().unwrap().keys().collect();
        assert_eq!(levels, ["max", "p50", "p95", "p99", "p99.9"]);
    }
}

fn load_prints_tables_with_the_set_up() {
    let printed = concord(&format!("{LOAD} --workload tpcc -- ./mock synthetic"), 0);
    let parts = [
        "replay: no network",
        "quantum 5us, probes",
        "new-order",
        "p99.9",
        "stalls:",
        "--quantum 10us",
    ];
    assert_has(&printed.stdout, &parts);
}

fn only_explicit_objectives_decide_the_exit_status() {
    let run = |slo, status| {
        concord(&format!("{LOAD} --workload fixed-1us --slo {slo} -- ./mock synthetic"), status)
    };
    assert_has(&run("p95<=1ns", 1).stderr, &["objectives not met (fixed:p95<=1ns"]);
    assert_has(&run("p95<=1s", 0).stdout, &["result:   objectives met"]);
    let by_default = concord(&format!("{LOAD} --workload fixed-1us -- ./mock synthetic"), 0);
    assert_has(&by_default.stdout, &["p95<=50x MISSED"]);
}

fn an_overloaded_server_loses_requests() {
    let load = "load --rate 20k --duration 200ms --workload fixed-1us --json";
    let report = concord(&format!("{load} -- ./mock synthetic"), 0).json();
    let count = |name: &str| report[name].as_u64().unwrap();
    assert!(count("lost") > 0 && count("lost") + count("completed") == count("sent"));
    assert_eq!(json!([report["met"], report["backlog"]["growing"]]), json!([false, true]));
    assert_eq!(report["latency_us"]["p95"], Value::Null);
}

fn key_value_replies_are_checked() {
    let load = format!("{LOAD} --workload zippydb --json -- ./mock kv");
    assert!(concord(&load, 0).json()["classes"]["SCAN"]["completed"].as_u64().unwrap() > 0);
    let printed = concord(&format!("{load} forget-deletes"), 1);
    assert_has(&printed.stderr, &["wrong reply to request", "(SCAN", "while the store held"]);
}

fn service_times_come_from_the_best_source() {
    let run = |flags: &str| {
        let report =
            concord(&format!("{LOAD} --workload echo.toml {flags} -- ./mock echo"), 0).json();
        let class = |name| {
            json!([
                report["classes"][name]["service_us"],
                report["classes"][name]["service_source"]
            ])
        };
        json!([class("timed"), class("untimed"), report["service_source"]])
    };
    assert_eq!(run("--json"), json!([[2000.0, "file"], [500.0, "instrumented"], "instrumented"]));
    let with_baseline = run("--json --baseline ./mock+echo+plain");
    assert_eq!(with_baseline, json!([[400.0, "baseline"], [400.0, "baseline"], "baseline"]));
}

fn failed_requests_fail_the_run_but_rejected_ones_do_not() {
    let load = "load --rate 1k --duration 50ms --workload exp-1us --json -- ./mock synthetic";
    let failed = concord(&format!("{load} fail"), 1);
    assert_has(&failed.stderr, &["request 20 (exponential", "the handler ran out of luck"]);
    assert_eq!(failed.json()["failed"], 1);
    let rejected = concord(&format!("{load} reject"), 0).json();
    assert_eq!((&rejected["rejected"], &rejected["latency_us"]["max"]), (&json!(1), &Value::Null));
    let sweep = concord(
        "sweep --slo max<=1s --duration 50ms --workload exp-1us -- ./mock synthetic reject",
        1,
    );
    assert_has(&sweep.stdout, &["at inf, 1 of ", " rejected"]);
}

fn a_faulty_server_is_named_with_its_fault() {
    let victim = mock_server::VICTIM;
    for (rest, words) in [
        (
            "fixed-1us -- ./mock synthetic corrupt",
            &*format!("wrong reply to request {victim} (fixed"),
        ),
        ("echo.toml -- ./mock echo corrupt", "but got"),
        ("echo.toml --baseline ./mock+echo+fail -- ./mock echo", "echo fail` did not complete"),
        ("get-scan -- ./mock echo", "is this the right server"),
        ("get-scan -- ./mock kv fail", "did not show what the key \"key-000000000020\" holds"),
        (
            "get-scan --overwrite -- ./mock kv fail",
            &format!("did not complete request {victim} (preload)"),
        ),
        (
            "fixed-1us -- ./mock synthetic crash",
            &format!("(exit status: 7) after answering {victim} of"),
        ),
        ("fixed-1us -- ./mock synthetic quit", "exited early"),
        ("fixed-1us --timeout 1s -- ./mock synthetic hang", "was stopped"),
        (
            "fixed-1us --timeout 300ms -- sh -c trap+''+TERM;exec+sleep+600",
            "did not begin to serve",
        ),
        ("fixed-1us -- true", "built on Concord's runtime"),
        ("fixed-1us -- false", "before it began to serve"),
    ] {
        let printed =
            concord(&format!("load --rate 100 --duration 60s --json --workload {rest}"), 1);
        assert_has(&printed.stderr, &[words]);
        assert_eq!(printed.stdout, "");
    }
}

fn bad_usage_is_explained() {
    for (rest, words) in [
        ("--workload tpcc --threads 2 -- ./mock", "are for a URL"),
        ("--workload tpcc a=./mock b=./mock", "takes one target"),
        ("--workload tpcc", "no server is given"),
        ("--workload tpcc redis:/:secret@host", "argument `...@host`"),
        ("--workload tpcc ./mock", "`-- SERVER ARGS`"),
        ("--workload tpcc -- ./absent", "was not found"),
        ("--workload tpcc -- sh -c exit+2", "refused its arguments"),
        ("--workload tpc -- ./mock", "did you mean `tpcc`?"),
        ("--workload absent.toml -- ./mock", "absent.toml: No such file"),
        ("--workload zippydb --slo get:p95<=9us -- ./mock", "did you mean `GET`?"),
        ("--workload tpcc --duration 5 -- ./mock", "has no unit"),
        ("--workload tpcc --duration 0s -- ./mock", "above zero"),
        ("--workload tpcc --duration 1us -- ./mock", "less than one request"),
        ("--workload tpcc --duration 1e6s -- ./mock", "lower the rate, the duration"),
    ] {
        assert_has(&concord(&format!("load --rate 1k {rest}"), 2).stderr, &[words]);
    }
    let sweep = concord("sweep --workload echo.toml --duration 1ms -- ./mock echo", 2);
    assert_has(&sweep.stderr, &["make --duration at least 100ms"]);
}

fn the_server_dies_with_the_command() {
    let folder = Folder::new();
    let mut command =
        folder.command(&format!("{LOAD} --workload fixed-1us -- ./mock synthetic hang"));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let pid = lines.find_map(|line| line.strip_prefix("mock: hanging as ").map(str::to_owned));
    // The link cannot be read once the process is dead, even if nobody has waited for it.
    let program = Path::new("/proc").join(pid.unwrap()).join("exe");
    assert!(program.exists());
    child.kill().unwrap();
    child.wait().unwrap();
    let still_alive = (0..3_000).all(|_| {
        thread::sleep(Duration::from_millis(10));
        program.exists()
    });
    assert!(!still_alive);
}

fn sweep_fails_when_no_rate_passes() {
    let printed = concord(
        "sweep --workload echo.toml --duration 200ms --slo p50<=1ns --json -- ./mock echo",
        1,
    );
    assert_eq!(printed.stderr.matches("mock: a warning").count(), 1);
    let report = printed.json();
    assert_eq!((&report["max_rate"], &report["useful_cores"]), (&json!(0.0), &json!(0.0)));
    assert!(report["points"].as_array().unwrap().len() > 1);
}

fn sweep_confirms_the_rate_that_it_finds() {
    let report =
        concord("sweep --workload echo.toml --slo p95<=10ms --json -- ./mock echo", 0).json();
    let points = report["points"].as_array().unwrap();
    let last = points.iter().rfind(|point| point["met"] == true).unwrap();
    assert_eq!(
        json!([last["phase"], last["duration_s"], last["met"]]),
        json!(["confirm", 5.0, true])
    );
    assert_eq!(last["rate"], report["max_rate"]);
    let rate = report["max_rate"].as_f64().unwrap();
    assert!((1_400.0..2_000.0).contains(&rate), "{rate}/s, where 500us a request allows 2k/s");
    let cores = rate * 1_250e-6;
    assert!((report["useful_cores"].as_f64().unwrap() - cores).abs() < 1e-9);
}

fn ctrl_c_keeps_what_was_measured() {
    let folder = Folder::new();
    let mut command = folder.command(
        "load --rate 100 --duration 60s --workload fixed-1us --json -- ./mock synthetic hang",
    );
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("mock: hanging")));
    let report = crate::interrupt(child);
    assert_eq!(
        json!([report["interrupted"], report["sent"], report["samples"]]),
        json!([true, mock_server::VICTIM, mock_server::VICTIM])
    );
}

fn every_kind_of_workload_is_replayed() {
    let folder = Folder::new();
    folder.write("swaps", "recordcount=20\nreadmodifywriteproportion=1\ninsertproportion=0.1\nrequestdistribution=latest\n");
    let report = folder
        .run(&format!("{LOAD} --workload swaps --arrivals uniform --json -- ./mock kv"), 0)
        .json();
    assert_eq!(report["completed"], 200);
    assert!(report["classes"]["READ-MODIFY-WRITE"]["completed"].as_u64().unwrap() > 50);
    folder.write(
        "trace.csv",
        "time_ms;op;key;size\r\n0;get;a;40\r\n10;put;a;50\r\n20;delete;a;\r\n30;get;a;0\r\n",
    );
    let report = folder.run("load --workload trace.csv --json -- ./mock kv", 0).json();
    assert_eq!(
        json!([report["rate"], report["duration_s"], report["completed"]]),
        json!([100.0, 0.04, 4])
    );
    assert_has(
        &folder.run("load --workload trace.csv -- ./mock kv forget-deletes", 1).stderr,
        &["stale"],
    );
}
