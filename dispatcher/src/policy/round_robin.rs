//! The paper's policy: one queue, one quantum each, plain JBSQ.

use std::collections::VecDeque;

use super::{Policy, Turn};
use crate::Nanos;
use crate::task::Task;

pub(super) struct RoundRobin {
    quantum: Nanos,
    queue: VecDeque<Task>,
}

impl RoundRobin {
    pub(super) fn new(quantum: Nanos, max_tasks: usize) -> Self {
        Self { quantum, queue: VecDeque::with_capacity(max_tasks) }
    }
}

impl Policy for RoundRobin {
    fn push(&mut self, task: Task) {
        self.queue.push_back(task);
    }

    fn pop(&mut self) -> Option<Task> {
        self.queue.pop_front()
    }

    fn oldest(&self) -> Option<Nanos> {
        self.queue.front().map(|task| task.queued_at)
    }

    fn turn_ends(&self, turn: Turn) -> Nanos {
        turn.started + self.quantum
    }

    fn may_queue_behind(&self, _: Turn, _: Nanos) -> bool {
        true
    }
}
