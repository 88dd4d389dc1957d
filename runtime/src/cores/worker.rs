//! A worker's feed: its end of the link to the dispatcher.

use concord_base::Nanos;
use concord_dispatcher::CoreId;

use super::idle::Idler;
use super::link::WorkerEnd;
use super::{Assignment, Feed, Report, Shared};
use crate::arch::{self, probe::ProbeBlock};
use crate::plan::Plan;

/// The work between looks at the clock while a signal cannot yet be obeyed: roughly 200 ns.
const RECHECK_WORK: i32 = 1_500;

#[repr(align(128))]
pub(super) struct Worker<'a> {
    shared: &'a Shared,
    link: WorkerEnd<Assignment, Report>,
    quantum: Nanos,
    quantum_ends: Nanos,
    idler: Idler<'a>,
}

impl<'a> Worker<'a> {
    pub(super) fn new(
        plan: &Plan,
        shared: &'a Shared,
        core: CoreId,
        link: WorkerEnd<Assignment, Report>,
    ) -> Self {
        Self {
            shared,
            link,
            quantum: plan.scheduler.quantum.unwrap_or(Nanos::MAX),
            quantum_ends: Nanos::MAX,
            idler: Idler::new(&shared.nap_bells, core),
        }
    }

    /// To write, as taking an order that could be recalled does.
    #[inline]
    fn fetch_next_order(&self) {
        arch::prefetch_to_write(self.link.next_order());
    }
}

impl Feed for Worker<'_> {
    #[unsafe(link_section = ".text.concord_no_probes")]
    fn next(&mut self) -> Option<Assignment> {
        loop {
            if let Some(assignment) = self.link.receive() {
                return Some(assignment);
            }
            if !self.shared.phase.follow() {
                return None;
            }
            crate::unmap::use_idle_core();
            self.idler.relax(|| self.link.has_order());
        }
    }

    fn begin_turn(&mut self, _: &ProbeBlock, now: Nanos) {
        self.quantum_ends = now + self.quantum;
        self.fetch_next_order();
    }

    /// The signal may have been meant for the previous task, or sent before this one got going.
    /// Either way the task keeps its whole quantum.
    #[unsafe(link_section = ".text.concord_no_probes")]
    fn should_yield(&mut self, probe: &ProbeBlock) -> bool {
        if probe.was_only_poked() {
            return false;
        }
        self.fetch_next_order();
        probe.set_countdown(RECHECK_WORK);
        self.shared.clock.now() >= self.quantum_ends
    }

    #[unsafe(link_section = ".text.concord_no_probes")]
    fn report(&mut self, report: Report) -> Option<Assignment> {
        // First, because taking an order waits for earlier stores, and a report's line is on another core.
        let waiting = self.link.receive();
        self.link.send(report);
        self.idler.wake(CoreId::DISPATCHER);
        waiting.or_else(|| self.next())
    }
}
