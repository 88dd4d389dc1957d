//! When a sleeping core is woken.

use concord_base::Nanos;

use crate::CoreId;
use crate::core_queue::{CoreQueue, Presence};

/// About what a core spends on going to sleep and waking up. A backlog that is gone sooner is not worth another core,
/// and a core that would have to spin for longer should sleep.
pub const WAKE_COST: Nanos = Nanos::from_micros(10);

pub(crate) struct Calls {
    has_sleepers: bool,
    /// When the next core is to be woken. It is `Nanos::MAX` unless one sleeps while a task waits.
    due_at: Nanos,
    /// How long the latest turn took, as a guess at how long the next task has to wait.
    last_turn: Nanos,
    /// Whether even a running task wants another core, to move to.
    force_migration: bool,
}

impl Calls {
    pub(crate) fn new(force_migration: bool) -> Self {
        Self { has_sleepers: false, due_at: Nanos::MAX, last_turn: WAKE_COST, force_migration }
    }

    #[inline]
    pub(crate) fn handle_turn(&mut self, ran: Nanos) {
        self.last_turn = ran;
    }

    /// A core has gone to sleep or come back. A call may wake another core than it names, so all are forgotten.
    pub(crate) fn handle_change(&mut self, cores: &mut [CoreQueue]) {
        let called = cores.iter_mut().filter(|queue| queue.presence() == Presence::Called);
        called.for_each(|queue| queue.set_presence(Presence::Asleep));
        self.has_sleepers = cores.iter().any(CoreQueue::can_be_called);
        if !self.has_sleepers {
            self.due_at = Nanos::MAX;
        }
    }

    #[inline]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.has_sleepers
    }

    #[inline]
    pub(crate) fn due_at(&self) -> Nanos {
        self.due_at
    }

    /// `queued` tasks are in the central queue, and no core that is present can take one.
    #[inline]
    pub(crate) fn core_to_wake(
        &mut self,
        cores: &mut [CoreQueue],
        queued: usize,
        now: Nanos,
    ) -> Option<CoreId> {
        if !self.has_sleepers {
            return None;
        }
        let content = usize::from(!self.force_migration);
        let waiting =
            queued + cores.iter().map(|queue| queue.len().saturating_sub(content)).sum::<usize>();
        let called = cores.iter().filter(|queue| queue.presence() == Presence::Called).count();
        let sleeper = cores.iter().position(CoreQueue::can_be_called).filter(|_| waiting > called);
        let Some(sleeper) = sleeper else {
            self.due_at = Nanos::MAX;
            return None;
        };
        if self.due_at == Nanos::MAX {
            let is_served = cores.iter().any(CoreQueue::takes_tasks);
            self.due_at = if is_served { now + WAKE_COST.since(self.last_turn) } else { now };
        }
        (self.due_at <= now).then(|| {
            self.due_at = now + WAKE_COST;
            cores[sleeper].set_presence(Presence::Called);
            CoreId(sleeper)
        })
    }
}
