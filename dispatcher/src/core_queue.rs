//! The dispatcher's picture of one core.

use std::collections::VecDeque;

use crate::Nanos;
use crate::policy::Turn;
use crate::task::Task;

/// The tasks given to one core and not yet reported back. The core runs them in order.
pub(crate) struct CoreQueue {
    tasks: VecDeque<Task>,
    depth: usize,
    /// When the first task got the core, as far as the dispatcher can tell.
    turn_started: Nanos,
    /// Whether the first task has been told to stop.
    pub(crate) signalled: bool,
    /// Whether the last task was found to have started, although no report says so yet.
    pub(crate) is_past_recall: bool,
    /// See [`Turn::dispatcher_helps`].
    dispatcher_helps: bool,
}

impl CoreQueue {
    pub(crate) fn new(depth: usize, dispatcher_helps: bool) -> Self {
        Self {
            tasks: VecDeque::with_capacity(depth),
            depth,
            turn_started: Nanos::ZERO,
            signalled: false,
            is_past_recall: false,
            dispatcher_helps,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.tasks.len() < self.depth
    }

    pub(crate) fn running(&self) -> Option<&Task> {
        self.tasks.front()
    }

    pub(crate) fn turn(&self) -> Option<Turn> {
        self.running().map(|task| Turn {
            started: self.turn_started,
            attained_before: task.attained,
            expected: task.expected,
            dispatcher_helps: self.dispatcher_helps,
        })
    }

    pub(crate) fn push(&mut self, task: Task, now: Nanos) {
        if self.tasks.is_empty() {
            self.turn_started = now;
        }
        self.tasks.push_back(task);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.depth > 0
    }

    /// Removes the task that was given last.
    pub(crate) fn take_back(&mut self) -> Option<Task> {
        self.tasks.pop_back()
    }

    /// Removes the running task, which left the core at `stopped`.
    pub(crate) fn pop(&mut self, stopped: Nanos) -> Option<Task> {
        (self.signalled, self.is_past_recall) = (false, false);
        self.turn_started = stopped;
        self.tasks.pop_front()
    }
}
