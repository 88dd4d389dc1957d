//! New and just woken tasks go first, since they may be short. Another policy orders the preempted ones.

use std::collections::VecDeque;

use concord_base::Nanos;

use super::{Policy, Turn, push_back};
use crate::task::{Task, TaskId};

/// How many new tasks in a row may overtake a preempted one.
const MAX_OVERTAKES: u32 = 32;

/// When the dispatcher serves requests, a new task waits this many quanta for it before a worker is
/// preempted. Preempting the dispatcher is cheaper: it takes no traffic between cores, and the dispatcher
/// never idles while it waits for its next task.
const DISPATCHER_GRACE_QUANTA: u64 = 2;

/// After a task has got stuck, tasks that have already started go before new ones for this many turns. New
/// tasks might get stuck in the same place, and each would use up another spare thread.
const FAVOURED_TURNS: u32 = 1_000;

pub(super) struct NewFirst<P> {
    quantum: Nanos,
    /// The least turn of a task that has been overtaken [`MAX_OVERTAKES`] times.
    amends: Nanos,
    /// Tasks that are new or just woken.
    fresh: VecDeque<Task>,
    preempted: P,
    overtakes: u32,
    /// Whether a preempted task goes next in any case.
    is_hurried: bool,
    favoured_turns: u32,
}

impl<P> NewFirst<P> {
    pub(super) fn new(quantum: Nanos, amends: Nanos, max_tasks: usize, preempted: P) -> Self {
        Self {
            quantum,
            amends,
            fresh: VecDeque::with_capacity(max_tasks),
            preempted,
            overtakes: 0,
            is_hurried: false,
            favoured_turns: 0,
        }
    }
}

impl<P: Policy> Policy for NewFirst<P> {
    fn push(&mut self, task: Task) {
        let is_favoured = self.favoured_turns > 0 && task.attained > Nanos::ZERO;
        if task.preempted || is_favoured {
            self.preempted.push(task)
        } else {
            push_back(&mut self.fresh, task)
        }
    }

    fn put_back(&mut self, task: Task) {
        if task.preempted { self.preempted.put_back(task) } else { self.fresh.push_front(task) }
    }

    fn pop(&mut self) -> Option<Task> {
        if self.preempted.is_empty() {
            self.fresh.pop_front()
        } else if self.fresh.is_empty()
            || self.overtakes == MAX_OVERTAKES
            || self.is_hurried
            || self.favoured_turns > 0
        {
            let is_owed = self.overtakes == MAX_OVERTAKES;
            let least = if is_owed { self.amends } else { Nanos::ZERO };
            self.favoured_turns = self.favoured_turns.saturating_sub(1);
            // A turn that is given for another task's sake does not count as its own.
            if is_owed || self.fresh.is_empty() {
                self.overtakes = 0;
            }
            self.is_hurried = false;
            self.preempted.pop().map(|task| Task { quantum: task.quantum.max(least), ..task })
        } else {
            self.overtakes += 1;
            self.fresh.pop_front()
        }
    }

    fn oldest(&self) -> Option<Nanos> {
        self.fresh
            .front()
            .map(|task| task.queued_at)
            .into_iter()
            .chain(self.preempted.oldest())
            .min()
    }

    fn take_preempted(&mut self, task: TaskId) -> Option<Task> {
        self.preempted.take_preempted(task)
    }

    fn favour_started(&mut self) {
        self.favoured_turns = FAVOURED_TURNS;
    }

    fn hurry_preempted(&mut self) {
        self.is_hurried = !self.preempted.is_empty();
    }

    fn turn_ends(&self, turn: &Turn) -> Nanos {
        let earliest = turn.started + turn.quantum;
        match self.fresh.front() {
            Some(fresh) if turn.dispatcher_helps => {
                earliest.max(fresh.queued_at + self.quantum * DISPATCHER_GRACE_QUANTA)
            }
            Some(_) => earliest,
            None => self.preempted.turn_ends(turn),
        }
    }

    /// A task may queue only behind one that has run for less than a quantum in all, and so may be short.
    /// Behind a long one, it could still be waiting when another core becomes free.
    fn may_queue_behind(&self, turn: &Turn, now: Nanos) -> bool {
        turn.attained_before + now.since(turn.started) < self.quantum
    }
}
