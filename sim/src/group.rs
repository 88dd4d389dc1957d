//! One dispatcher with its workers: the runtime's own [`Group`], on simulated cores. Rounds in which nothing would
//! happen are skipped.

use std::collections::VecDeque;

use concord_base::Nanos;
use concord_dispatcher::{
    Arrival, Assignment, Config, CoreId, Group, Machine, Report, Stop, TaskId, Usage,
};
use concord_loadgen::model::{Finished, Job};

use crate::Profile;
use crate::core::{Core, Costs, Stretch};
use crate::timeline::Timeline;

pub(crate) struct SimulatedGroup<'a> {
    group: Group,
    machine: SimulatedMachine<'a>,
    /// How often the dispatcher interrupts a request of its own for a round. Zero if that costs nothing.
    round_interval: Nanos,
    /// The group's next deadline.
    deadline: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Task {
    job: Job,
    left_ns: f64,
}

struct SimulatedMachine<'a> {
    /// The dispatcher's clock, which moves as it spends time. Between rounds it is the end of the last.
    now: Nanos,
    round_began: Nanos,
    quantum: Nanos,
    /// The dispatcher's time for an order to a worker or a report from one, and for a signal.
    message: Nanos,
    signalling: Nanos,
    /// Indexed by [`CoreId`].
    cores: Vec<Core<'a>>,
    /// Requests that are still in the transport.
    waiting: VecDeque<Job>,
    tasks: Vec<Task>,
    /// The replies of this round.
    finished: Vec<Finished>,
}

impl<'a> SimulatedGroup<'a> {
    pub(crate) fn new(config: &Config, profile: &'a Profile, seed: u64) -> Self {
        Self {
            group: Group::new(config, config.max_tasks, None),
            machine: SimulatedMachine::new(config, profile, seed),
            round_interval: if profile.look_ns > 0.0 {
                config.round_interval()
            } else {
                Nanos::ZERO
            },
            deadline: Nanos::MAX,
        }
    }

    /// Jobs must come in order of arrival.
    pub(crate) fn offer(&mut self, job: Job, done: &mut dyn FnMut(Finished)) {
        self.run_until(job.arrival, done);
        self.machine.waiting.push_back(job);
    }

    pub(crate) fn run_until(&mut self, end: Nanos, done: &mut dyn FnMut(Finished)) {
        while let Some(start) = self.next_round().filter(|&start| start < end) {
            self.round(start);
            self.machine.finished.drain(..).for_each(&mut *done);
        }
    }

    fn next_round(&mut self) -> Option<Nanos> {
        let SimulatedMachine { now: round_ended, ref waiting, ref mut cores, .. } = self.machine;
        let arrival =
            waiting.front().filter(|_| self.group.has_room()).map_or(Nanos::MAX, |job| job.arrival);
        let reports = cores[1..].iter().map(|core| core.next_report);
        let next_event = reports.fold(arrival.min(self.deadline), Nanos::min);
        let own = &mut cores[0];
        let mut start = next_event.min(own.next_report).max(round_ended);
        // While it runs a request, the dispatcher starts a round only now and then.
        if own.next_report < Nanos::MAX && self.round_interval > Nanos::ZERO {
            let intervals = start.since(round_ended).0.div_ceil(self.round_interval.0).max(1);
            start =
                own.next_report.clamp(round_ended, round_ended + self.round_interval * intervals);
        }
        let wanted = (start < Nanos::MAX).then(|| own.timeline.own(start))?;
        Some(own.timeline.real(own.next_probe(wanted)))
    }

    fn round(&mut self, start: Nanos) {
        self.machine.now = start;
        self.machine.round_began = start;
        if let Some(own) = self.group.own_task()
            && let Some(report) = self.machine.take_report(CoreId::DISPATCHER, own.task)
        {
            self.group.handle_own_report(report, &mut self.machine);
        }
        let decided = self.group.round(start, &mut self.machine);
        self.deadline = self.group.next_deadline(decided);
    }
}

impl<'a> SimulatedMachine<'a> {
    fn new(config: &Config, profile: &'a Profile, seed: u64) -> Self {
        let time = |nanos: f64| Nanos(nanos.round() as u64);
        let worker = Costs {
            handoff: time(profile.handoff_ns),
            signal: time(profile.signal_ns),
            request: time(profile.request_ns),
            preemption: time(profile.preemption_ns),
            slowdown: profile.slowdown,
        };
        let own = Costs {
            handoff: Nanos::ZERO,
            signal: Nanos::ZERO,
            request: time(profile.own_request_ns),
            slowdown: profile.slowdown * (1.0 + profile.look_ns / config.round_interval().0 as f64),
            ..worker
        };
        let core = |core| {
            let timeline = Timeline::new(profile, seed.wrapping_add(core as u64));
            Core::new(timeline, if core == 0 { own } else { worker })
        };
        Self {
            now: Nanos::ZERO,
            round_began: Nanos::ZERO,
            quantum: config.quantum.unwrap_or(Nanos::MAX),
            message: time(profile.dispatch_ns / 2.0),
            signalling: time(profile.signalling_ns),
            cores: (0..=config.workers).map(core).collect(),
            waiting: VecDeque::new(),
            tasks: vec![Task::default(); config.max_tasks],
            finished: Vec::new(),
        }
    }

    /// Charges the dispatcher for dealing with `core`, which is free if that is its own.
    fn spend(&mut self, core: CoreId, time: Nanos) {
        if core != CoreId::DISPATCHER {
            self.cores[0].interrupt(time);
            self.now += time;
        }
    }
}

impl Machine for SimulatedMachine<'_> {
    fn take_report(&mut self, core: CoreId, task: TaskId) -> Option<Report> {
        if self.cores[core.0].next_report > self.round_began {
            return None;
        }
        self.spend(core, self.message);
        let turn = self.cores[core.0].take_ended_turn();
        let task = &mut self.tasks[task.index()];
        task.left_ns = turn.left_ns;
        let is_finished = turn.left_ns == 0.0;
        let stop =
            if is_finished { Stop::Finished } else { Stop::Preempted { expected: task.job.work } };
        Some(Report { stop, ran: turn.ran, at: turn.at })
    }

    fn receive(&mut self, task: TaskId, now: Nanos) -> Arrival {
        let Some(job) = self.waiting.pop_front_if(|job| job.arrival <= now) else {
            return Arrival::Nothing;
        };
        self.tasks[task.index()] = Task { job, left_ns: job.work.0 as f64 };
        Arrival::Admitted
    }

    fn assign(&mut self, core: CoreId, Assignment { task, is_new, .. }: Assignment) {
        let Task { job, left_ns } = self.tasks[task.index()];
        self.cores[core.0].assign(task, is_new, left_ns, Stretch::of(&job), self.now);
        self.spend(core, self.message);
    }

    fn recall(&mut self, worker: CoreId) -> bool {
        let is_recalled = self.cores[worker.0].recall(self.now);
        self.spend(worker, self.message);
        is_recalled
    }

    fn preempt(&mut self, core: CoreId, task: TaskId, _: bool) {
        self.cores[core.0].preempt(task, self.quantum, self.now);
        self.spend(core, self.signalling);
    }

    fn now(&mut self) -> Nanos {
        self.now
    }

    fn reply(&mut self, task: TaskId, usage: Usage, _: Nanos) {
        let preemptions = usage.preemptions.try_into().unwrap_or(u16::MAX);
        self.finished.push(Finished {
            job: self.tasks[task.index()].job,
            at: self.now,
            preemptions,
        });
    }
}
