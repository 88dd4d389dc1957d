//! Results. Serialised, they are the versioned JSON output; displayed, they are the tables.

mod compare;
mod figures;
mod table;
mod text;

use concord_net::ServerFacts;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::compare::Comparison;
pub use self::figures::{Figure, Percentiles, Unit};
use crate::Rate;

/// The version of the JSON. Adding a field does not change it.
pub const VERSION: u32 = 1;

/// The result of one run at one rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadReport {
    /// What was measured.
    #[serde(flatten)]
    pub setup: Setup,
    /// How it went.
    #[serde(flatten)]
    pub run: Run,
}

/// The result of a search for the highest rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SweepReport {
    /// What was measured.
    #[serde(flatten)]
    pub setup: Setup,
    /// The confirmed rate, or zero if no rate met the objectives.
    pub max_rate: Rate,
    /// `max_rate` times the mean service time.
    pub useful_cores: f64,
    /// Every run, in order. If a rate was found, the last one confirmed it.
    pub points: Vec<Point>,
}

impl SweepReport {
    /// The run that confirmed `max_rate`.
    pub fn confirmation(&self) -> Option<&Run> {
        let last = self.points.last()?;
        (last.phase == Phase::Confirm && last.run.met).then_some(&last.run)
    }
}

/// One run of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// Why it was run.
    pub phase: Phase,
    /// How it went.
    #[serde(flatten)]
    pub run: Run,
}

/// The purpose of a run within a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// A first try of a rate.
    Search,
    /// A second try, after a narrow failure.
    Repeat,
    /// A long run at the rate that the search found, or just below it.
    Confirm,
}

/// The command that made a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// It is a [`LoadReport`].
    Load,
    /// It is a [`SweepReport`].
    Sweep,
}

/// What was measured, and on what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    /// See [`VERSION`].
    pub version: u32,
    /// Which report this is.
    pub kind: Kind,
    /// The user's name for it.
    pub label: Option<String>,
    /// The workload's name.
    pub workload: String,
    /// How requests reached the server.
    pub mode: String,
    /// The server under load.
    pub server: Server,
    /// The baseline's command line.
    pub baseline: Option<String>,
    /// What decided the arrivals and the requests.
    pub seed: u64,
    /// What the machine adds to any server's latency.
    pub stall_floor: StallFloor,
    /// What a reader of the figures should know.
    pub notes: Vec<String>,
}

/// A server, as it described itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Server {
    /// Its command line.
    pub command: String,
    /// Workers besides the dispatcher.
    pub workers: u32,
    /// Whether the dispatcher serves requests too.
    pub dispatcher_works: bool,
    /// `None` when requests run to completion.
    pub quantum_us: Option<f64>,
    /// Whether it was compiled with probes.
    pub has_probes: bool,
}

impl Server {
    pub(crate) fn new(command: String, facts: ServerFacts) -> Self {
        let ServerFacts { workers, dispatcher_works, quantum, has_probes } = facts;
        let quantum_us = quantum.map(|quantum| quantum.0 as f64 / 1e3);
        Self { command, workers, dispatcher_works, quantum_us, has_probes }
    }
}

/// How often the machine took a core away from a thread that was only reading the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StallFloor {
    /// Shorter pauses are not counted.
    pub threshold_us: f64,
    /// On each core, on average.
    pub stalls_per_second: f64,
    /// The share of arrivals at a core, from 0 to 1, that would wait longer than the threshold.
    pub delayed_share: f64,
    /// The longest stall seen.
    pub longest_us: f64,
    /// The percentiles that this share reaches.
    pub spoils: Vec<String>,
}

/// The figures of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The rate asked for.
    pub rate: Rate,
    /// How long requests arrived for.
    pub duration_s: f64,
    /// Whether every objective held and the backlog was not growing.
    pub met: bool,
    /// All classes together.
    #[serde(flatten)]
    pub overall: Summary,
    /// Each class, in the workload's order.
    pub classes: IndexMap<String, ClassResult>,
    /// One verdict for each objective and each class that it binds.
    pub objectives: Vec<Verdict>,
    /// Whether the server kept up.
    pub backlog: Backlog,
    /// The classes' service times, averaged by weight.
    pub mean_service_us: f64,
    /// The least trustworthy source among the classes.
    pub service_source: ServiceSource,
    /// The rate times the mean service time.
    pub offered_cores: f64,
    /// The first failed request, with the start of the server's message.
    pub first_failure: Option<String>,
}

/// The figures of some requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Over the whole run, warm-up included.
    #[serde(flatten)]
    pub counts: Counts,
    /// How many arrived after the warm-up. The percentiles are of these.
    pub samples: u64,
    /// From planned arrival to reply; `None` without samples.
    pub latency_us: Option<Percentiles>,
    /// Latency over service time; `None` without samples.
    pub slowdown: Option<Percentiles>,
}

/// How requests ended. Preload requests are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// The sum of the next four.
    pub sent: u64,
    /// Answered by the handler.
    pub completed: u64,
    /// Turned away before the handler saw them.
    pub rejected: u64,
    /// Ended by the handler's error or panic.
    pub failed: u64,
    /// Never answered.
    pub lost: u64,
    /// How often they were preempted, in all.
    pub preemptions: u64,
}

/// The figures of one class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassResult {
    /// Its requests.
    #[serde(flatten)]
    pub summary: Summary,
    /// Its undisturbed service time.
    pub service_us: f64,
    /// Where that comes from.
    pub service_source: ServiceSource,
}

/// Where a service time comes from, from the most trustworthy to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceSource {
    /// Each synthetic request states its work.
    Work,
    /// An unloaded run of the baseline.
    Baseline,
    /// The workload file.
    File,
    /// An unloaded run of the server itself, which hides the cost of its probes.
    Instrumented,
}

/// Whether one class met one objective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The class's name.
    pub class: String,
    /// The objective, such as `p95<=50x`.
    pub objective: String,
    /// The class's figure at the objective's percentile.
    pub measured: Figure,
    /// The most that it may be.
    pub limit: f64,
    /// The unit of both.
    pub unit: Unit,
    /// Whether it held.
    pub met: bool,
}

/// The mean number of unanswered requests in two quarters of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Early, but after the warm-up.
    pub second_quarter: f64,
    /// At the end.
    pub last_quarter: f64,
    /// Whether the last is more than twice the second, plus 10.
    pub growing: bool,
}
