//! A handler with no yield in its source is preempted if, and only if, it was built with probes.

use std::path::Path;

use crate::build;
use crate::run::serve;

const NO_PROBES: &str = "built without probes, so it cannot preempt";

struct Seen {
    preemptions: u32,
    /// Between the threads of different cores.
    moves: u32,
    stderr: String,
}

fn sum_fibonacci(server: &Path, flags: &str) -> Seen {
    run(server, flags, "fibonacci 30")
}

fn run(server: &Path, flags: &str, request: &str) -> Seen {
    let served = serve(server, flags, &[request; 15]);
    let mut seen = Seen { preemptions: 0, moves: 0, stderr: served.output.stderr };
    for reply in served.replies {
        let (sum, moves) = reply.text.split_once(' ').unwrap();
        assert_eq!(sum, "1346268");
        seen.preemptions += u32::from(reply.preemptions);
        seen.moves += moves.parse::<u32>().unwrap();
    }
    seen
}

fn is_preempted_and_moves(server: &Path) {
    for flags in [
        "--workers 1",
        "--workers 1 --policy round-robin",
        "--workers 2 --no-dispatcher-work --jbsq 1",
    ] {
        // These repeat their sum until one of them has moved, so a busy machine only makes them take longer.
        let seen = run(server, flags, "until-moved 30");
        assert!(seen.preemptions > 0 && seen.moves > 0, "{flags}");
        assert!(!seen.stderr.contains(NO_PROBES));
    }
    let alone = sum_fibonacci(server, "--workers 0");
    assert!(alone.preemptions > 0 && alone.moves == 0);
    let to_completion = sum_fibonacci(server, "--workers 1 --quantum off");
    assert_eq!((to_completion.preemptions, to_completion.moves), (0, 0));
}

fn is_not_preempted(server: &Path) {
    let seen = sum_fibonacci(server, "--workers 1");
    assert_eq!((seen.preemptions, seen.moves), (0, 0));
    assert!(seen.stderr.contains(NO_PROBES), "{}", seen.stderr);
}

#[test]
fn c_with_probes() {
    is_preempted_and_moves(&build::server("servers/fibonacci.c"));
}

#[test]
fn c_without_probes() {
    is_not_preempted(&build::gcc_server("servers/fibonacci.c"));
}

#[test]
fn rust_with_probes() {
    is_preempted_and_moves(&build::probed("concord-test-server"));
}

#[test]
fn rust_without_probes() {
    is_not_preempted(&build::plain("concord-test-server"));
}
