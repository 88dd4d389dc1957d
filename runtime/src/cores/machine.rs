//! The real machine behind a dispatcher's [`Group`](concord_dispatcher::Group): it carries events in and decisions out,
//! and makes none itself.

use std::sync::Arc;

use concord_base::Nanos;
use concord_base::reactor::Reactor;
use concord_context::arch::probe::ProbeBlock;
use concord_context::{ContextId, Contexts, arch};
use concord_dispatcher::{Arrival, Assignment, CoreId, Machine, Report, Stop, TaskId, Usage, Wake};
use concord_net::Status;

use super::core_state::{CoreState, Order, TurnReport};
use super::intake::Intake;
use super::link::DispatcherEnd;
use super::shared::Shared;
use crate::body::Body;
use crate::handler::Answer;
use crate::plan::Plan;

/// What a task carries between its turns.
struct Task {
    /// The context that it is suspended in or, if it is new or finished, an idle one.
    context: ContextId,
    /// `None` until the task's number is first used.
    body: Option<Body>,
    /// It means nothing unless the task has finished.
    answer: Answer,
}

/// Each method is always inlined into the round, which has no probes.
pub(super) struct RealMachine {
    pub(super) shared: Arc<Shared>,
    contexts: Arc<Contexts<CoreState>>,
    pub(super) intake: Box<dyn Intake>,
    pub(super) reactor: Reactor,
    /// Indexed by core.
    pub(super) links: Box<[DispatcherEnd<Order, TurnReport>]>,
    tasks: Box<[Task]>,
    /// The round polls the reactor unless that was done within this time.
    pub(super) poll_interval: Nanos,
    /// Whether the round has found anything to do.
    pub(super) has_worked: bool,
    /// Whether it has made a system call.
    pub(super) has_used_kernel: bool,
    /// A core to wake once the baton is free.
    pub(super) to_wake: Option<CoreId>,
}

impl RealMachine {
    pub(super) fn new(
        shared: Arc<Shared>,
        contexts: Arc<Contexts<CoreState>>,
        intake: Box<dyn Intake>,
        reactor: Reactor,
        links: Vec<DispatcherEnd<Order, TurnReport>>,
        plan: &Plan,
    ) -> Self {
        let unused = |number| {
            let context = ContextId((plan.cores() + number) as u16);
            Task { context, body: None, answer: Answer::EMPTY }
        };
        Self {
            shared,
            contexts,
            intake,
            reactor,
            links: links.into(),
            tasks: (0..plan.scheduler.max_tasks).map(unused).collect(),
            poll_interval: Nanos::ZERO,
            has_worked: false,
            has_used_kernel: false,
            to_wake: None,
        }
    }

    /// What the probes of the task that runs on `core` read. `is_new` is as in its [`Assignment`].
    #[inline(always)]
    pub(super) fn probe_of(&self, core: CoreId, task: TaskId, is_new: bool) -> &ProbeBlock {
        let own = || self.shared.own_context(core);
        self.contexts.probe(if is_new { own() } else { self.tasks[task.index()].context })
    }
}

impl Machine for RealMachine {
    #[inline(always)]
    fn poll(&mut self, now: Nanos) {
        self.intake.poll(&mut self.reactor, now, self.poll_interval);
    }

    #[inline(always)]
    fn take_report(&mut self, core: CoreId, task: TaskId) -> Option<Report> {
        let (link, task) = (&mut self.links[core.0], &mut self.tasks[task.index()]);
        let TurnReport { report, context, answer } = link.receive()?;
        arch::prefetch_to_write(link.next_order());
        if let (Stop::Finished, Some(body)) = (report.stop, &task.body) {
            body.prefetch_to_reply();
        }
        task.context = context;
        task.answer = answer;
        self.has_worked = true;
        Some(report)
    }

    #[inline(always)]
    fn note_preemption(&mut self, lateness: Option<Nanos>) {
        self.shared.counters.preemptions.increment();
        if let Some(lateness) = lateness {
            self.shared.counters.lateness.record(lateness);
        }
    }

    #[inline(always)]
    fn take_wakes(&mut self, ready: usize, mut handle: impl FnMut(TaskId, Wake)) {
        let waiters = &self.shared.waiters;
        waiters.take_woken(ready, |task| handle(TaskId(task as u32), Wake::Woken));
        waiters.take_returned(ready, |task| handle(TaskId(task as u32), Wake::Returned));
    }

    fn grow(&mut self, wanted: usize, known: usize) -> usize {
        let cores = self.links.len();
        self.contexts.want(cores + wanted);
        self.contexts.ready(cores + known) - cores
    }

    #[inline(always)]
    fn waiting_since(&self) -> Option<Nanos> {
        self.intake.waiting_since()
    }

    #[inline(always)]
    fn shed(&mut self, now: Nanos, cutoff: Nanos) -> bool {
        let has_shed = self.intake.shed(now, cutoff);
        self.has_worked |= has_shed;
        has_shed
    }

    #[inline(always)]
    fn receive(&mut self, task: TaskId, now: Nanos) -> Arrival {
        // SAFETY: a group asks only for a free task.
        let arrival = unsafe { self.intake.receive(task, now, &mut self.tasks[task.index()].body) };
        match arrival {
            Arrival::Nothing => return arrival,
            Arrival::Refused => self.shared.counters.count_reply(Status::Rejected),
            Arrival::Admitted => {}
        }
        self.has_worked = true;
        arrival
    }

    #[inline(always)]
    fn assign(&mut self, core: CoreId, Assignment { task, is_new, home_after }: Assignment) {
        let Task { context, body, .. } = self.tasks[task.index()];
        self.links[core.0].send(Order {
            task,
            context,
            body: body.filter(|_| is_new),
            home_after: home_after.into(),
        });
        self.has_worked = true;
    }

    #[inline(always)]
    fn recall(&mut self, core: CoreId) -> bool {
        let is_recalled = self.links[core.0].recall();
        if self.links[core.0].is_empty() {
            self.shared.set_dismissed(core, true);
        }
        is_recalled
    }

    #[inline(always)]
    fn preempt(&mut self, core: CoreId, task: TaskId, is_new: bool) {
        self.probe_of(core, task, is_new).raise();
    }

    #[cold]
    fn wake(&mut self, core: CoreId) {
        if let Some(earlier) = self.to_wake.replace(core) {
            self.shared.sleepers.wake(earlier);
        }
    }

    #[inline(always)]
    fn now(&mut self) -> Nanos {
        self.shared.clock.now()
    }

    #[inline(always)]
    fn reply(&mut self, task: TaskId, usage: Usage, now: Nanos) {
        let answer = self.tasks[task.index()].answer;
        // SAFETY: a group replies only after the report that the task has finished, which brought this answer.
        unsafe { self.intake.reply(task, answer, usage, now) };
        if answer.has_panicked {
            self.shared.counters.panicked.increment();
        }
        self.shared.counters.count_reply(answer.status);
    }

    #[inline(always)]
    fn flush(&mut self, now: Nanos, more_soon: bool) {
        let activity = self.intake.flush(now, more_soon);
        self.has_worked |= activity.has_served;
        self.has_used_kernel = activity.has_used_kernel | self.reactor.take_has_polled();
    }
}
