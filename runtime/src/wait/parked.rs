//! The dispatcher's list of parked tasks.

use concord_dispatcher::{Nanos, TaskId};

use super::Waiters;
use crate::context::ContextId;

#[derive(Clone, Copy)]
struct Sleeper {
    context: ContextId,
    task: TaskId,
    until: Nanos,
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

    pub(crate) fn insert(&mut self, context: ContextId, task: TaskId, until: Nanos) {
        // The wake may have come, and been discarded, before the report that the task had parked.
        let until = if self.waiters.of(context).is_waiting() { until } else { Nanos::ZERO };
        self.positions[context.index()] = Some(self.sleepers.len() as u16);
        self.sleepers.push(Sleeper { context, task, until });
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
                && !self.waiters.of(context).is_waiting()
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

    fn remove(&mut self, position: usize) -> TaskId {
        let removed = self.sleepers.swap_remove(position);
        self.positions[removed.context.index()] = None;
        if let Some(moved) = self.sleepers.get(position) {
            self.positions[moved.context.index()] = Some(position as u16);
        }
        removed.task
    }
}
