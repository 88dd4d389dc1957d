//! How the dispatcher knows, without the baton, that a round would find nothing to do.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use concord_base::Nanos;
use concord_context::waker::Waker;

use super::core_state::{Order, TurnReport};
use super::link::{DispatcherEnd, ReportWatch};

/// What the last round has seen. Only the baton's holder writes it. A core that reads it halfway through that runs a
/// round too many, or puts one off until its next look.
#[repr(align(128))]
pub(super) struct Lull {
    /// Zero if there is no lull.
    until: AtomicU64,
    /// See [`Group::occupied_until`](concord_dispatcher::Group::occupied_until). It holds outside a lull too.
    occupied_until: AtomicU64,
    notifications: AtomicU32,
    reports: Box<[ReportWatch<TurnReport>]>,
    waker: &'static Waker,
}

impl Lull {
    pub(super) fn new(
        links: &[DispatcherEnd<Order, TurnReport>],
        waker: &'static Waker,
    ) -> Arc<Self> {
        let reports = links.iter().map(DispatcherEnd::watch_reports).collect();
        Arc::new(Self {
            until: AtomicU64::new(0),
            occupied_until: AtomicU64::new(0),
            notifications: AtomicU32::new(0),
            reports,
            waker,
        })
    }

    /// A round is about to look for work.
    #[inline]
    pub(super) fn end(&self) {
        self.until.store(0, Relaxed);
        self.notifications.store(self.waker.notifications(), Relaxed);
    }

    /// That round has left nothing to do `until` then, unless there is a report, a notification or an event.
    #[inline]
    pub(super) fn begin(&self, until: Nanos, links: &[DispatcherEnd<Order, TurnReport>]) {
        self.reports.iter().zip(links).for_each(|(watch, link)| watch.catch_up(link));
        self.until.store(until.0, Relaxed);
    }

    #[inline]
    pub(super) fn set_occupied_until(&self, until: Nanos) {
        self.occupied_until.store(until.0, Relaxed);
    }

    #[inline]
    pub(super) fn is_occupied(&self, now: Nanos) -> bool {
        now.0 < self.occupied_until.load(Relaxed)
    }

    /// Events are not covered, since asking for them takes a system call.
    #[inline]
    pub(super) fn lasts(&self, now: Nanos) -> bool {
        now.0 < self.until.load(Relaxed)
            && self.notifications.load(Relaxed) == self.waker.notifications()
            && !self.reports.iter().any(ReportWatch::has_report)
    }
}
