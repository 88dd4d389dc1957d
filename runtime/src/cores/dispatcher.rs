//! The dispatcher: carries events to the [`Scheduler`] and its decisions to the cores.
//!
//! While it serves a request itself, nobody is there to signal it. So it leaves its own signal
//! raised, and dispatches from the probes' slow path, without leaving the request's context.

use std::sync::atomic::Ordering;

use concord_dispatcher::{Action, CoreId, Nanos, Scheduler, Stop};
use concord_net::{Reply, Status, Transport};

use super::link::DispatcherEnd;
use super::pacer::Pacer;
use super::tasks::{self, Tasks};
use super::{Assignment, Feed, Report, Shared, TurnEnd};
use crate::arch::probe::ProbeBlock;
use crate::bell::DOORBELL;
use crate::context::ContextId;
use crate::plan::Plan;
use crate::wait::Parked;

/// The most requests admitted between two rounds of decisions, so that a burst idles no worker.
const ADMISSION_BATCH: usize = 16;

/// Waking up takes tens of microseconds, so a short lull is not worth sleeping through.
const IDLE_BEFORE_SLEEP: Nanos = Nanos::from_micros(200);

const TOO_LARGE: Reply<'_> = Reply {
    status: Status::Rejected,
    body: b"the request is larger than --max-request",
    service: Nanos::ZERO,
    preemptions: 0,
};

#[repr(align(128))]
pub(super) struct Dispatcher<'a> {
    shared: &'a Shared,
    transport: Box<dyn Transport>,
    scheduler: Scheduler,
    tasks: Tasks,
    parked: Parked<'a>,
    /// Worker `n` is at index `n - 1`.
    links: Vec<DispatcherEnd<Assignment, Report>>,
    /// Each core's home context as of its last report.
    homes: Box<[ContextId]>,
    /// When each worker was signalled, if it has been in its present turn.
    signalled_at: Box<[Option<Nanos>]>,
    quantum: Nanos,
    /// What the scheduler has told this very core to do.
    own_assignment: Option<Assignment>,
    own_turn_is_over: bool,
    pacer: Pacer,
    may_sleep: bool,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(
        plan: &Plan,
        shared: &'a Shared,
        transport: Box<dyn Transport>,
        links: Vec<DispatcherEnd<Assignment, Report>>,
    ) -> Self {
        let config = &plan.scheduler;
        Self {
            shared,
            may_sleep: !plan.busy_poll,
            transport,
            scheduler: Scheduler::new(config),
            tasks: Tasks::new(config.max_tasks),
            parked: Parked::new(shared.contexts.waiters()),
            links,
            homes: (0..=config.workers).map(|core| tasks::first_home(config, core)).collect(),
            signalled_at: vec![None; config.workers + 1].into(),
            quantum: config.quantum.unwrap_or(Nanos::MAX),
            own_assignment: None,
            own_turn_is_over: false,
            pacer: Pacer::new(config.quantum),
        }
    }

    /// One round: take in everything that has happened, then act on it.
    fn dispatch(&mut self, mut now: Nanos) {
        for worker in 0..self.links.len() {
            while let Some(report) = self.links[worker].receive() {
                // Read again, so that no latency is timed to before its reply was in hand.
                now = self.shared.clock.now();
                self.handle_report(CoreId(worker + 1), report, now);
            }
        }
        self.parked.release_due(now, |task| self.scheduler.handle_woken(task, now));
        if !self.shared.draining.load(Ordering::Relaxed) {
            self.admit(now);
        }
        while let Some(action) = self.scheduler.poll_action(now) {
            self.carry_out(action, now);
        }
    }

    fn handle_report(&mut self, core: CoreId, report: Report, now: Nanos) {
        let stop = match report.end {
            TurnEnd::Finished(_) => Stop::Finished,
            TurnEnd::Preempted => Stop::Preempted,
            TurnEnd::Parked { on_lock: true, .. } => Stop::AwaitingLock,
            TurnEnd::Parked { .. } | TurnEnd::Blocking => Stop::Parked,
            TurnEnd::Stuck => Stop::Stuck,
        };
        let id = self.scheduler.handle_stop(core, stop, report.ran, report.at);
        self.homes[core.0] = report.home;
        let signalled_at = self.signalled_at[core.0].take();
        let task = &mut self.tasks[id];
        (task.assignment.context, task.assignment.started) = (report.context, true);
        match report.end {
            TurnEnd::Finished(answer) => {
                // SAFETY: the report has handed the task back to the dispatcher.
                let (_, response) = unsafe { self.shared.buffers.of(id) };
                let reply = Reply {
                    status: answer.status,
                    body: &response[..answer.len as usize],
                    service: self.scheduler.attained(id),
                    preemptions: task.preemptions,
                };
                self.shared.counters.count_reply(reply.status);
                self.transport.reply(task.token, &reply, now);
                self.tasks.release(id);
            }
            TurnEnd::Preempted => {
                task.preemptions = task.preemptions.saturating_add(1);
                self.shared.counters.preemptions.increment();
                if let Some(signalled_at) = signalled_at {
                    // A signal that came before the quantum was over counts from its end.
                    let lateness =
                        report.at.since(signalled_at).min(report.ran.since(self.quantum));
                    self.shared.counters.count_lateness(lateness);
                }
            }
            TurnEnd::Parked { until, .. } => self.parked.insert(report.context, id, Some(until)),
            TurnEnd::Blocking | TurnEnd::Stuck => self.parked.insert(report.context, id, None),
        }
    }

    /// Requests for which there is no room stay in the transport.
    fn admit(&mut self, now: Nanos) {
        for _ in 0..ADMISSION_BATCH {
            let Some(id) = self.tasks.next_free() else { return };
            let Some(incoming) = self.transport.receive(now) else { return };
            // SAFETY: a free task is the dispatcher's.
            let (request, _) = unsafe { self.shared.buffers.of(id) };
            let token = incoming.token;
            if let Some(request) = request.get_mut(..incoming.payload.len()) {
                request.copy_from_slice(incoming.payload);
                self.tasks.occupy(token, request.len() as u32);
                self.scheduler.handle_arrival(id, now);
            } else {
                self.shared.counters.count_reply(TOO_LARGE.status);
                self.transport.reply(token, &TOO_LARGE, now);
            }
        }
    }

    fn carry_out(&mut self, action: Action, now: Nanos) {
        match action {
            Action::Assign { core: CoreId::DISPATCHER, task } => {
                self.own_assignment = Some(self.tasks[task].assignment);
            }
            Action::Assign { core, task } => {
                self.links[core.0 - 1].send(self.tasks[task].assignment)
            }
            Action::Preempt { core: CoreId::DISPATCHER, .. } => self.own_turn_is_over = true,
            Action::Preempt { core, task } => {
                let assignment = self.tasks[task].assignment;
                let running =
                    if assignment.started { assignment.context } else { self.homes[core.0] };
                self.shared.contexts.probe(running).raise();
                self.signalled_at[core.0] = Some(now);
            }
        }
    }

    fn is_done(&self) -> bool {
        self.tasks.in_use() == 0
            && (self.transport.is_exhausted() || self.shared.draining.load(Ordering::Relaxed))
    }

    fn is_idle(&self) -> bool {
        self.tasks.in_use() == self.parked.len()
    }

    /// Puts the whole server to sleep until there is something to run.
    fn sleep(&mut self) {
        let Shared { phase, clock, .. } = self.shared;
        phase.fall_asleep();
        DOORBELL.sleep(|| {
            self.dispatch(clock.now());
            if self.is_idle() && !self.is_done() {
                self.parked.earliest().since(clock.now())
            } else {
                Nanos::ZERO
            }
        });
        phase.wake_up();
    }
}

impl Feed for Dispatcher<'_> {
    fn next(&mut self) -> Option<Assignment> {
        let mut now = self.shared.clock.now();
        let mut busy_at = now;
        loop {
            self.dispatch(now);
            if let Some(assignment) = self.own_assignment.take() {
                return Some(assignment);
            }
            if self.is_done() {
                self.shared.phase.stop();
                return None;
            }
            if !self.may_sleep || !self.is_idle() {
                busy_at = now;
            } else if now.since(busy_at) > IDLE_BEFORE_SLEEP {
                self.sleep();
            }
            self.shared.relax();
            now = self.shared.clock.now();
        }
    }

    fn begin_turn(&mut self, probe: &ProbeBlock, now: Nanos) {
        self.own_turn_is_over = false;
        probe.set_countdown(self.pacer.start(now));
        probe.pace();
    }

    fn should_yield(&mut self, probe: &ProbeBlock) -> bool {
        let now = self.shared.clock.now();
        self.pacer.observe(now);
        self.dispatch(now);
        probe.set_countdown(self.pacer.start(now));
        self.own_turn_is_over
    }

    fn report(&mut self, report: Report) {
        self.handle_report(CoreId::DISPATCHER, report, report.at);
    }
}
