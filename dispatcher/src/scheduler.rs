//! Matches the central queue to the cores.

use crate::core_queue::CoreQueue;
use crate::policy::Policy;
use crate::task::Task;
use crate::{Config, CoreId, Nanos, TaskId};

/// Something the dispatcher must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub enum Action {
    /// Append `task` to the queue of `core`.
    Assign { core: CoreId, task: TaskId },
    /// Ask `task`, the first in the queue of `core`, to stop. It is asked once per turn.
    Preempt { core: CoreId, task: TaskId },
}

/// Why a task left its core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is complete.
    Finished,
    /// It gave way, and wants another turn.
    Preempted,
    /// It cannot go on until [`Scheduler::handle_woken`].
    Parked,
    /// The same, and what it waits for may be held by a preempted task.
    AwaitingLock,
    /// The same, and it took its thread with it. New tasks might all do likewise.
    Stuck,
}

/// The central queue, and a picture of every core's own.
///
/// After any `handle_*` call, and whenever time has passed, call
/// [`poll_action`](Self::poll_action) until it returns `None`.
pub struct Scheduler {
    /// [`Nanos::MAX`] when tasks run to completion.
    quantum: Nanos,
    central: Box<dyn Policy>,
    central_len: usize,
    /// How many of those are new or just woken.
    fresh_len: usize,
    /// Indexed by [`CoreId`]. A dispatcher that does not work has a queue of depth zero.
    cores: Box<[CoreQueue]>,
    /// Each task's time on cores so far, indexed by [`TaskId`].
    attained: Box<[Nanos]>,
    /// The core that loses ties: the dispatcher, which has other duties, unless `restless`.
    last_resort: CoreId,
    restless: bool,
}

impl Scheduler {
    /// A scheduler with idle cores and no tasks.
    ///
    /// # Panics
    /// If no core would serve requests.
    pub fn new(config: &Config) -> Self {
        assert!(config.workers > 0 || config.dispatcher_works, "some core must serve requests");
        let quantum = config.quantum.unwrap_or(Nanos::MAX);
        // The dispatcher has no latency to hide, so it takes one task at a time.
        let dispatcher = CoreQueue::new(config.dispatcher_works.into(), false);
        let worker = |_| CoreQueue::new(config.depth.get(), config.dispatcher_works);
        Self {
            quantum,
            central: config.policy.build(quantum, config.max_tasks),
            central_len: 0,
            fresh_len: 0,
            last_resort: CoreId::DISPATCHER,
            restless: config.restless,
            cores: [dispatcher].into_iter().chain((0..config.workers).map(worker)).collect(),
            attained: vec![Nanos::ZERO; config.max_tasks].into(),
        }
    }

    /// A new request has arrived.
    #[inline]
    pub fn handle_arrival(&mut self, task: TaskId, now: Nanos) {
        self.attained[task.index()] = Nanos::ZERO;
        self.enqueue(task, false, now);
    }

    /// A parked task can go on.
    pub fn handle_woken(&mut self, task: TaskId, now: Nanos) {
        self.enqueue(task, false, now);
    }

    /// The first task in the queue of `core` left it at `stopped`, having run for `ran`.
    /// Returns that task.
    ///
    /// # Panics
    /// If the core has no task.
    #[inline]
    pub fn handle_stop(&mut self, core: CoreId, stop: Stop, ran: Nanos, stopped: Nanos) -> TaskId {
        let task = self.cores[core.0].pop(stopped).expect("a core only reports its own tasks").id;
        self.attained[task.index()] += ran;
        if self.restless {
            self.last_resort = core;
        }
        match stop {
            Stop::Preempted => self.enqueue(task, true, stopped),
            Stop::AwaitingLock => self.central.hurry_preempted(),
            Stop::Stuck => self.central.favour_started(),
            Stop::Finished | Stop::Parked => {}
        }
        task
    }

    /// The time that `task` has spent on cores, in turns that have ended.
    #[inline]
    pub fn attained(&self, task: TaskId) -> Nanos {
        self.attained[task.index()]
    }

    /// How many tasks are in the central queue.
    #[inline]
    pub fn queued(&self) -> usize {
        self.central_len
    }

    /// How many of those are new or just woken.
    #[inline]
    pub fn queued_fresh(&self) -> usize {
        self.fresh_len
    }

    /// Whether any task has been in the central queue since before `cutoff`.
    #[inline]
    pub fn has_waited_since(&self, cutoff: Nanos) -> bool {
        self.central_len > 0 && self.central.oldest().is_some_and(|oldest| oldest < cutoff)
    }

    /// The next thing to do, if any.
    #[inline]
    pub fn poll_action(&mut self, now: Nanos) -> Option<Action> {
        if let Some(core) = self.core_for_next_task(now) {
            let task = self.central.pop()?;
            self.central_len -= 1;
            self.fresh_len -= usize::from(!task.preempted);
            self.cores[core.0].push(task, now);
            return Some(Action::Assign { core, task: task.id });
        }
        let core = self.core_to_preempt(now)?;
        let queue = &mut self.cores[core.0];
        queue.signalled = true;
        Some(Action::Preempt { core, task: queue.running()?.id })
    }

    fn enqueue(&mut self, id: TaskId, preempted: bool, now: Nanos) {
        let attained = self.attained[id.index()];
        self.central.push(Task { id, queued_at: now, attained, preempted });
        self.central_len += 1;
        self.fresh_len += usize::from(!preempted);
    }

    /// JBSQ: the shortest queue with room.
    fn core_for_next_task(&self, now: Nanos) -> Option<CoreId> {
        if self.central_len == 0 {
            return None;
        }
        let accepts = |queue: &CoreQueue| {
            queue.has_room()
                && queue.turn().is_none_or(|turn| {
                    self.central.may_queue_behind(turn, now) || self.central.turn_ends(turn) <= now
                })
        };
        let willing = self.cores.iter().enumerate().filter(|(_, queue)| accepts(queue));
        let (core, _) =
            willing.min_by_key(|&(core, queue)| (queue.len(), core == self.last_resort.0))?;
        Some(CoreId(core))
    }

    /// A core whose turn is over and for which some task is waiting.
    fn core_to_preempt(&self, now: Nanos) -> Option<CoreId> {
        // Each central task is reason enough to empty one core, and no more.
        let is_unclaimed = || {
            let emptying = self.cores.iter().filter(|queue| queue.signalled && queue.len() == 1);
            emptying.count() < self.central_len
        };
        let is_due = |queue: &CoreQueue| match queue.turn() {
            Some(turn) if !queue.signalled && turn.started + self.quantum <= now => {
                queue.len() > 1
                    || self.central_len > 0 && self.central.turn_ends(turn) <= now && is_unclaimed()
            }
            _ => false,
        };
        self.cores.iter().position(is_due).map(CoreId)
    }
}
