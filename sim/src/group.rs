//! One dispatcher with its workers. It goes in rounds as the runtime's does, but skips those in which
//! nothing would happen.

use std::collections::VecDeque;

use concord_base::Nanos;
use concord_dispatcher::{Action, Config, CoreId, Scheduler, Stop, TaskId};
use concord_loadgen::model::{Finished, Job};

use crate::Profile;
use crate::core::{Core, Costs, Stretch};
use crate::timeline::Timeline;

#[derive(Clone, Copy, Default)]
struct Task {
    job: Job,
    left_ns: f64,
    preemptions: u16,
}

pub(crate) struct Group<'a> {
    scheduler: Scheduler,
    quantum: Nanos,
    /// The dispatcher's time for an order to a worker or a report from one, and for a signal.
    message: Nanos,
    signalling: Nanos,
    look_interval: Nanos,
    max_fresh: usize,
    /// Indexed by [`CoreId`].
    cores: Vec<Core<'a>>,
    /// Requests that are still in the transport.
    waiting: VecDeque<Job>,
    tasks: Vec<Task>,
    free: Vec<TaskId>,
    round_ended: Nanos,
    /// The scheduler's next deadline.
    deadline: Nanos,
}

impl<'a> Group<'a> {
    pub(crate) fn new(config: &Config, profile: &'a Profile, seed: u64) -> Self {
        let time = |nanos: f64| Nanos(nanos.round() as u64);
        let (handoff, preemption) = (time(profile.handoff_ns), time(profile.preemption_ns));
        let worker = Costs {
            handoff,
            signal: time(profile.signal_ns),
            request: time(profile.request_ns),
            preemption,
            slowdown: profile.slowdown,
        };
        let own = Costs {
            handoff: Nanos::ZERO,
            signal: Nanos::ZERO,
            request: time(profile.own_request_ns),
            preemption,
            slowdown: profile.slowdown * (1.0 + profile.look_ns / config.look_interval().0 as f64),
        };
        let core = |core| {
            Core::new(
                Timeline::new(profile, seed.wrapping_add(core as u64)),
                if core == 0 { own } else { worker },
            )
        };
        Self {
            scheduler: Scheduler::new(config),
            quantum: config.quantum.unwrap_or(Nanos::MAX),
            message: time(profile.dispatch_ns / 2.0),
            signalling: time(profile.signalling_ns),
            look_interval: if profile.look_ns > 0.0 { config.look_interval() } else { Nanos::ZERO },
            max_fresh: config.max_fresh(false),
            cores: (0..=config.workers).map(core).collect(),
            waiting: VecDeque::new(),
            tasks: vec![Task::default(); config.max_tasks],
            free: (0..config.max_tasks as u32).rev().map(TaskId).collect(),
            round_ended: Nanos::ZERO,
            deadline: Nanos::MAX,
        }
    }

    /// Jobs must come in order of arrival.
    pub(crate) fn offer(&mut self, job: Job, done: &mut dyn FnMut(Finished)) {
        self.run_until(job.arrival, done);
        self.waiting.push_back(job);
    }

    pub(crate) fn run_until(&mut self, end: Nanos, done: &mut dyn FnMut(Finished)) {
        while let Some(start) = self.next_round().filter(|&start| start < end) {
            self.round(start, done);
        }
    }

    fn has_room(&self) -> bool {
        !self.free.is_empty() && self.scheduler.queued_fresh() < self.max_fresh
    }

    fn next_round(&mut self) -> Option<Nanos> {
        let arrival =
            self.waiting.front().filter(|_| self.has_room()).map_or(Nanos::MAX, |job| job.arrival);
        let news = self.cores[1..]
            .iter()
            .map(|core| core.next_report)
            .fold(arrival.min(self.deadline), Nanos::min);
        let own_end = self.cores[0].next_report;
        let mut start = news.min(own_end).max(self.round_ended);
        // While it runs a request, the dispatcher looks up only now and then.
        if own_end < Nanos::MAX && self.look_interval > Nanos::ZERO {
            let looks = start.since(self.round_ended).0.div_ceil(self.look_interval.0).max(1);
            start =
                own_end.max(self.round_ended).min(self.round_ended + self.look_interval * looks);
        }
        let core = &mut self.cores[0];
        let wanted = (start < Nanos::MAX).then(|| core.timeline.own(start))?;
        Some(core.timeline.real(core.next_look(wanted)))
    }

    fn round(&mut self, start: Nanos, done: &mut dyn FnMut(Finished)) {
        let mut now = start;
        for core in 0..self.cores.len() {
            while self.cores[core].next_report <= start {
                now += if core == 0 { Nanos::ZERO } else { self.message };
                self.take_report(CoreId(core), now, done);
            }
        }
        for _ in 0..Config::ADMISSION_BATCH {
            if !self.has_room() {
                break;
            }
            let Some(job) = self.waiting.pop_front_if(|job| job.arrival <= start) else { break };
            let task = self.free.pop().expect("there is a free task for each");
            self.tasks[task.index()] = Task { job, left_ns: job.work.0 as f64, preemptions: 0 };
            self.scheduler.handle_arrival(task, now);
        }
        self.cores[0].interrupt(now.since(start));
        let decided = now;
        while let Some(action) = self.scheduler.poll_action(decided) {
            let cost = self.carry_out(action, now);
            self.cores[0].interrupt(cost);
            now += cost;
        }
        (self.round_ended, self.deadline) = (now, self.scheduler.next_deadline(decided));
    }

    fn take_report(&mut self, core: CoreId, now: Nanos, done: &mut dyn FnMut(Finished)) {
        let report = self.cores[core.0].take_report();
        let stop = if report.left_ns > 0.0 { Stop::Preempted } else { Stop::Finished };
        self.scheduler.handle_hint(core, self.tasks[report.task.index()].job.work);
        let id = self.scheduler.handle_stop(core, stop, report.ran, report.at);
        let task = &mut self.tasks[id.index()];
        if stop == Stop::Preempted {
            (task.left_ns, task.preemptions) = (report.left_ns, task.preemptions.saturating_add(1));
        } else {
            done(Finished { job: task.job, at: now, preemptions: task.preemptions });
            self.free.push(id);
        }
    }

    /// Returns the dispatcher's time for it.
    fn carry_out(&mut self, action: Action, now: Nanos) -> Nanos {
        let (core, cost) = match action {
            Action::Assign { core, task, .. } => {
                let Task { job, left_ns, preemptions } = self.tasks[task.index()];
                self.cores[core.0].assign(task, preemptions == 0, left_ns, Stretch::of(&job), now);
                (core, self.message)
            }
            Action::Preempt { core, task } => {
                self.cores[core.0].preempt(task, self.quantum, now);
                (core, self.signalling)
            }
            Action::Recall { core } => {
                self.scheduler.handle_recall(core, self.cores[core.0].recall(now));
                (core, self.message)
            }
        };
        if core == CoreId::DISPATCHER { Nanos::ZERO } else { cost }
    }
}
