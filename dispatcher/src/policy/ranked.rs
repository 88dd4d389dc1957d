//! Least attained service, and shortest remaining time: the task that looks shortest goes first.
//!
//! A task's *rank* is its remaining time if a hint gives that, and otherwise the time that it has run. So
//! that no task starves, the queue is ordered by *deadline*: the time at which a task was queued, plus a
//! multiple of its rank.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use concord_base::Nanos;

use super::{Policy, Turn};
use crate::task::{Task, TaskId};

const WAIT_PER_RANK: u64 = 16;
/// A rank counts as at most this many quanta in a deadline, which bounds the wait of the longest tasks.
const MAX_RANK_QUANTA: u64 = 200;
/// A running task gives way to one that is this many times shorter. With a smaller factor, two tasks of
/// similar length would trade places every quantum.
const ADVANTAGE: u64 = 2;

pub(super) struct Ranked {
    quantum: Nanos,
    takes_hints: bool,
    queue: BinaryHeap<Reverse<Entry>>,
}

struct Entry {
    deadline: Nanos,
    rank: Nanos,
    task: Task,
}

impl Ranked {
    pub(super) fn new(quantum: Nanos, takes_hints: bool, max_tasks: usize) -> Self {
        Self { quantum, takes_hints, queue: BinaryHeap::with_capacity(max_tasks) }
    }

    /// The time that a task has left by its hint. It is `None` without a hint, or once the task has outrun
    /// it.
    fn remaining(&self, expected: Nanos, attained: Nanos) -> Option<Nanos> {
        (self.takes_hints && expected > attained).then(|| expected.since(attained))
    }
}

impl Policy for Ranked {
    fn push(&mut self, task: Task) {
        let rank = self.remaining(task.expected, task.attained).unwrap_or(task.attained);
        let deadline = task.queued_at + rank.min(self.quantum * MAX_RANK_QUANTA) * WAIT_PER_RANK;
        self.queue.push(Reverse(Entry { deadline, rank, task }));
    }

    fn pop(&mut self) -> Option<Task> {
        self.queue.pop().map(|Reverse(entry)| entry.task)
    }

    fn take_preempted(&mut self, task: TaskId) -> Option<Task> {
        let found = self.queue.iter().map(|Reverse(entry)| entry.task).find(|it| it.id == task)?;
        self.queue.retain(|Reverse(entry)| entry.task.id != task);
        Some(found)
    }

    fn oldest(&self) -> Option<Nanos> {
        self.queue.peek().map(|Reverse(entry)| entry.deadline)
    }

    fn turn_ends(&self, turn: &Turn) -> Nanos {
        let earliest = turn.started + turn.quantum;
        let Some(Reverse(next)) = self.queue.peek() else { return earliest };
        let outranked_in = match self.remaining(turn.expected, turn.attained_before) {
            Some(remaining) if remaining >= next.rank * ADVANTAGE => Nanos::ZERO,
            Some(remaining) => remaining * ADVANTAGE,
            None => (next.rank * ADVANTAGE).since(turn.attained_before),
        };
        earliest.max(next.deadline.min(turn.started + outranked_in))
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.deadline.cmp(&other.deadline)
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.deadline == other.deadline
    }
}

impl Eq for Entry {}
