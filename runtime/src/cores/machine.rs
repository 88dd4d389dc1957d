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
    /// Worker `n` is at index `n - 1`.
    links: Box<[DispatcherEnd<Order, TurnReport>]>,
    tasks: Box<[Task]>,
    /// The next round polls the reactor unless that was done within this time.
    pub(super) poll_interval: Nanos,
    /// When there was last anything to do.
    pub(super) busy_at: Nanos,
    /// Whether the last round made a system call.
    pub(super) has_used_kernel: bool,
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
            let context = ContextId((plan.cpus.len() + number) as u16);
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
            busy_at: Nanos::ZERO,
            has_used_kernel: false,
        }
    }

    #[inline(always)]
    pub(super) fn order_for(&self, Assignment { task, is_new, .. }: Assignment) -> Order {
        let Task { context, body, .. } = self.tasks[task.index()];
        Order { task, context, body: body.filter(|_| is_new) }
    }

    /// Keeps what the task carries, and returns the rest.
    #[inline(always)]
    pub(super) fn unpack(&mut self, task: TaskId, turn: TurnReport) -> Report {
        let task = &mut self.tasks[task.index()];
        task.context = turn.context;
        task.answer = turn.answer;
        turn.report
    }

    /// What the probes of the task that runs on `core` read. `is_new` is as in its [`Assignment`].
    #[inline(always)]
    pub(super) fn probe_of(&self, core: CoreId, task: TaskId, is_new: bool) -> &ProbeBlock {
        let own = || self.shared.own_context(core);
        self.contexts.probe(if is_new { own() } else { self.tasks[task.index()].context })
    }

    pub(super) fn has_report(&self) -> bool {
        self.links.iter().any(DispatcherEnd::has_report)
    }

    #[inline(always)]
    pub(super) fn prefetch_reports(&self) {
        self.links.iter().for_each(|link| arch::prefetch(link.next_report()));
    }
}

impl Machine for RealMachine {
    #[inline(always)]
    fn poll(&mut self, now: Nanos) {
        self.intake.poll(&mut self.reactor, now, self.poll_interval);
    }

    #[inline(always)]
    fn take_report(&mut self, worker: CoreId, task: TaskId) -> Option<Report> {
        let link = &mut self.links[worker.0 - 1];
        let turn = link.receive()?;
        arch::prefetch_to_write(link.next_order());
        if let (Stop::Finished, Some(body)) = (turn.report.stop, &self.tasks[task.index()].body) {
            body.prefetch_to_reply();
        }
        Some(self.unpack(task, turn))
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
        let cores = self.links.len() + 1;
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
        if has_shed {
            self.busy_at = now;
        }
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
        self.busy_at = now;
        arrival
    }

    /// The dispatcher's own core asks the group for its task.
    #[inline(always)]
    fn assign(&mut self, core: CoreId, assignment: Assignment) {
        if core != CoreId::DISPATCHER {
            let order = self.order_for(assignment);
            self.links[core.0 - 1].send(order, assignment.is_behind);
            self.shared.idling.wake(core);
        }
    }

    #[inline(always)]
    fn recall(&mut self, worker: CoreId) -> bool {
        self.links[worker.0 - 1].recall()
    }

    /// The dispatcher's own core asks the group whether its turn is over.
    #[inline(always)]
    fn preempt(&mut self, core: CoreId, task: TaskId, is_new: bool) {
        if core != CoreId::DISPATCHER {
            self.probe_of(core, task, is_new).raise();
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
        if activity.has_served {
            self.busy_at = now;
        }
        self.has_used_kernel =
            activity.has_used_kernel | self.reactor.take_has_polled() | self.shared.idling.naps();
    }
}
