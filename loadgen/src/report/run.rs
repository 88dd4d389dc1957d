//! The figures of one run.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Confidence, Disturbance, Figure, Percentiles, TimeSlice, Unit};
use crate::Rate;
use crate::measure::Encoded;

/// The figures of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The rate asked for, or its mean.
    pub rate: Rate,
    /// How the rate changed, in words, if it did.
    pub stages: Option<String>,
    /// How long requests arrived for.
    pub duration_s: f64,
    /// How much of that is left out of the percentiles.
    pub warm_up_s: f64,
    /// Whether it was stopped before its time.
    pub interrupted: bool,
    /// How fast requests were completed, from the end of the warm-up until they stopped arriving.
    pub completed_rate: Rate,
    /// Whether every objective held and the backlog was not growing.
    pub met: bool,
    /// All classes together.
    #[serde(flatten)]
    pub overall: Summary,
    /// Each class, in the workload's order.
    pub classes: IndexMap<String, ClassResult>,
    /// One verdict for each objective and each class that it binds.
    pub objectives: Vec<Verdict>,
    /// Whether the server kept up. Only a whole run at a steady rate can tell.
    pub backlog: Option<Backlog>,
    /// Whether the client kept up, if there was one.
    pub client_check: Option<ClientCheck>,
    /// The classes' service times, averaged by weight, if all are known.
    pub mean_service_us: Option<f64>,
    /// The least trustworthy source among the classes.
    pub service_source: Option<ServiceSource>,
    /// The rate times the mean service time.
    pub offered_cores: Option<f64>,
    /// The first failed request, with the start of the server's message.
    pub first_failure: Option<String>,
    /// The first rejected request, with the start of the server's message.
    pub first_rejection: Option<String>,
    /// What the machine did meanwhile. A simulation has none.
    pub disturbance: Option<Disturbance>,
    /// The whole run in order, warm-up included.
    #[serde(default)]
    pub timeline: Vec<TimeSlice>,
}

impl Run {
    /// The share of the requests that waited in the client for a connection, if that is large.
    pub(crate) fn held_back_share(&self) -> Option<f64> {
        let client = self.client_check.as_ref().filter(|client| client.held_back > 0)?;
        let share = (client.held_back + client.unsent) as f64 / self.overall.counts.sent as f64;
        (share > 0.05).then_some(share)
    }

    pub(crate) fn is_backlog_growing(&self) -> bool {
        self.backlog.is_some_and(|backlog| backlog.growing)
    }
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
    /// The same for the completed requests alone, if some others were not completed.
    pub completed_latency_us: Option<Percentiles>,
    /// The mean latency.
    pub mean_us: Option<Figure>,
    /// How far the percentiles of latency can be trusted.
    pub confidence_us: Confidence,
    /// Latency over service time; `None` without samples or without a service time.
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
    /// How often they were preempted, in all. Only a replay can tell.
    pub preemptions: Option<u64>,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.completed += other.completed;
        self.rejected += other.rejected;
        self.failed += other.failed;
        self.lost += other.lost;
        self.preemptions =
            self.preemptions.into_iter().chain(other.preemptions).reduce(|a, b| a + b);
    }
}

/// The figures of one class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassResult {
    /// Its requests.
    #[serde(flatten)]
    pub summary: Summary,
    /// Its undisturbed service time.
    pub service_us: Option<f64>,
    /// Where that comes from.
    pub service_source: Option<ServiceSource>,
    /// `None` with too few samples.
    pub drift: Option<Drift>,
    pub(crate) histogram: Encoded,
}

impl ClassResult {
    /// How many of its samples were completed within that many microseconds.
    pub fn samples_within(&self, latency_us: f64) -> u64 {
        self.histogram.decode().count_up_to(Figure(latency_us))
    }
}

/// A class's median latency in the first and in the last third of a run, after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drift {
    /// The median in the first third.
    pub early_us: Figure,
    /// The median in the last third.
    pub late_us: Figure,
    /// Whether they differ by over a quarter, and steadily so.
    pub drifting: bool,
}

/// What a client found out about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientCheck {
    /// How fast it sent, while requests were arriving.
    pub sent_rate: Rate,
    /// From a request's planned arrival until the system call that sends it, leaving out requests
    /// that were held back.
    pub lateness_us: Option<Percentiles>,
    /// Requests that waited for room, because too many were unread or unanswered.
    pub held_back: u64,
    /// Requests that were still waiting at the end. They count as sent and lost.
    pub unsent: u64,
    /// Datagrams that were dropped because it did not read them in time.
    pub dropped_replies: u64,
    /// Connections that were replaced, because an HTTP server closed them as it may.
    #[serde(default)]
    pub reconnections: u64,
    /// Requests that were unanswered then, and were sent again.
    #[serde(default)]
    pub resent: u64,
    /// Connections that failed and attempts to replace them, in a run that keeps going.
    #[serde(default)]
    pub errors: u64,
    /// When the first was, and what happened.
    pub first_error: Option<String>,
    /// How many HTTP responses had each status code.
    #[serde(default)]
    pub statuses: BTreeMap<String, u64>,
    /// The share of its time that the busiest thread spent on sending and receiving.
    pub busy_share: f64,
    /// The share of a core that the system gave to the thread which got least.
    pub core_share: f64,
    /// Whether the client was the bottleneck. If so, the figures describe the client rather than
    /// the server.
    pub was_bottleneck: bool,
    /// The percentiles at which its lateness is over half of some class's latency.
    pub spoils: Vec<String>,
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
    /// The percentile that it bounds.
    pub percentile: f64,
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
