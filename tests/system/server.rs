//! What every server does at start-up and at its limits.

use std::process::Command;

use concord_net::Status;

use crate::build;
use crate::run::{output, serve, succeed};

#[test]
fn impossible_flags_exit_with_2_and_name_the_cause() {
    for (flags, cause) in [
        ("--jbsq 0", "--jbsq is 0"),
        ("--cores 1000", "outside this process's affinity mask"),
        ("--quantum 5", "has no unit"),
        ("", "no source of requests"),
    ] {
        let refused =
            output(Command::new(build::probed("concord-leveldb")).args(flags.split_whitespace()));
        assert_eq!(refused.status.code(), Some(2));
        assert!(refused.stderr.contains(cause), "{}", refused.stderr);
    }
}

/// Workers that wait for a CPU are also signalled before they have entered their first context.
#[test]
fn too_few_cores_is_a_warning() {
    let flags =
        format!("--workers {}", std::thread::available_parallelism().unwrap().get().max(64));
    let served = serve(&build::probed("concord-test-server"), &flags, &["fibonacci 20"; 200]);
    assert!(served.output.stderr.contains("too few cores"), "{}", served.output.stderr);
    assert!(served.replies.iter().all(|reply| reply.text.starts_with("10945 ")));
}

#[test]
fn a_request_past_a_limit_or_in_a_panic_harms_no_other() {
    let requests = ["fill 129", &format!("fill {:0200}", 1), "panic 7", "fill 128"];
    let flags = "--max-request 128 --max-response 128 --contexts 1";
    let served = serve(&build::probed("concord-test-server"), flags, &requests);
    let replies: Vec<_> =
        served.replies.iter().map(|reply| (reply.status, &reply.text[..])).collect();
    assert_eq!(
        replies,
        [
            (Status::Failed, "the response is larger than --max-response, 128 bytes"),
            (Status::Rejected, "the request is larger than --max-request"),
            (Status::Failed, "the handler panicked: number 7"),
            (Status::Ok, &"x".repeat(128)),
        ]
    );
}

#[test]
fn synthetic_replies_pass_the_load_generators_check() {
    let mut load = build::concord();
    load.args([
        "load",
        "--json",
        "--workload=bimodal-ycsb",
        "--rate=10k",
        "--duration=300ms",
        "--",
    ]);
    let report = succeed(load.arg(build::probed("concord-synthetic"))).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert!(report["completed"].as_u64().unwrap() > 1_000);
    assert_eq!(report["server"]["has_probes"], true);
}
