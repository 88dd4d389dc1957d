//! What a server has done so far.

use std::sync::Arc;
use std::time::Duration;

use concord_base::Counter;
use concord_net::{Status, sockets};

use crate::histogram::{Histogram, Times};

/// A server's totals since it started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that were answered.
    pub completed: u64,
    /// Requests that ended in an error or a panic.
    pub failed: u64,
    /// Requests that no handler saw.
    pub rejected: u64,
    /// Those of `failed` that ended in a panic or a C++ exception.
    pub panicked: u64,
    /// How often the watchdog gave a stuck request's core to a spare thread.
    pub stuck: u64,
    /// How often a request was preempted.
    pub preemptions: u64,
    lateness: Times,
}

impl Stats {
    /// The time from the dispatcher's signal until the worker had left the request, for the given
    /// share (0 to 1) of signalled preemptions. At most 7% too high. `None` if there were none.
    pub fn preemption_lateness(&self, share: f64) -> Option<Duration> {
        self.lateness.quantile(share).map(Duration::from)
    }
}

/// The live form of [`Stats`] and of the metrics. The baton's holder writes all but one; anyone may read.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) completed: Counter,
    pub(crate) failed: Counter,
    rejected: Counter,
    pub(crate) preemptions: Counter,
    /// How often a core has taken the role of a stalled dispatcher.
    pub(crate) takeovers: Counter,
    /// Written by the watchdog.
    pub(crate) stuck: Counter,
    pub(crate) panicked: Counter,
    /// Requests in the central queue now.
    pub(crate) queued: Counter,
    /// Requests that hold a context now.
    pub(crate) in_progress: Counter,
    pub(crate) latency: Histogram,
    pub(crate) service: Histogram,
    pub(crate) lateness: Histogram,
    pub(crate) stalls: Histogram,
    pub(crate) sockets: Arc<sockets::Counters>,
}

impl Counters {
    #[inline]
    pub(crate) fn count_reply(&self, status: Status) {
        match status {
            Status::Ok => self.completed.increment(),
            Status::Failed => self.failed.increment(),
            Status::Rejected | Status::Overloaded => self.rejected.increment(),
        }
    }

    /// Of all of a server's dispatchers.
    pub(crate) fn total(groups: &[Arc<Self>]) -> Self {
        let total = Self::default();
        for group in groups {
            total.plain().zip(group.plain()).for_each(|(sum, part)| sum.add(part.get()));
            total.histograms().zip(group.histograms()).for_each(|(sum, part)| sum.absorb(part));
        }
        total
    }

    fn plain(&self) -> impl Iterator<Item = &Counter> {
        let Self {
            completed,
            failed,
            rejected,
            preemptions,
            takeovers,
            stuck,
            panicked,
            queued,
            in_progress,
            sockets,
            ..
        } = self;
        [completed, failed, rejected, preemptions, takeovers, stuck, panicked, queued, in_progress]
            .into_iter()
            .chain(sockets.all())
    }

    fn histograms(&self) -> impl Iterator<Item = &Histogram> {
        [&self.latency, &self.service, &self.lateness, &self.stalls].into_iter()
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let sockets::Counters { overloaded, too_large, invalid, .. } = &*self.sockets;
        Stats {
            completed: self.completed.get(),
            failed: self.failed.get(),
            rejected: [&self.rejected, overloaded, too_large, invalid]
                .map(Counter::get)
                .iter()
                .sum(),
            preemptions: self.preemptions.get(),
            stuck: self.stuck.get(),
            panicked: self.panicked.get(),
            lateness: self.lateness.snapshot(),
        }
    }
}
