//! One queue, in which tasks take turns.

use std::collections::VecDeque;

use concord_base::Nanos;

use super::{Policy, Turn, push_back};
use crate::task::{Task, TaskId};

pub(super) struct RoundRobin {
    /// The most that the first task waits before it displaces another.
    max_wait: Nanos,
    queue: VecDeque<Task>,
}

impl RoundRobin {
    pub(super) fn new(quantum: Nanos, max_wait_quanta: u64, max_tasks: usize) -> Self {
        Self { max_wait: quantum * max_wait_quanta, queue: VecDeque::with_capacity(max_tasks) }
    }
}

impl Policy for RoundRobin {
    fn push(&mut self, task: Task) {
        push_back(&mut self.queue, task);
    }

    fn put_back(&mut self, task: Task) {
        self.queue.push_front(task);
    }

    fn pop(&mut self) -> Option<Task> {
        self.queue.pop_front()
    }

    fn take_preempted(&mut self, task: TaskId) -> Option<Task> {
        // Where new tasks queue here too, putting it back would only cost it its place.
        let is_behind = |queued: &Task| queued.id == task && self.max_wait > Nanos::ZERO;
        self.queue.iter().position(is_behind).and_then(|index| self.queue.remove(index))
    }

    fn oldest(&self) -> Option<Nanos> {
        self.queue.front().map(|task| task.queued_at)
    }

    /// The first task in the queue displaces a running one only after waiting for as long as it has itself
    /// run, up to `max_wait`. That bounds its slowdown. It also keeps a task that has just been preempted for
    /// a short one from at once preempting another.
    fn turn_ends(&self, turn: &Turn) -> Nanos {
        let earliest = turn.started + turn.quantum;
        let next = self.queue.front().filter(|_| self.max_wait > Nanos::ZERO);
        next.map_or(earliest, |next| {
            earliest.max(turn.started.max(next.queued_at) + next.attained.min(self.max_wait))
        })
    }
}
