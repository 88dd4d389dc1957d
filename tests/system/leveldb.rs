//! Unmodified LevelDB under preemption. The load generator checks every reply against the history.

use std::process::Command;

use serde_json::Value;

use crate::build;
use crate::run::succeed;
use crate::running::Running;

fn load(workload: &str, rate: &str, flags: &str) -> Value {
    let mut load = build::concord();
    load.args(["load", "--json", "--duration=1s", "--workload", workload, "--rate", rate, "--"]);
    load.arg(build::probed("concord-leveldb")).args(flags.split_whitespace());
    serde_json::from_str(&succeed(&mut load).stdout).unwrap()
}

#[test]
fn zippydb_is_right_at_a_one_microsecond_quantum() {
    for workers in ["--workers 0", "--workers 1", "--workers 1 --no-dispatcher-work"] {
        let report = load("zippydb", "15k", &format!("{workers} --quantum 1us"));
        assert_eq!(report["failed"], 0, "{workers}");
        // How many a busy machine gets to is a matter of speed, not of correctness.
        assert!(report["completed"].as_u64().unwrap() > 1_000, "{workers}");
        assert!(report["classes"]["SCAN"]["preemptions"].as_u64().unwrap() > 0, "{workers}");
    }
}

#[test]
fn contexts_share_one_malloc_arena_per_core_unless_the_user_chooses() {
    // Each but glibc's first reserves 64 MiB, whose unused end is inaccessible.
    let arenas = |command: &mut Command| {
        let server = Running::start(command, "--tcp 0 --temporary");
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
        let is_end_of_arena = |line: &&str| {
            let (range, rest) = line.split_once(' ').unwrap();
            let (start, end) = range.split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            rest.starts_with("---p") && end - start > 32 << 20
        };
        1 + maps.lines().filter(is_end_of_arena).count()
    };
    let mut leveldb = Command::new(build::probed("concord-leveldb"));
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(arenas(leveldb.env_remove("MALLOC_ARENA_MAX")), cores);
    let mut leveldb = Command::new(build::probed("concord-leveldb"));
    assert_eq!(arenas(leveldb.env("MALLOC_ARENA_MAX", (cores + 3).to_string())), cores + 3);
}
