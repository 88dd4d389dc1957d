//! A worker's source of tasks: its end of the link to the dispatcher.

use std::sync::Arc;

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_context::arch::probe::ProbeBlock;
use concord_context::arch::{self};
use concord_dispatcher::CoreId;
use concord_interpose::unmap;

use super::core_state::{Order, ProbeResult, TaskSource, TurnReport};
use super::link::WorkerEnd;
use super::shared::Shared;

/// The work between two readings of the clock while a signal cannot yet be obeyed, and roughly how long that takes.
const RECHECK_WORK: i32 = 1_500;
const RECHECK_TIME: Nanos = Nanos(200);

#[repr(align(128))]
pub(super) struct Worker {
    pub(super) id: CoreId,
    pub(super) shared: Arc<Shared>,
    pub(super) link: WorkerEnd<Order, TurnReport>,
    /// Whether it unmaps lazily released memory while idle.
    pub(super) unmaps: bool,
}

impl Worker {
    /// The line is fetched for writing, since taking an order that could be recalled writes to it.
    #[inline]
    fn prefetch_next_order(&self) {
        arch::prefetch_to_write(self.link.next_order());
    }
}

impl TaskSource for Worker {
    #[unsafe(link_section = no_probes_section!())]
    fn next_order(&mut self) -> Option<Order> {
        loop {
            if let Some(order) = self.link.receive() {
                return Some(order);
            }
            if !self.shared.phase.wait_while_asleep() {
                return None;
            }
            if self.unmaps {
                unmap::use_idle_core();
            }
            self.shared.idling.relax(self.id, || self.link.has_order());
        }
    }

    fn begin_turn(&mut self, _: &ProbeBlock, _: Nanos) {
        self.prefetch_next_order();
    }

    #[unsafe(link_section = no_probes_section!())]
    fn on_probe(&mut self, probe: &ProbeBlock) -> ProbeResult {
        if probe.take_heartbeat_request() {
            return ProbeResult::default();
        }
        self.prefetch_next_order();
        probe.set_countdown(RECHECK_WORK);
        ProbeResult { signal_seen_at: Some(self.shared.clock.now()), ..ProbeResult::default() }
    }

    fn probe_interval(&self) -> Nanos {
        RECHECK_TIME
    }

    #[unsafe(link_section = no_probes_section!())]
    fn report(&mut self, report: TurnReport, next: &mut Option<Order>) {
        // Take the next order before sending the report. Taking one is a locked instruction, which would wait for the
        // report's cache line to come from the dispatcher.
        *next = self.link.receive();
        self.link.send(report);
        self.shared.idling.wake(CoreId::DISPATCHER);
        if next.is_none() {
            *next = self.next_order();
        }
    }
}
