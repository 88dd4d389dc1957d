//! One core's queue. What a core will do is settled as soon as it is given a task, and changed only if the
//! dispatcher signals it or takes a task back. So a core needs no events of its own.

use std::collections::VecDeque;

use concord_base::Nanos;
use concord_dispatcher::TaskId;
use concord_loadgen::model::Job;

use crate::timeline::Timeline;

/// What a core spends on other things than requests' work.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    /// For a message between it and the dispatcher, either way.
    pub(crate) handoff: Nanos,
    pub(crate) signal: Nanos,
    pub(crate) request: Nanos,
    pub(crate) preemption: Nanos,
    /// Its time for each unit of work.
    pub(crate) slowdown: f64,
}

/// Instants are in the core's own time.
#[derive(Clone, Copy)]
struct Turn {
    task: TaskId,
    is_new: bool,
    ordered: Nanos,
    begins: Nanos,
    length: Nanos,
    /// How much work will be left when it ends.
    left_ns: f64,
    stretch: Stretch,
    /// The core's when the task was given to it.
    costs: Costs,
}

/// A part of a task's work that cannot be preempted. It starts when `from_ns` of work is left, and
/// ends when `until_ns` is.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    from_ns: f64,
    until_ns: f64,
}

impl Stretch {
    /// A workload does not say where in a job the stretch lies. It goes in the middle, since one at the start
    /// could fit within the first quantum and delay nobody.
    pub(crate) fn of(job: &Job) -> Self {
        let (work, length) = (job.work.0 as f64, job.stretch.min(job.work).0 as f64);
        Self { from_ns: (work + length) / 2.0, until_ns: (work - length) / 2.0 }
    }
}

pub(crate) struct EndedTurn {
    pub(crate) ran: Nanos,
    pub(crate) at: Nanos,
    /// Zero if the task has finished.
    pub(crate) left_ns: f64,
}

pub(crate) struct Core<'a> {
    pub(crate) timeline: Timeline<'a>,
    /// They change when the core becomes the dispatcher, or stops being that.
    pub(crate) costs: Costs,
    turns: VecDeque<Turn>,
    /// In its own time: when it was done with the turns that have been reported.
    free_at: Nanos,
    /// In real time: when the dispatcher can see that the first turn has ended.
    pub(crate) next_report: Nanos,
}

impl<'a> Core<'a> {
    pub(crate) fn new(timeline: Timeline<'a>, costs: Costs) -> Self {
        Self {
            timeline,
            costs,
            turns: VecDeque::new(),
            free_at: Nanos::ZERO,
            next_report: Nanos::MAX,
        }
    }

    pub(crate) fn assign(
        &mut self,
        task: TaskId,
        is_new: bool,
        work_ns: f64,
        stretch: Stretch,
        now: Nanos,
    ) {
        let ordered = self.timeline.own(now + self.costs.handoff);
        let length = Nanos((work_ns * self.costs.slowdown).ceil() as u64);
        self.turns.push_back(Turn {
            task,
            is_new,
            ordered,
            begins: ordered,
            length,
            left_ns: 0.0,
            stretch,
            costs: self.costs,
        });
        self.replan();
    }

    /// The task keeps its whole `quantum`, as in the runtime.
    pub(crate) fn preempt(&mut self, task: TaskId, quantum: Nanos, now: Nanos) {
        let noticed = self.timeline.own(now + self.costs.signal);
        let turn = self
            .turns
            .front_mut()
            .filter(|turn| turn.task == task)
            .expect("the scheduler knows what runs");
        let length = turn.next_chance(noticed.since(turn.begins).max(quantum)).min(turn.length);
        turn.left_ns = turn.length.since(length).0 as f64 / turn.costs.slowdown;
        turn.length = length;
        self.replan();
    }

    /// Takes back the last task in the queue, unless it has started. Says whether it did.
    pub(crate) fn recall(&mut self, now: Nanos) -> bool {
        let now = self.timeline.own(now + self.costs.handoff);
        let mut turns = self.turns.iter().rev();
        let last = turns.next().expect("the scheduler knows what is queued");
        let taken_at = turns.next().map_or(last.ordered, |ahead| ahead.begins + ahead.length);
        let is_recalled = self.turns.pop_back_if(|_| taken_at >= now).is_some();
        self.replan();
        is_recalled
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.turns.is_empty()
    }

    /// For the dispatcher's own core: the first instant from `wanted` at which it can start a round. Both are in its
    /// own time.
    pub(crate) fn next_probe(&self, wanted: Nanos) -> Nanos {
        let running = self.turns.front().filter(|turn| turn.begins < wanted);
        running.map_or(wanted, |turn| turn.begins + turn.next_chance(wanted.since(turn.begins)))
    }

    /// Delays the task on the dispatcher's own core by the `time` spent on dispatching.
    pub(crate) fn interrupt(&mut self, time: Nanos) {
        if let Some(turn) = self.turns.front_mut() {
            turn.begins += time;
            self.replan();
        }
    }

    pub(crate) fn take_ended_turn(&mut self) -> EndedTurn {
        let turn = self.turns.pop_front().expect("a report is of a turn");
        self.free_at = turn.frees_core();
        self.replan();
        EndedTurn {
            ran: turn.length,
            at: self.timeline.real(turn.begins + turn.length),
            left_ns: turn.left_ns,
        }
    }

    fn replan(&mut self) {
        let mut free_at = self.free_at;
        for (place, turn) in self.turns.iter_mut().enumerate() {
            let begins = free_at.max(turn.ordered)
                + if turn.is_new { turn.costs.request } else { Nanos::ZERO };
            turn.begins = if place == 0 { turn.begins.max(begins) } else { begins };
            free_at = turn.frees_core();
        }
        let first = self.turns.front();
        self.next_report = first.map_or(Nanos::MAX, |turn| {
            self.timeline.real(turn.begins + turn.length) + self.costs.handoff
        });
    }
}

impl Turn {
    /// How long it has run when it can first be stopped, after `ran`.
    fn next_chance(&self, ran: Nanos) -> Nanos {
        let costs = self.costs;
        let Stretch { from_ns, until_ns } = self.stretch;
        let left_ns = self.left_ns + self.length.since(ran).0 as f64 / costs.slowdown;
        let is_within = until_ns < left_ns && left_ns < from_ns && ran < self.length;
        if is_within {
            ran + Nanos(((left_ns - until_ns) * costs.slowdown).ceil() as u64)
        } else {
            ran
        }
    }

    fn frees_core(&self) -> Nanos {
        self.begins
            + self.length
            + if self.left_ns > 0.0 { self.costs.preemption } else { Nanos::ZERO }
    }
}
