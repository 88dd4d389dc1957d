//! Whether the figures of a run describe the server, or the client.

use std::collections::BTreeMap;

use concord_base::Nanos;
use rustix::time::{ClockId, clock_gettime};

use super::client::Errors;
use super::transport::TransportCounts;
use crate::Rate;
use crate::measure::Distribution;
use crate::rate::seconds;
use crate::report::{ClientCheck, Percentiles, Run};

/// A client is the bottleneck if its median lateness is above this, and one of two things holds:
/// the lateness is above `HARMLESS_SHARE` of some class's median latency, or the client sent less
/// than `RATE_REACHED` of the requests in time.
const HARMLESS_LATENESS_US: f64 = 10.0;
const HARMLESS_SHARE: f64 = 0.25;
const RATE_REACHED: f64 = 0.95;
/// With fewer samples, a cold start alone could make the client look late.
const FEWEST_SAMPLES: u64 = 20;
/// Lateness spoils a percentile if it is above this share of the latency there.
const SPOILING_SHARE: f64 = 0.5;

/// What one sending thread measured about itself.
#[derive(Default)]
pub(super) struct SenderStats {
    pub(super) lateness: Distribution,
    pub(super) sent_in_time: u64,
    pub(super) held_back: u64,
    pub(super) unsent: u64,
    pub(super) transport: TransportCounts,
    pub(super) errors: Errors,
    pub(super) statuses: BTreeMap<u16, u64>,
    /// Time spent on sending and receiving, as opposed to looking for something to do.
    pub(super) busy: Nanos,
    /// How long it wanted a core, and how long it had one.
    pub(super) awake: Nanos,
    pub(super) on_core: Nanos,
}

impl SenderStats {
    pub(super) fn new() -> Self {
        Self { lateness: Distribution::prepared(), ..Self::default() }
    }
}

pub(super) fn processor_time() -> Nanos {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub(super) fn assess(threads: &[SenderStats], run: &Run) -> ClientCheck {
    let sum = |count: fn(&SenderStats) -> u64| threads.iter().map(count).sum();
    let duration = Nanos((run.duration_s * 1e9) as u64);
    let share = |part: Nanos, whole: Nanos| (part.0 as f64 / whole.0.max(1) as f64).min(1.0);
    let lateness_us =
        Distribution::pooled(threads.iter().map(|thread| &thread.lateness)).percentiles();
    let is_large = |level: usize, share: f64| {
        let mut latencies = run.classes.values().filter_map(|class| class.summary.latency_us);
        let late = lateness_us.map_or(0.0, |late| late.figures()[level].0);
        latencies.any(|latency| late > share * latency.figures()[level].0)
    };
    let spoiled = Percentiles::LEVELS
        .iter()
        .enumerate()
        .filter(|&(level, _)| is_large(level, SPOILING_SHARE));
    let (held_back, unsent, dropped_replies) =
        (sum(|one| one.held_back), sum(|one| one.unsent), sum(|one| one.transport.dropped_replies));
    let sent_in_time = sum(|one| one.sent_in_time);
    let fell_short =
        held_back == 0 && (sent_in_time as f64) < RATE_REACHED * run.overall.counts.sent as f64;
    let was_late = run.overall.samples >= FEWEST_SAMPLES
        && lateness_us.is_some_and(|late| late.p50.0 > HARMLESS_LATENESS_US)
        && (fell_short || is_large(0, HARMLESS_SHARE));
    let first_error = threads.iter().filter_map(|one| one.errors.first.as_ref()).min();
    let mut statuses = BTreeMap::new();
    for (code, count) in threads.iter().flat_map(|one| &one.statuses) {
        *statuses.entry(code.to_string()).or_default() += count;
    }
    ClientCheck {
        statuses,
        sent_rate: Rate::of(sent_in_time, duration),
        lateness_us,
        held_back,
        unsent,
        dropped_replies,
        reconnections: sum(|one| one.transport.reconnections),
        resent: sum(|one| one.transport.resent),
        errors: sum(|one| one.errors.count),
        first_error: first_error
            .map(|(at, what)| format!("at {:.2}s, the server {what}", seconds(*at))),
        busy_share: threads.iter().map(|one| share(one.busy, duration)).fold(0.0, f64::max),
        core_share: threads.iter().map(|one| share(one.on_core, one.awake)).fold(1.0, f64::min),
        was_bottleneck: was_late || unsent > 0 && held_back == 0 || dropped_replies > 0,
        spoils: spoiled.map(|(_, &(name, _))| name.to_owned()).collect(),
    }
}
