//! The real machine behind a dispatcher's [`Group`](concord_dispatcher::Group): it carries events in and decisions out,
//! and makes none itself.

use std::sync::Arc;

use concord_base::Nanos;
use concord_base::reactor::Reactor;
use concord_context::arch::probe::ProbeBlock;
use concord_context::{ContextId, Contexts, Waiter, arch};
use concord_dispatcher::{
    Arrival, Assignment, CoreId, Cost, Lateness, Machine, Offer, Report, Stop, TaskId, Ticket,
    Usage, Wake,
};
use concord_net::Status;

use super::core_state::{CoreState, Order, TurnReport};
use super::intake::Intake;
use super::link::DispatcherEnd;
use super::loans::{Borrowed, Loans};
use super::shared::Shared;
use crate::body::Body;
use crate::handler::Answer;
use crate::plan::Plan;

/// About how fast the dispatcher copies a large reply and sends it, which is part of what its request costs.
const REPLY_BYTES_PER_NANOSECOND: u64 = 2;

/// What a task carries between its turns.
struct Task {
    /// The context that it is suspended in or, if it is new or finished, an idle one.
    context: ContextId,
    /// `None` until the task's number is first used.
    body: Option<Body>,
    /// It means nothing unless the task has finished.
    answer: Answer,
    owner: Owner,
}

/// Whose request a task is, and who serves it.
enum Owner {
    Own,
    Lent,
    Borrowed(Borrowed),
}

/// A request that another group serves.
pub(crate) struct Loan {
    body: Body,
    offer: Offer,
    /// The lender's task, which is told of the return.
    waiter: Waiter,
    /// What came of it.
    outcome: Option<(Answer, Usage)>,
}

/// Each method is always inlined into the round, which has no probes.
pub(super) struct RealMachine {
    pub(super) shared: Arc<Shared>,
    contexts: Arc<Contexts<CoreState>>,
    intake: Box<dyn Intake>,
    /// `None` if there is no other group.
    pub(super) loans: Option<Loans<Loan>>,
    pub(super) reactor: Reactor,
    /// Indexed by core.
    pub(super) links: Box<[DispatcherEnd<Order, TurnReport>]>,
    tasks: Box<[Task]>,
    records_times: bool,
    /// The round polls the reactor unless that was done within this time.
    pub(super) poll_interval: Nanos,
    /// Whether the round has found anything to do.
    pub(super) has_worked: bool,
    /// Whether it has made a system call.
    pub(super) has_used_kernel: bool,
    /// A core to wake once the baton is free.
    pub(super) to_wake: Option<CoreId>,
    /// How many contexts to ask for then.
    pub(super) contexts_wanted: Option<usize>,
    /// Whether a loan has been made or returned, of which the other groups must then be notified.
    pub(super) has_news_for_groups: bool,
}

impl RealMachine {
    pub(super) fn new(
        shared: Arc<Shared>,
        contexts: Arc<Contexts<CoreState>>,
        intake: Box<dyn Intake>,
        loans: Option<Loans<Loan>>,
        reactor: Reactor,
        links: Vec<DispatcherEnd<Order, TurnReport>>,
        plan: &Plan,
    ) -> Self {
        let first_context = if plan.scheduler.runs_threads { 0 } else { plan.cores() };
        let unused = |number| {
            let context = ContextId((first_context + number) as u16);
            Task { context, body: None, answer: Answer::EMPTY, owner: Owner::Own }
        };
        Self {
            shared,
            contexts,
            intake,
            loans,
            reactor,
            links: links.into(),
            tasks: (0..plan.scheduler.max_tasks).map(unused).collect(),
            records_times: plan.records_times,
            poll_interval: Nanos::ZERO,
            has_worked: false,
            has_used_kernel: false,
            to_wake: None,
            contexts_wanted: None,
            has_news_for_groups: false,
        }
    }

    /// See [`Intake::longest_sleep`].
    #[inline(always)]
    pub(super) fn longest_sleep(&mut self, now: Nanos, has_room: bool) -> Nanos {
        let has_offer = has_room && self.loans.as_ref().is_some_and(Loans::has_offer);
        if has_offer { Nanos::ZERO } else { self.intake.longest_sleep(now, has_room) }
    }

    /// Whether no task will ever come again.
    #[inline(always)]
    pub(super) fn is_exhausted(&self) -> bool {
        self.intake.is_exhausted() && self.loans.as_ref().is_none_or(Loans::close)
    }

    #[inline(always)]
    fn borrow(&mut self, task: TaskId) -> Option<Offer> {
        let loans = self.loans.as_mut()?;
        let borrowed = loans.borrow()?;
        // SAFETY: it has only just been borrowed.
        let (body, offer) =
            unsafe { loans.with_borrowed(&borrowed, |loan| (loan.body, loan.offer)) };
        let task = &mut self.tasks[task.index()];
        task.body = Some(body);
        task.owner = Owner::Borrowed(borrowed);
        Some(offer)
    }

    #[inline(always)]
    fn count(&self, status: Status, usage: Usage) {
        self.shared.counters.count_reply(usage.class, status);
        if self.records_times && status != Status::Overloaded {
            self.shared.counters.record_times(usage);
        }
    }

    /// Ends the loan of a task that has finished. Returns what came of it, if this group is to reply.
    #[cold]
    fn end_loan(&mut self, id: TaskId, usage: Usage) -> Option<(Answer, Usage)> {
        let (task, loans) = (&mut self.tasks[id.index()], self.loans.as_mut()?);
        let Owner::Borrowed(borrowed) = std::mem::replace(&mut task.owner, Owner::Own) else {
            // SAFETY: a group replies to a task that it has lent only after its return.
            return unsafe { loans.take_back(id.index()) }.outcome;
        };
        let give_back = |loan: &mut Loan| {
            loan.outcome = Some((task.answer, usage));
            loan.waiter
        };
        // SAFETY: the return is announced only afterwards, and the task has no other `Borrowed`.
        unsafe { loans.with_borrowed(&borrowed, give_back) }.mark_returned();
        self.has_news_for_groups = true;
        None
    }

    /// [`Contexts::with_probe`] for the task that runs on `core`. `is_new` is as in its [`Assignment`].
    #[inline(always)]
    pub(super) fn with_probe<R>(
        &self,
        core: CoreId,
        task: TaskId,
        is_new: bool,
        look: impl FnOnce(&ProbeBlock) -> R,
    ) -> Option<R> {
        self.contexts.with_probe(self.context_on(core, task, is_new), look)
    }

    /// The context of such a task.
    #[inline(always)]
    pub(super) fn context_on(&self, core: CoreId, task: TaskId, is_new: bool) -> ContextId {
        if is_new { self.shared.own_context(core) } else { self.context_of(task) }
    }

    /// The context of a task that has had a turn.
    #[inline(always)]
    pub(super) fn context_of(&self, task: TaskId) -> ContextId {
        self.tasks[task.index()].context
    }

    pub(super) fn task_count(&self) -> usize {
        self.tasks.len()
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
    fn note_request(&mut self, usage: Usage) {
        self.count(Status::Ok, usage);
    }

    #[cold]
    fn note_overdue(&mut self) {
        self.shared.counters.overdue.increment();
        self.shared.alarms.raised.notify_all();
    }

    #[inline(always)]
    fn take_wakes(&mut self, ready: usize, mut handle: impl FnMut(TaskId, Wake)) {
        let (waiters, ready) = (&self.shared.waiters, ready.min(self.contexts.used()));
        waiters.take_woken(ready, |task| handle(TaskId(task as u32), Wake::Woken));
        waiters.take_returned(ready, |task| handle(TaskId(task as u32), Wake::Returned));
    }

    fn grow(&mut self, wanted: usize, known: usize) -> usize {
        let cores = self.links.len();
        self.contexts_wanted = Some(cores + wanted);
        self.contexts.ready(cores + known) - cores
    }

    #[inline(always)]
    fn waiting_since(&self) -> Option<Nanos> {
        self.intake.waiting_since()
    }

    #[inline(always)]
    fn receive(&mut self, task: Option<TaskId>, now: Nanos) -> Arrival {
        let arrival = match task.and_then(|task| self.borrow(task)) {
            Some(offer) => Arrival::Borrowed(offer),
            None => {
                let place = task.map(|task| (task, &mut self.tasks[task.index()].body));
                // SAFETY: a group asks only for a free task.
                unsafe { self.intake.receive(place, now) }
            }
        };
        self.has_worked |= !matches!(arrival, Arrival::Nothing);
        arrival
    }

    #[inline(always)]
    fn set_aside(&mut self, ticket: Ticket) -> bool {
        // SAFETY: a group sets a request aside in place of starting it, and its task gets another body before it runs.
        unsafe { self.intake.set_aside(ticket) }
    }

    #[inline(always)]
    fn refuse(&mut self, ticket: Ticket, why: Lateness, now: Nanos) -> bool {
        self.has_worked = true;
        self.intake.refuse(ticket, why, now)
    }

    #[inline(always)]
    fn take_up(&mut self, ticket: Ticket, task: TaskId, now: Nanos) -> bool {
        self.has_worked = true;
        // SAFETY: a group asks only for a free task.
        unsafe { self.intake.take_up(ticket, task, &mut self.tasks[task.index()].body, now) }
    }

    #[inline(always)]
    fn lend(&mut self, id: TaskId, &offer: &Offer) -> bool {
        let task = &mut self.tasks[id.index()];
        let (Some(loans), Some(body)) = (&mut self.loans, task.body) else { return false };
        let loan = Loan { body, offer, waiter: self.shared.waiters.get(id.index()), outcome: None };
        // SAFETY: the task has only just been admitted.
        let is_taken = unsafe { loans.lend(id.index(), loan) };
        if is_taken {
            task.owner = Owner::Lent;
            self.has_news_for_groups = true;
        }
        is_taken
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
        self.with_probe(core, task, is_new, ProbeBlock::raise);
    }

    #[cold]
    fn wake(&mut self, core: CoreId) {
        if let Some(earlier) = self.to_wake.replace(core) {
            self.shared.beds.wake(earlier);
        }
    }

    #[inline(always)]
    fn now(&mut self) -> Nanos {
        self.shared.clock.now()
    }

    #[inline(always)]
    fn reply(&mut self, task: TaskId, usage: Usage, now: Nanos) -> Option<Cost> {
        let outcome = match &self.tasks[task.index()] {
            Task { owner: Owner::Own, answer, .. } => Some((*answer, usage)),
            _ => self.end_loan(task, usage),
        };
        let (answer, usage) = outcome?;
        // SAFETY: a group replies only after the report or the return of a finished task, which brought this answer.
        unsafe { self.intake.reply(task, answer, usage, now) };
        if answer.has_panicked {
            self.shared.counters.panicked.increment();
        }
        self.count(answer.status, usage);
        let sending = Nanos(u64::from(answer.len) / REPLY_BYTES_PER_NANOSECOND);
        (answer.status != Status::Overloaded)
            .then_some(Cost { measured: usage.service, reckoned: sending })
    }

    #[inline(always)]
    fn flush(&mut self, now: Nanos, more_soon: bool) {
        let activity = self.intake.flush(now, more_soon);
        self.has_worked |= activity.has_served;
        self.has_used_kernel = activity.has_used_kernel | self.reactor.take_has_polled();
    }
}
