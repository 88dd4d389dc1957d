//! The scripts in `scripts/`, as far as they run without measuring anything.

use std::process::Command;

use crate::build;
use crate::run::output_beside_others;

#[test]
fn bench_keeps_its_status_and_cleans_up_when_a_job_has_just_ended() {
    let scratch = tempfile::tempdir().unwrap();
    let mut bench = Command::new(build::source("../scripts/bench"));
    bench.arg("no-such-section").env("TMPDIR", scratch.path());
    // Bash imports this in place of its own `jobs`. The number is past Linux's greatest process id.
    bench.env("BASH_FUNC_jobs%%", "() { echo 4194305; }");

    let output = output_beside_others(&mut bench);

    assert_eq!(output.status.code(), Some(2), "{}", output.stderr);
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
