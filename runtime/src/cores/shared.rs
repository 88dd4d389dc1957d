//! What the threads of one group have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use concord_context::{ContextId, Waiters};
use concord_dispatcher::CoreId;
use crossbeam_utils::CachePadded;

use super::idle::Idling;
use super::phase::Phase;
use super::watchdog_timer::WatchdogTimer;
use crate::clock::Clock;
use crate::error::Error;
use crate::plan::Plan;
use crate::stats::Counters;

pub(super) struct Shared {
    pub(super) clock: Clock,
    /// Each task's place in the wait table.
    pub(super) waiters: Waiters,
    pub(super) counters: Arc<Counters>,
    pub(super) phase: Phase,
    pub(super) idling: Idling,
    pub(super) watchdog_timer: WatchdogTimer,
    /// For each core, the context in which it starts new tasks. Only the core writes it, before it reports. So whoever
    /// has read its reports sees a value at least as new.
    own_contexts: Box<[CachePadded<AtomicU16>]>,
}

impl Shared {
    pub(super) fn new(plan: &Plan, clock: Clock) -> Result<Self, Error> {
        let tasks = plan.scheduler.max_tasks;
        let waiters = Waiters::reserve(tasks).ok_or_else(|| {
            Error::usage(format_args!(
                "the servers in one process share {} contexts: lower --contexts",
                Waiters::MAX
            ))
        })?;
        // Core `n` starts out with context `n`, and the tasks have those that follow.
        let own_contexts =
            (0..plan.cpus.len()).map(|context| AtomicU16::new(context as u16).into());
        Ok(Self {
            clock,
            waiters,
            counters: Arc::default(),
            phase: Phase::default(),
            idling: Idling::new(plan.cpus.len(), plan.crowded),
            watchdog_timer: WatchdogTimer::new().map_err(Error::system("open a timer"))?,
            own_contexts: own_contexts.collect(),
        })
    }

    /// Ends the threads of the group.
    pub(super) fn stop(&self) {
        self.phase.stop();
        self.watchdog_timer.fire();
    }

    #[inline]
    pub(super) fn own_context(&self, core: CoreId) -> ContextId {
        ContextId(self.own_contexts[core.0].load(Relaxed))
    }

    #[inline]
    pub(super) fn set_own_context(&self, core: CoreId, context: ContextId) {
        self.own_contexts[core.0].store(context.0, Relaxed);
    }
}
