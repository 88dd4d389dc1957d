//! Whether this machine can serve and measure at microsecond scale.

use std::fs::read_to_string;

use crate::measure;
pub use crate::measure::Stalls;
pub use crate::replay::Burst;

/// One fact about the machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at.
    pub name: &'static str,
    /// Whether it suits Concord. If not, the text gives the consequence.
    pub is_good: bool,
    /// What was found.
    pub text: String,
}

/// The processor, how many of its cores may be used, and the kernel.
pub fn describe() -> String {
    let cpu = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpu.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let (cores, system) = (measure::every_core().len(), rustix::system::uname());
    let plural = if cores == 1 { "" } else { "s" };
    let model = model.map_or("an unknown processor", |(_, model)| model.trim());
    format!("{cores} core{plural} of {model}, Linux {}", system.release().to_string_lossy())
}

/// Looks at the cores, the clock and the stall floor. Keeps every core busy for a moment.
pub fn examine() -> Vec<Finding> {
    let cpu = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let has = |flag| cpu.split_whitespace().any(|word| word == flag);
    let finding = |name, is_good, good: &str, bad: &str| Finding {
        name,
        is_good,
        text: if is_good { good } else { bad }.to_owned(),
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let stalls = Stalls::of_this_machine().floor();
    vec![
        finding(
            "cores",
            cores > 1,
            &format!("{cores} usable"),
            "1 usable, so the dispatcher serves alone",
        ),
        finding(
            "clock",
            has("constant_tsc") && has("nonstop_tsc"),
            "the time-stamp counter runs at a steady rate",
            "the time-stamp counter may change rate or stop, so quanta and latencies may be wrong",
        ),
        finding(
            "context switch",
            has("fsgsbase"),
            "needs no system call",
            "there is no FSGSBASE, so each one takes two system calls",
        ),
        Finding {
            name: "stalls",
            is_good: stalls.delayed_share <= 0.001,
            text: stalls.to_string(),
        },
    ]
}
