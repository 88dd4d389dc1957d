//! What the dispatcher knows of one core's queue.

use std::collections::VecDeque;

use concord_base::Nanos;

use crate::TaskId;
use crate::policy::Turn;
use crate::task::Task;

/// A task that finishes within this time is *quick*. It may end before the dispatcher could give its core
/// another task, or recall the one that waits behind it.
pub(crate) const QUICK_TURN: Nanos = Nanos::from_micros(2);

/// The most tasks that a core holds: `quick` if its last turn finished a task within [`QUICK_TURN`], and
/// otherwise `slow`.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    pub(crate) slow: usize,
    pub(crate) quick: usize,
}

/// The tasks given to one core and not yet reported back. The core runs them in order.
///
/// Every decision reads `len`, `depth` and `preemptible_at` of every core, so those are stored and not derived.
pub(crate) struct CoreQueue {
    len: usize,
    depth: usize,
    depths: Depths,
    /// When the first task's quantum is over. It is `Nanos::MAX` if there is no task, or it has been told to
    /// stop.
    preemptible_at: Nanos,
    /// The first task and its turn. They mean nothing while `len` is zero.
    running: TaskId,
    turn: Turn,
    behind: VecDeque<Task>,
    /// When the first task was told to stop, if it has been.
    signalled_at: Option<Nanos>,
    /// Whether a recall has failed, because the core had already started the last task in its queue. The next
    /// report clears it.
    pub(crate) is_past_recall: bool,
}

impl CoreQueue {
    /// For `dispatcher_helps`, see [`Turn::dispatcher_helps`].
    pub(crate) fn new(depths: Depths, dispatcher_helps: bool) -> Self {
        Self {
            len: 0,
            depth: depths.slow,
            depths,
            preemptible_at: Nanos::MAX,
            running: TaskId(0),
            turn: Turn { dispatcher_helps, ..Turn::default() },
            behind: VecDeque::with_capacity(depths.quick),
            signalled_at: None,
            is_past_recall: false,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.len < self.depth
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.len == 0 && self.depth > 0
    }

    /// Whether it is about to be idle, as its only task has been told to stop.
    #[inline]
    pub(crate) fn is_emptying(&self) -> bool {
        self.signalled_at.is_some() && self.len == 1
    }

    #[inline]
    pub(crate) fn preemptible_at(&self) -> Nanos {
        self.preemptible_at
    }

    #[inline]
    pub(crate) fn running(&self) -> Option<TaskId> {
        (self.len > 0).then_some(self.running)
    }

    #[inline]
    pub(crate) fn turn(&self) -> Option<&Turn> {
        (self.len > 0).then_some(&self.turn)
    }

    #[inline]
    pub(crate) fn signalled_at(&self) -> Option<Nanos> {
        self.signalled_at
    }

    /// How long after its signal the running task stopped. If the signal came before the task's quantum was
    /// over, the time counts from the quantum's end.
    #[inline]
    pub(crate) fn lateness(&self, ran: Nanos, stopped: Nanos) -> Option<Nanos> {
        self.signalled_at
            .map(|signalled| stopped.since(signalled).min(ran.since(self.turn.quantum)))
    }

    /// Notes that the running task is told to stop, and returns it.
    pub(crate) fn signal(&mut self, now: Nanos) -> TaskId {
        self.signalled_at = Some(now);
        self.preemptible_at = Nanos::MAX;
        self.running
    }

    #[inline]
    pub(crate) fn push(&mut self, task: Task, now: Nanos) {
        if self.len == 0 {
            self.start(&task, now)
        } else {
            self.behind.push_back(task)
        }
        self.len += 1;
    }

    /// Removes the task that was given last, unless that is the running one.
    pub(crate) fn take_back(&mut self) -> Option<Task> {
        self.behind.pop_back().inspect(|_| self.len -= 1)
    }

    /// Removes the running task, which left the core at `stopped`.
    #[inline]
    pub(crate) fn pop(&mut self, was_quick: bool, stopped: Nanos) -> Option<TaskId> {
        let task = self.running()?;
        self.signalled_at = None;
        self.is_past_recall = false;
        self.preemptible_at = Nanos::MAX;
        self.len -= 1;
        self.depth = if was_quick { self.depths.quick } else { self.depths.slow };
        if let Some(next) = self.behind.pop_front() {
            self.start(&next, stopped);
        }
        Some(task)
    }

    #[inline]
    fn start(&mut self, task: &Task, now: Nanos) {
        self.running = task.id;
        self.preemptible_at = now + task.quantum;
        self.turn = Turn {
            started: now,
            quantum: task.quantum,
            attained_before: task.attained,
            expected: task.expected,
            ..self.turn
        };
    }
}
