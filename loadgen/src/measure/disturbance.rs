//! What the machine did to a run while it went on.

use std::ops::Range;
use std::time::Instant;

use concord_base::Nanos;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

use super::every_core;
use super::timeline::Timeline;
use crate::report::Disturbance;

/// A pause delays the requests that are due in it, and at 90% load nine times as many behind them.
const BACKLOG_FACTOR: f64 = 10.0;
/// A run, or an interval, is disturbed if the host and other processes take over this share of the cores. The kernel
/// counts in steps of 10 ms, so a smaller share cannot be told from none.
const MOST_TAKEN: f64 = 0.05;
/// An interval is disturbed if it is paused for over this share.
const MOST_PAUSED_IN_INTERVAL: f64 = 0.02;

/// The shares of the cores' time that were taken during part of a run.
#[derive(Clone, Debug)]
pub(crate) struct CpuLoss {
    pub(super) during: Range<Nanos>,
    pub(super) stolen: f64,
    pub(super) others: f64,
}

/// Follows the kernel's counts for some cores.
pub(crate) struct CpuWatch {
    /// The names of their lines in `/proc/stat`.
    names: Vec<String>,
    last: Option<Reading>,
}

/// Times are in seconds, over all the cores.
struct Reading {
    at: Nanos,
    instant: Instant,
    idle: f64,
    stolen: f64,
    ours: Option<f64>,
}

impl CpuWatch {
    /// `None` stands for any core that this process may use.
    pub(crate) fn new(cores: Vec<Option<usize>>) -> Self {
        let cores = if cores.contains(&None) { every_core() } else { cores };
        let mut names: Vec<_> =
            cores.into_iter().flatten().map(|core| format!("cpu{core}")).collect();
        names.sort();
        names.dedup();
        Self { names, last: None }
    }

    /// What was taken since the last call. `now` is on the run's clock. Other processes count only if the process of
    /// the `server` is known, since it would be one of them.
    pub(crate) fn sample(&mut self, now: Nanos, server: Option<u32>) -> Option<CpuLoss> {
        let reading = self.read(now, server)?;
        let (before, after) = (self.last.replace(reading)?, self.last.as_ref()?);
        let whole = (after.instant - before.instant).as_secs_f64() * self.names.len() as f64;
        let (idle, stolen) = (after.idle - before.idle, after.stolen - before.stolen);
        let others = before
            .ours
            .zip(after.ours)
            .map_or(0.0, |(before, after)| whole - idle - stolen - (after - before));
        // What would fit in the idle time has cost the server nothing.
        let [stolen, others] = [stolen, others - idle].map(|time| (time / whole).clamp(0.0, 1.0));
        Some(CpuLoss { during: before.at..now, stolen, others })
    }

    fn read(&self, at: Nanos, server: Option<u32>) -> Option<Reading> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let (mut idle, mut stolen) = (0.0, 0.0);
        for line in std::fs::read_to_string("/proc/stat").ok()?.lines() {
            if let Some((_, ticks)) =
                line.split_once(' ').filter(|(name, _)| self.names.iter().any(|ours| ours == name))
            {
                let ticks: Vec<f64> =
                    ticks.split_whitespace().map_while(|count| count.parse().ok()).collect();
                let [_, _, _, asleep, waiting, _, _, steal, ..] = ticks[..] else { return None };
                idle += (asleep + waiting) / TICKS_PER_SECOND;
                stolen += steal / TICKS_PER_SECOND;
            }
        }
        let seconds =
            |clock: ClockId| Some(std::time::Duration::from(clock.now().ok()?).as_secs_f64());
        let ours = server.and_then(|id| {
            Some(
                seconds(clock_getcpuclockid(Pid::from_raw(id as i32)).ok()?)?
                    + seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID)?,
            )
        });
        Some(Reading { at, instant: Instant::now(), idle, stolen, ours })
    }
}

/// What was lost in part of a run, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Losses {
    paused: f64,
    longest_pause: Nanos,
    /// For how long the cores were watched.
    watched: f64,
    stolen: f64,
    others: f64,
}

impl Losses {
    pub(super) fn merge(&mut self, other: &Self) {
        self.paused += other.paused;
        self.longest_pause = self.longest_pause.max(other.longest_pause);
        self.watched += other.watched;
        self.stolen += other.stolen;
        self.others += other.others;
    }

    pub(super) fn in_interval(&self, length: Nanos) -> Disturbance {
        self.judge(length, MOST_PAUSED_IN_INTERVAL)
    }

    /// `percentile` is the highest that the run is judged by.
    pub(super) fn in_run(&self, duration: Nanos, percentile: f64) -> Disturbance {
        self.judge(duration, (1.0 - percentile / 100.0) / BACKLOG_FACTOR)
    }

    fn judge(&self, length: Nanos, most_paused: f64) -> Disturbance {
        let paused_share = (self.paused / length.0.max(1) as f64).min(1.0);
        let [stolen_share, others_share] =
            [self.stolen, self.others].map(|lost| lost / self.watched.max(1.0));
        Disturbance {
            paused_share,
            longest_pause_us: self.longest_pause.0 as f64 / 1e3,
            stolen_share,
            others_share,
            disturbed: paused_share > most_paused || stolen_share + others_share > MOST_TAKEN,
        }
    }
}

/// The losses in each interval of a timeline.
pub(super) struct LossMeter(pub(super) Vec<Losses>);

impl LossMeter {
    pub(super) fn record_pause(
        &mut self,
        timeline: &Timeline,
        during: Range<Nanos>,
        sharers: usize,
    ) {
        self.spread(timeline, &during, |losses, overlap| {
            losses.paused += overlap / sharers as f64;
            losses.longest_pause = losses.longest_pause.max(during.end.since(during.start));
        });
    }

    pub(super) fn record_cpu_loss(&mut self, timeline: &Timeline, loss: &CpuLoss) {
        self.spread(timeline, &loss.during, |losses, overlap| {
            losses.watched += overlap;
            losses.stolen += overlap * loss.stolen;
            losses.others += overlap * loss.others;
        });
    }

    fn spread(
        &mut self,
        timeline: &Timeline,
        during: &Range<Nanos>,
        add: impl Fn(&mut Losses, f64),
    ) {
        for index in timeline.index_of(during.start)..=timeline.index_of(during.end) {
            let span = timeline.span(index);
            if let Nanos(overlap @ 1..) =
                span.end.min(during.end).since(span.start.max(during.start))
            {
                add(&mut self.0[index], overlap as f64);
            }
        }
    }
}
