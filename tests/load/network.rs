//! Runs over UDP and TCP.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use concord_net::Status;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::mock_network::{Action, Mock};
use crate::mock_server::{apply, work};
use crate::{Folder, assert_has, concord};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        every_request_is_sent_once_and_ends_one_way,
        the_seed_decides_what_is_sent,
        a_pause_delays_every_request_that_was_due_in_it,
        a_limit_on_pipelining_holds_requests_back,
        a_client_that_cannot_keep_up_says_so,
        large_messages_arrive_whole,
        keys_are_loaded_despite_losses_and_refusals,
        faults_are_named,
        a_dead_server_loses_the_rest_of_a_run_that_keeps_going,
        ctrl_c_keeps_what_was_measured_over_a_network,
        bad_client_options_are_explained,
    ]
}

pub(crate) const LOAD: &str = "load --rate 1k --duration 200ms --arrivals uniform --json";

fn honest(payload: &[u8]) -> Action {
    Action::Reply(Status::Ok, work(payload))
}

pub(crate) fn counts(report: &Value) -> [u64; 5] {
    ["sent", "completed", "rejected", "failed", "lost"].map(|name| report[name].as_u64().unwrap())
}

fn every_request_is_sent_once_and_ends_one_way() {
    for (scheme, flags) in
        [("udp", "--threads 2"), ("udp", "--connections 1"), ("tcp", "--threads 3 --connections 7")]
    {
        let mock = Mock::start(scheme, move |number, payload| match (number % 10, scheme) {
            (1, _) => Action::Reply(Status::Overloaded, b"busy".to_vec()),
            (2, _) => Action::Reply(Status::Failed, b"oops".to_vec()),
            (3, "udp") => Action::Ignore,
            (4, "udp") => Action::Twice(work(payload)),
            _ => honest(payload),
        });
        let printed = concord(&format!("{LOAD} {} --workload exp-1us {flags}", mock.url), 1);
        let (report, lost) = (printed.json(), if scheme == "udp" { 20 } else { 0 });
        assert_eq!((counts(&report), mock.requests()), ([200, 160 - lost, 20, 20, lost], 200));
        assert_eq!(
            json!([report["samples"], report["mode"]]),
            json!([180, format!("network: {scheme}")])
        );
        assert_has(&printed.stderr, &["20 of 200 requests failed", "oops"]);
        assert_has(report["first_rejection"].as_str().unwrap(), &["busy"]);
    }
}

fn the_seed_decides_what_is_sent() {
    let sent = |seed| {
        let log = Arc::new(Mutex::new(Vec::new()));
        let shared = log.clone();
        let mock = Mock::start("tcp", move |_, payload| {
            shared.lock().unwrap().push(payload.to_vec());
            honest(payload)
        });
        concord(
            &format!(
                "{} {} --workload tpcc --threads 2 --arrivals bursty:3 --seed {seed}",
                crate::LOAD,
                mock.url
            ),
            0,
        );
        let mut log = log.lock().unwrap().clone();
        log.sort();
        log
    };
    let first = sent(1);
    assert!(first.len() > 100 && first == sent(1) && first != sent(2));
}

/// The rate is low, so that a client that waits for each reply catches up even on a busy machine.
fn paused(flags: &str) -> Value {
    let mock = Mock::start("tcp", |number, payload| {
        thread::sleep(Duration::from_millis(if number == 50 { 200 } else { 0 }));
        honest(payload)
    });
    let load = "load --rate 100 --duration 1s --arrivals uniform --workload fixed-1us --connections 1 --json";
    let report = concord(&format!("{load} {} {flags}", mock.url), 0).json();
    assert_eq!((counts(&report), mock.requests()), ([100, 100, 0, 0, 0], 100));
    report
}

/// A client that timed from the actual send, or waited for replies, would see one slow request.
fn a_pause_delays_every_request_that_was_due_in_it() {
    let report = paused("");
    assert!(report["latency_us"]["p95"].as_f64().unwrap() >= 100_000.0, "{report}");
    assert_eq!(json!([report["samples"], report["client_check"]["held_back"]]), json!([90, 0]));
}

fn a_limit_on_pipelining_holds_requests_back() {
    let report = paused("--pipeline 1");
    assert!(report["latency_us"]["p95"].as_f64().unwrap() >= 100_000.0, "{report}");
    assert!(report["client_check"]["held_back"].as_u64().unwrap() > 0);
}

fn a_client_that_cannot_keep_up_says_so() {
    let mock = Mock::start("udp", |_, payload| honest(payload));
    let load = "load --rate 10M --duration 1ms --arrivals uniform --workload fixed-1us --timeout 200ms --json";
    let output = Folder::new().command(&format!("{load} {}", mock.url)).output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert!(report["client_check"]["sent_rate"].as_f64().unwrap() < 9e6);
    assert_eq!(
        json!([report["sent"], report["client_check"]["was_bottleneck"]]),
        json!([10_000, true])
    );
}

fn store(
    faulty: impl Fn(u64) -> Option<Action> + Send + 'static,
) -> impl FnMut(u64, &[u8]) -> Action + Send {
    let mut store = BTreeMap::new();
    move |number, payload| {
        faulty(number)
            .unwrap_or_else(|| Action::Reply(Status::Ok, apply(&mut store, payload, false)))
    }
}

fn large_messages_arrive_whole() {
    let folder = Folder::new();
    folder.write(
        "large",
        "recordcount=4\nfieldlength=100000\nreadproportion=1\nupdateproportion=1\n",
    );
    let load = "load --rate 50 --duration 200ms --arrivals uniform --workload large --json";
    let (tcp, udp) = (Mock::start("tcp", store(|_| None)), Mock::start("udp", store(|_| None)));
    let report = folder.run(&format!("{load} {}", tcp.url), 0).json();
    assert!(report["completed"].as_u64().unwrap() > 0);
    assert_eq!(report["classes"]["READ"]["service_us"], 7.0);
    assert_has(&folder.run(&format!("{load} {}", udp.url), 2).stderr, &["larger than a datagram"]);
}

fn keys_are_loaded_despite_losses_and_refusals() {
    let folder = Folder::new();
    folder.write("reads", "recordcount=100\nupdateproportion=0\nfieldlength=4\n");
    let faulty = |number| match number {
        7 | 130 => Some(Action::Ignore),
        8 | 131 => Some(Action::Reply(Status::Overloaded, Vec::new())),
        _ => None,
    };
    let mock = Mock::start("udp", store(faulty));
    assert_eq!(
        counts(&folder.run(&format!("{LOAD} {} --workload reads", mock.url), 0).json()),
        [200, 200, 0, 0, 0]
    );

    let forgetful = Mock::start(
        "tcp",
        store(|number| (number == 107).then(|| Action::Reply(Status::Ok, b"D".to_vec()))),
    );
    let load = format!("load --rate 5k --duration 200ms --workload reads {}", forgetful.url);
    assert_has(
        &folder.run(&load, 1).stderr,
        &["wrong reply to request", "for \"user", "--allow-misses"],
    );
}

fn faults_are_named() {
    type Fault = fn(&[u8]) -> Action;
    let faults: [(&str, Fault, &str); 9] = [
        ("tcp", |_| Action::Die, "closed a connection"),
        ("udp", |_| Action::Die, "stopped listening"),
        ("tcp", |_| Action::Ignore, "was silent for 1s after answering 20"),
        ("udp", |_| Action::Ignore, "was silent for 1s after answering 20"),
        (
            "tcp",
            |_| Action::Raw(b"HTTP/1.1 400"),
            "does not speak Concord's native protocol: it sent \"HTTP",
        ),
        ("udp", |_| Action::Raw(b""), "does not speak"),
        ("tcp", |payload| Action::Twice(work(payload)), "which was not waiting"),
        ("udp", |_| Action::Reply(Status::Ok, work(&[0; 16])), "wrong reply to request"),
        (
            "tcp",
            |payload| Action::Reply(Status::Ok, work(&[&payload[..8], &[0; 8]].concat())),
            "its digest",
        ),
    ];
    for (scheme, fault, words) in faults {
        let mock = Mock::start(
            scheme,
            move |number, payload| if number < 20 { honest(payload) } else { fault(payload) },
        );
        let load =
            "load --rate 200 --duration 1s --workload fixed-1us --timeout 1s --connections 2";
        let printed = concord(&format!("{load} {}", mock.url), 1);
        assert_has(&printed.stderr, &[words]);
        assert_eq!(printed.stdout, "");
    }
    for scheme in ["tcp", "udp"] {
        let gone = Mock::start(scheme, |_, _| Action::Ignore).url.clone();
        assert_has(
            &concord(&format!("{LOAD} {gone} --workload tpcc"), 1).stderr,
            &[&gone, "refused the connection"],
        );
    }
}

fn a_dead_server_loses_the_rest_of_a_run_that_keeps_going() {
    for scheme in ["tcp", "udp"] {
        let mock = Mock::start(
            scheme,
            |number, payload| if number < 50 { honest(payload) } else { Action::Die },
        );
        let report = concord(
            &format!("{LOAD} {} --workload fixed-1us --keep-going --timeout 1s", mock.url),
            0,
        )
        .json();
        assert_eq!(counts(&report), [200, 50, 0, 0, 150]);
        assert!(report["client_check"]["errors"].as_u64().unwrap() > 0);
    }
}

fn ctrl_c_keeps_what_was_measured_over_a_network() {
    for (command, enough) in
        [("load --rate 1k --duration 600s", 100), ("sweep --duration 2s --slo p50<=1s", 20_000)]
    {
        let (folder, mock) = (Folder::new(), Mock::start("tcp", |_, payload| honest(payload)));
        let mut command = folder
            .command(&format!("{command} {} --workload fixed-1us --json --csv out.csv", mock.url));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        while mock.requests() < enough {
            assert!(child.try_wait().unwrap().is_none());
            thread::sleep(Duration::from_millis(5));
        }
        let report = crate::interrupt(child);
        let run = if report["kind"] == "load" { &report } else { &report["points"][0] };
        assert!(report["interrupted"] == true && run["samples"].as_u64().unwrap() > 0);
        assert!(folder.read("out.csv").lines().count() > 1);
    }
}

fn bad_client_options_are_explained() {
    let mock = Mock::start("udp", |_, _| Action::Ignore);
    for (flags, words) in [
        ("--threads 0", "--threads is from 1"),
        ("--threads 3 --connections 2", "one for each thread"),
        ("--pipeline 4", "not for UDP"),
        ("--cores 60000", "may not use"),
        ("--arrivals poison", "did you mean `poisson`?"),
        ("--rate 1e9", "past the limit"),
    ] {
        let rate = if flags.contains("rate") { "" } else { " --rate 1k" };
        assert_has(
            &concord(&format!("load {} --workload tpcc{rate} {flags}", mock.url), 2).stderr,
            &[words],
        );
    }
    assert_eq!(mock.requests(), 0);
}
