//! Every policy, and several dispatchers, under loads whose every reply is checked.

use std::process::Command;

use serde_json::Value;

use crate::build;
use crate::run::{output, succeed};
use crate::running::{Running, can_run};

fn concord(words: &str) -> Command {
    let mut command = build::concord();
    command.args(words.split_whitespace());
    command
}

#[track_caller]
fn assert_completes(command: &mut Command) -> Value {
    assert_all_completed(&succeed(command).stdout)
}

#[track_caller]
fn assert_all_completed(json: &str) -> Value {
    let report: Value = serde_json::from_str(json).unwrap();
    assert!(
        report["sent"].as_u64().unwrap() > 100 && report["completed"] == report["sent"],
        "{report}"
    );
    report
}

fn replay(workload: &str, rate: &str, server: &str, flags: &str) -> Value {
    let mut load =
        concord(&format!("load --workload {workload} --rate {rate} --duration 500ms --json --"));
    assert_completes(load.arg(build::probed(server)).args(flags.split_whitespace()))
}

#[test]
fn every_policy_preempts_and_answers_rightly() {
    for policy in
        ["new-first", "least-attained", "shortest-remaining", "round-robin", "as-published"]
    {
        let report =
            replay("bimodal-ycsb", "3k", "concord-synthetic", &format!("--policy {policy}"));
        assert!(report["preemptions"].as_u64().unwrap() > 0, "{policy}");
    }
}

#[test]
fn several_dispatchers_share_a_replay_after_its_preload() {
    for flags in ["--dispatchers 2 --workers 0", "--dispatchers 3 --workers 2 --contexts 50"] {
        let report = replay("zippydb", "500", "concord-leveldb", flags);
        assert!(report["server"]["dispatchers"].as_u64().unwrap() > 1);
    }
}

#[test]
fn several_dispatchers_share_ports_and_metrics_but_not_with_another_server() {
    let flags = "--dispatchers 2 --workers 0 --tcp 0 --udp 0 --resp 0 --temporary";
    let server = Running::start(&mut Command::new(build::probed("concord-leveldb")), flags);
    let workload = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&workload, "version = 1\n[keys]\ncount = 9\n[[class]]\nname = 'a'\nop = 'read-modify-write'\nservice_time = '1us'").unwrap();
    let ([native, resp], udp) =
        (server.addresses("tcp").try_into().unwrap(), server.addresses("udp")[0]);
    let mut requests = 0;
    for (url, besides) in [
        (format!("tcp://{native}"), 9),
        (format!("redis://{resp}"), 9 + 2 + 16),
        (format!("udp://{udp}"), 9),
    ] {
        let mut load = concord(&format!(
            "load {url} --rate 1k --duration 300ms --connections 16 --json --workload"
        ));
        requests += besides + assert_completes(load.arg(workload.path()))["sent"].as_u64().unwrap();
    }
    // A preload over UDP may repeat itself.
    assert!(server.metric("requests_total{result=\"ok\"}") >= requests as f64);
    for (flag, address) in [("--tcp", native), ("--udp", udp)] {
        let second = output(Command::new(build::probed("concord-synthetic")).args([
            "--dispatchers=2",
            flag,
            &address.to_string(),
        ]));
        assert!(second.stderr.contains("stop what is using the port"), "{}", second.stderr);
    }
    server.stop();
}

const SIMULATE: &str = "sim --workers 8 --rate 10k --duration 100ms --slo p50<=1s --json";

fn simulate(flags: &str) -> Command {
    let mut sim = concord(&format!("{SIMULATE} {flags}"));
    sim.env("PATH", build::probed("concord-synthetic").parent().unwrap());
    sim
}

#[test]
fn the_simulator_measures_leveldb() {
    let report = assert_completes(&mut simulate("--workload zippydb --profile paper"));
    let service_us = |class: &str| report["classes"][class]["service_us"].as_f64().unwrap();
    assert!(service_us("SCAN") > service_us("GET"), "{report}");
}

/// Which of the two is right depends on what else runs. `tests/load/sim.rs` checks each against a mock.
#[test]
fn the_simulator_measures_this_machine_or_says_how_busy_it_is() {
    if !can_run(Command::new("sh").args(["-c", "test $(nproc) -gt 1"])) {
        return;
    }
    let measured = output(&mut simulate("--workload fixed-1us"));
    if let Some((_, rest)) = measured.stderr.split_once("too busy to measure, as work took ") {
        let slowdown: f64 = rest.split(' ').next().unwrap().parse().unwrap();
        assert!(measured.status.code() == Some(1) && slowdown >= 1.6, "{}", measured.stderr);
    } else {
        assert!(measured.status.success(), "{}", measured.stderr);
        let report = assert_all_completed(&measured.stdout);
        assert!(report["target"].as_str().unwrap().contains("Linux"));
    }
}
