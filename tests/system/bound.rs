//! The bound on work between probes, checked on the machine code.

use crate::build::Project;
use crate::run::succeed_beside_others as succeed;

const BOUND: u64 = 512;

#[test]
fn no_kind_of_control_flow_runs_long_without_a_probe() {
    let project = Project::copy_of("programs");
    // Work is counted before code generation. Unoptimised code adds a load or store to most steps.
    for (level, slack) in [("-O0", 2.0), ("-O2", 1.5), ("-O3", 1.5)] {
        let mut compiler = project.command("concord-cc");
        compiler.env("CONCORD_BOUND", BOUND.to_string()).args([level, "gaps.c", "-ogaps"]);
        assert_eq!(succeed(&mut compiler).stderr, "");
        let lines = project.run("gaps", &[]);
        assert_eq!(lines.lines().count(), 13);
        for line in lines.lines() {
            let [name, steps, longest] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            assert!(steps.parse::<u64>().unwrap() > 3 * BOUND, "{level} {line}: too short to tell");
            let is_bounded = longest.parse::<f64>().unwrap() <= slack * BOUND as f64;
            assert_eq!(is_bounded, name != "opted_out", "{level} {line}");
        }
    }
}
