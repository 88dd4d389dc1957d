//! One core's loop, and its side of each turn.
//!
//! A core has a context of its own, and starts new tasks there. So tasks that finish within their turn need no switch
//! at all. Each task brings an idle context along too. If a new task is suspended, it keeps the one that it ran in, and
//! the core takes the other. When a resumed task finishes, the core stays where it is, and the task gets the core's.
//! Every task and every core thus has exactly one context at all times, and there is no pool to lock or to run dry.

use std::sync::Arc;

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_context::arch::ThreadPointer;
use concord_context::arch::probe::ProbeBlock;
use concord_context::{
    ContextId, Contexts, Core, CoreGuard, Exit, NextStep, ParkedFor, Suspension, Waiter,
};
use concord_dispatcher::{Awaited, CoreId, Report, Stop, TaskId};

use super::shared::Shared;
use crate::body::Body;
use crate::handler::Answer;
use crate::plan::Plan;
use crate::stress::Stress;

/// A lock defers a preemption for this many quanta, up to the time below. That covers nearly every critical section
/// that others contend for, and keeps one that lasts for a whole query from holding the core.
const LOCK_QUANTA: u64 = 2;
const LONGEST_LOCK_DEFERRAL: Nanos = Nanos::from_micros(100);
/// Under `--stress` a core is asked at every probe, however little time has passed.
const STRESS_LOCK_DEFERRALS: u32 = 500;

/// The probes between two readings of the clock while a signal cannot yet be obeyed, and roughly how long that takes.
pub(super) const RECHECK_PROBES: i32 = 40;
const RECHECK_TIME: Nanos = Nanos(200);

/// An order to run a task for one turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Order {
    pub(super) task: TaskId,
    /// The context that the task is suspended in or, if it is new, an idle one.
    pub(super) context: ContextId,
    /// `None` unless the task is new.
    pub(super) body: Option<Body>,
    pub(super) home_after: HomeAfter,
}

/// [`Assignment::home_after`](concord_dispatcher::Assignment::home_after) in one byte, which counts 1,024 ns.
#[derive(Clone, Copy, Debug)]
pub(super) struct HomeAfter(u8);

impl From<Option<Nanos>> for HomeAfter {
    #[inline]
    fn from(span: Option<Nanos>) -> Self {
        Self(span.map_or(u8::MAX, |span| (span.0 >> 10) as u8))
    }
}

impl HomeAfter {
    fn has_passed(self, ran: Nanos) -> bool {
        self.0 != u8::MAX && ran.0 >> 10 > self.0.into()
    }
}

/// How an order went.
#[derive(Clone, Copy, Debug)]
pub(super) struct TurnReport {
    pub(super) report: Report,
    /// The context that the task is suspended in or, if it has finished, an idle one.
    pub(super) context: ContextId,
    /// It means nothing unless the task has finished.
    pub(super) answer: Answer,
}

// Each shares one cache line with its sequence number in a link.
const _: () = assert!(size_of::<Order>() <= 56 && size_of::<TurnReport>() <= 56);

/// Where a core's orders come from. It is a trait so that this module need not know how they are made, which involves
/// the contexts that it defines.
///
/// As with [`Core`], no method may allocate or lock. Link-time optimisation would put probes into them, which are
/// harmless but slow, so the busy ones are in the section that gets none.
pub(super) trait TaskSource: Send {
    /// The calling thread, whose storage is at `thread`, serves the core from now on.
    fn adopt(&mut self, thread: ThreadPointer);

    /// Waits for an order. `None` means that the server has stopped.
    fn first_order(&mut self) -> Option<Order>;

    /// A turn starts `now`, in the context that owns `probe`.
    fn begin_turn(&mut self, probe: &ProbeBlock, now: Nanos);

    /// A probe has taken the slow path. Sets when the next one will.
    fn on_probe(&mut self, probe: &ProbeBlock) -> ProbeResult;

    /// The turn is over. Waits for the next order in the same way, and puts it in `next`, which saves a slow copy.
    fn report(&mut self, report: TurnReport, next: &mut Option<Order>);
}

/// What a core learns at a probe.
#[derive(Clone, Copy, Default)]
pub(super) struct ProbeResult {
    pub(super) now: Nanos,
    /// Whether the dispatcher has asked for the turn to end.
    pub(super) is_signalled: bool,
    /// Whether others have lately wanted the core's CPU.
    pub(super) is_contended: bool,
    /// What the core has just spent on a round, which is not the task's time.
    pub(super) round_time: Nanos,
}

/// All of a core's state. It lives in a [`HandoffSlot`](concord_context::HandoffSlot).
pub(crate) struct CoreState {
    id: CoreId,
    shared: Arc<Shared>,
    source: Box<dyn TaskSource>,
    /// `None` before the first and after the last.
    order: Option<Order>,
    /// When the turn began, moved forward by any time that was not the task's.
    turn_began: Nanos,
    quantum: Nanos,
    stress: Option<Stress>,
}

impl CoreState {
    pub(super) fn new(
        id: CoreId,
        plan: &Plan,
        shared: Arc<Shared>,
        source: Box<dyn TaskSource>,
    ) -> Self {
        Self {
            id,
            shared,
            source,
            order: None,
            turn_began: Nanos::ZERO,
            quantum: plan.scheduler.quantum.unwrap_or(Nanos::MAX),
            stress: plan.stress.map(|stress| stress.for_core(id.0)),
        }
    }

    /// Serves the core on this thread until the server stops, or the watchdog takes it away.
    #[unsafe(link_section = no_probes_section!())]
    #[inline(never)]
    pub(super) fn serve(mut core: CoreGuard<'_, Self>, contexts: &Contexts<Self>) {
        core.source.adopt(ThreadPointer::current());
        if let Some(stuck) = core.running_context() {
            // It still runs on the core's former thread, and should come back at its next probe.
            contexts.with_probe(stuck, ProbeBlock::raise);
            core.suspend_task(|_, _| Stop::Stuck);
        } else {
            core.order = core.source.first_order();
        }
        while let Some(running) = core.running_context() {
            // SAFETY: the context is this core's own, or it came with the order. The dispatcher sends an order only
            // after the task's report or its return, both of which are sent after the context has been left.
            core = match unsafe { contexts.enter(running, core) } {
                Exit::Idle(core) => core,
                Exit::Suspended(mut core, why) => {
                    if let Suspension::Home | Suspension::SentHome = why {
                        // SAFETY: it has just left for that.
                        unsafe { contexts.send_home(running) };
                    }
                    core.handle_suspension(why);
                    core
                }
                Exit::Returned => return,
            };
        }
    }

    /// The context that the present order's task runs in.
    #[inline]
    fn running_context(&self) -> Option<ContextId> {
        let order = self.order.as_ref()?;
        Some(if order.body.is_some() { self.shared.own_context(self.id) } else { order.context })
    }

    #[inline(always)]
    fn handle_suspension(&mut self, why: Suspension) {
        self.suspend_task(|shared, now| match why {
            Suspension::Preempted { expected } => Stop::Preempted { expected },
            Suspension::Parked { timeout, awaits } => {
                Stop::Parked { until: now + timeout, awaits: in_terms_of_tasks(shared, awaits) }
            }
            Suspension::Home => Stop::WentHome,
            Suspension::SentHome => Stop::SentHome,
        });
    }

    /// Reports a task that keeps the context it ran in. `stop` is given the time.
    #[inline(always)]
    fn suspend_task(&mut self, stop: impl FnOnce(&Shared, Nanos) -> Stop) {
        let now = self.shared.clock.now();
        let Order { context, body, .. } = *self.current_order();
        // A new task has been running in the core's own context.
        let context = if body.is_some() { self.swap_contexts() } else { context };
        self.report(stop(&self.shared, now), context, Answer::EMPTY, now);
    }

    #[inline(always)]
    fn current_order(&self) -> &Order {
        self.order.as_ref().expect("a turn has an order")
    }

    /// Takes the order's context as the core's own, and returns the one that was.
    #[inline(always)]
    fn swap_contexts(&self) -> ContextId {
        let own = self.shared.own_context(self.id);
        self.shared.set_own_context(self.id, self.current_order().context);
        own
    }

    /// Returns with the next order.
    #[inline(always)]
    fn report(&mut self, stop: Stop, context: ContextId, answer: Answer, at: Nanos) {
        let report = Report { stop, ran: at.since(self.turn_began), stalled: Nanos::ZERO, at };
        self.source.report(TurnReport { report, context, answer }, &mut self.order);
    }
}

/// A holder in another group is not this one's to hurry.
fn in_terms_of_tasks(shared: &Shared, awaits: ParkedFor) -> Awaited {
    let holder = match awaits {
        ParkedFor::Descriptor => return Awaited::Descriptor,
        ParkedFor::Condition => return Awaited::Condition,
        ParkedFor::Time => return Awaited::Time,
        ParkedFor::Lock(holder) => holder,
    };
    let task = holder.and_then(|holder| shared.waiters.number_of(holder));
    task.map_or(Awaited::Lock, |task| Awaited::LockOf(TaskId(task as u32)))
}

impl Core for CoreState {
    type Body = Body;
    type Outcome = Answer;

    #[inline(always)]
    fn new_body(&mut self) -> Option<(Body, Waiter)> {
        let order = self.order.as_ref()?;
        let body = order.body?;
        body.prefetch_to_run();
        Some((body, self.shared.waiters.get(order.task.index())))
    }

    #[inline(always)]
    fn begin_turn(&mut self, probe: &ProbeBlock) {
        self.turn_began = self.shared.clock.now();
        self.source.begin_turn(probe, self.turn_began);
        if let Some(stress) = &mut self.stress {
            stress.choose_next_probe(probe);
        }
    }

    /// A signal may have been meant for the previous task, or sent before this one got going. Either way the task keeps
    /// its whole quantum.
    #[inline(always)]
    fn on_probe(&mut self, probe: &ProbeBlock, may_move: bool) -> NextStep {
        let ProbeResult { now, is_signalled, is_contended, round_time } =
            self.source.on_probe(probe);
        self.turn_began += round_time;
        let ran = now.since(self.turn_began);
        if let Some(stress) = &mut self.stress {
            stress.choose_next_probe(probe);
            NextStep::Yield
        } else if is_contended && may_move && self.current_order().home_after.has_passed(ran) {
            NextStep::GoHome
        } else if is_signalled && ran >= self.quantum {
            NextStep::Yield
        } else {
            NextStep::GoOn
        }
    }

    fn lock_deferrals(&self) -> u32 {
        if self.stress.is_some() {
            return STRESS_LOCK_DEFERRALS;
        }
        let limit = (self.quantum * LOCK_QUANTA).min(LONGEST_LOCK_DEFERRAL);
        limit.0.div_ceil(RECHECK_TIME.0) as u32
    }

    #[inline(always)]
    fn finish(&mut self, probe: &ProbeBlock, answer: Answer) {
        let now = self.shared.clock.now();
        probe.clear();
        let Order { context, body, .. } = *self.current_order();
        // The core stays in the context that a resumed task came with.
        let context = if body.is_some() { context } else { self.swap_contexts() };
        self.report(Stop::Finished, context, answer, now);
    }
}
