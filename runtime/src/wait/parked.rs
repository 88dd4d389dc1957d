//! The dispatcher's list of tasks that are parked or away.

use concord_base::Nanos;
use concord_dispatcher::TaskId;

use super::Waiters;
use crate::context::ContextId;

#[derive(Clone, Copy)]
struct Sleeper {
    context: ContextId,
    task: TaskId,
    until: Nanos,
    is_away: bool,
}

pub(crate) struct Parked<'a> {
    waiters: &'a Waiters,
    sleepers: Vec<Sleeper>,
    /// Where each context is in `sleepers`.
    positions: Box<[Option<u16>]>,
    /// No sleeper is due before this.
    earliest: Nanos,
}

impl<'a> Parked<'a> {
    pub(crate) fn new(waiters: &'a Waiters) -> Self {
        Self {
            waiters,
            sleepers: Vec::with_capacity(waiters.capacity()),
            positions: vec![None; waiters.capacity()].into(),
            earliest: Nanos::MAX,
        }
    }

    /// No task is due before this, unless it is woken.
    pub(crate) fn earliest(&self) -> Nanos {
        if self.sleepers.is_empty() { Nanos::MAX } else { self.earliest }
    }

    pub(crate) fn len(&self) -> usize {
        self.sleepers.len()
    }

    /// `until` is `None` for a task that is away.
    pub(crate) fn insert(&mut self, context: ContextId, task: TaskId, until: Option<Nanos>) {
        let is_away = until.is_none();
        // The wake may have come, and been discarded, before the report that the task had left.
        let until = if self.take_readiness(context, is_away) {
            Nanos::ZERO
        } else {
            until.unwrap_or(Nanos::MAX)
        };
        self.positions[context.index()] = Some(self.sleepers.len() as u16);
        self.sleepers.push(Sleeper { context, task, until, is_away });
        self.earliest = self.earliest.min(until);
    }

    /// Removes each task that has been woken or whose time has come, and passes it to `release`.
    #[inline]
    pub(crate) fn release_due(&mut self, now: Nanos, mut release: impl FnMut(TaskId)) {
        if self.sleepers.is_empty() {
            return;
        }
        for context in self.waiters.take_woken() {
            if let Some(position) = self.positions[context.index()]
                && self.take_readiness(context, self.sleepers[usize::from(position)].is_away)
            {
                release(self.remove(position.into()));
            }
        }
        if self.earliest <= now {
            self.earliest = Nanos::MAX;
            for position in (0..self.sleepers.len()).rev() {
                match self.sleepers[position].until {
                    until if until <= now => release(self.remove(position)),
                    until => self.earliest = self.earliest.min(until),
                }
            }
        }
    }

    fn take_readiness(&self, context: ContextId, is_away: bool) -> bool {
        if is_away {
            self.waiters.take_return(context)
        } else {
            !self.waiters.of(context).is_waiting()
        }
    }

    fn remove(&mut self, position: usize) -> TaskId {
        let removed = self.sleepers.swap_remove(position);
        self.positions[removed.context.index()] = None;
        if let Some(moved) = self.sleepers.get(position) {
            self.positions[moved.context.index()] = Some(position as u16);
        }
        removed.task
    }
}
