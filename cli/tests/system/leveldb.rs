//! Unmodified LevelDB under preemption. The load generator checks every reply against the history.

use serde_json::Value;

use crate::build;
use crate::run::succeed;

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
