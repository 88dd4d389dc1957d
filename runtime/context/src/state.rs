//! A context's state, and every change to it.
//!
//! | From | To | When |
//! |---|---|---|
//! | `Suspended` | `Runtime` | A core enters the context, and hands it the core's guard |
//! | `Suspended` | `Blocking` | A thread for blocking calls enters it |
//! | `Runtime` | `Application` | It releases the guard, to start or resume a body |
//! | `Runtime` | `Suspended` | It leaves with the guard, because its turn is over or the core has no new task for it |
//! | `Application` | `Runtime` | It acquires the guard, at a probe, a wait or the body's end |
//! | `Application` | `Evicted` | The same, but the watchdog has taken the guard |
//! | `Blocking`, `Evicted` | `Suspended` | It leaves without a guard, and waits for a turn on any core |
//!
//! Who may touch what:
//!
//! - Only code inside the context touches its [`StateMachine`], and only with probes disarmed. So neither a probe nor
//!   a signal handler can interrupt a change.
//! - The guard exists exactly in `Runtime`, as a local variable of the functions here. Application code that the
//!   runtime calls meanwhile, such as a framing, finds the probes disarmed and so cannot reach it.
//! - Probes are armed only in `Application`, `Blocking` and `Evicted`. Armed code, the runtime's own included, may
//!   continue on another kernel thread at any point.

use std::cell::Cell;

use concord_abi::no_probes_section;
use corosensei::Yielder;

use crate::arch::FloatState;
use crate::arch::probe::{self, ProbeBlock};
use crate::current::{Current, Identity, Suspension, Transitions};
use crate::errno;
use crate::handoff::{ContextId, CoreGuard, Lease, Progress};
use crate::waiters::Waiter;

/// A core's state, as a context sees it.
///
/// These methods run on the context's stack, while other contexts are suspended inside the allocator or hold locks. So
/// they must neither allocate nor lock.
pub trait Core: Send + 'static {
    /// What a context runs: a request or a closure.
    type Body;
    /// What came of running one.
    type Outcome;

    /// If the core's next turn is a task's first, that task's body and its place in the wait table.
    fn new_body(&mut self) -> Option<(Self::Body, Waiter)>;

    /// Application code is about to start or resume, in the context that owns `probe`.
    fn begin_turn(&mut self, probe: &ProbeBlock);

    /// A probe has taken the slow path. Sets when the next one will, and says whether the turn should end.
    fn should_yield(&mut self, probe: &ProbeBlock) -> bool;

    /// The body has ended. Returns once the core has its next turn, or the server has stopped.
    fn finish(&mut self, probe: &ProbeBlock, outcome: Self::Outcome);
}

/// Who enters a context.
pub(crate) enum Entry<C: 'static> {
    Core(CoreGuard<'static, C>),
    BlockingThread,
    /// To end the context for good.
    HomeThread,
}

/// How a context leaves.
pub enum Exit<'a, C> {
    /// It has finished its bodies, and the core's next turn is for another context.
    Idle(CoreGuard<'a, C>),
    /// Its turn is over.
    Suspended(CoreGuard<'a, C>, Suspension),
    /// It has been running without a core, and wants one again. Any guard that it was entered with is the watchdog's.
    Returned(Waiter),
}

enum State<C: 'static> {
    /// No thread is inside.
    Suspended,
    /// The runtime's code runs, and owns the core's state.
    Runtime,
    /// The application's code runs, on a core unless the watchdog has acquired the lease meanwhile.
    Application(Lease<'static, C>),
    /// The application's code runs on a thread for blocking calls.
    Blocking,
    /// The application's code runs on a thread whose core the watchdog has given to another.
    Evicted,
}

// These are written out because deriving them would demand the same of `C`.
impl<C> Clone for State<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for State<C> {}

impl<C> State<C> {
    /// The table at the top of this file.
    fn may_become(self, next: Self) -> bool {
        matches!(
            (self, next),
            (Self::Suspended, Self::Runtime | Self::Blocking)
                | (Self::Runtime, Self::Application(_) | Self::Suspended)
                | (Self::Application(_), Self::Runtime | Self::Evicted)
                | (Self::Blocking | Self::Evicted, Self::Suspended)
        )
    }
}

struct StateMachine<'a, C: 'static> {
    id: ContextId,
    state: Cell<State<C>>,
    yielder: &'a Yielder<Entry<C>, Exit<'static, C>>,
}

/// The whole life of a context's coroutine. `run_body` must not unwind.
///
/// Bodies that finish within their turn run one after another here, without any switch.
#[unsafe(link_section = no_probes_section!())]
#[inline(never)]
pub(crate) fn run<C: Core>(
    yielder: &Yielder<Entry<C>, Exit<'static, C>>,
    mut entry: Entry<C>,
    id: ContextId,
    identity: Identity<'_>,
    mut run_body: impl FnMut(C::Body) -> C::Outcome,
) {
    let machine = StateMachine { id, state: Cell::new(State::Suspended), yielder };
    let current = &Current::new(identity, &machine);
    let _registration = current.register();
    while let Entry::Core(mut core) = entry {
        machine.set(State::Runtime);
        while let Some((body, waiter)) = core.new_body() {
            current.begin_body(waiter);
            machine.begin_turn(current, &mut core);
            machine.release(core);
            probe::arm();
            let outcome = run_body(body);
            probe::disarm();
            core = machine.acquire(current);
            core.finish(current.probe(), outcome);
        }
        entry = machine.leave(Exit::Idle(core));
    }
    debug_assert!(matches!(entry, Entry::HomeThread), "an idle context has no call to make");
}

impl<C: Core> StateMachine<'_, C> {
    #[inline(always)]
    fn set(&self, next: State<C>) {
        debug_assert!(!probe::is_armed(), "a probe could interrupt this change");
        debug_assert!(self.state.get().may_become(next), "the transition is not in the table");
        self.state.set(next);
    }

    #[inline(always)]
    fn release(&self, core: CoreGuard<'static, C>) {
        self.set(State::Application(core.release(self.id, Progress::Made)));
    }

    /// `None` if the context runs without a core.
    #[inline(always)]
    fn try_acquire(&self) -> Option<CoreGuard<'static, C>> {
        let State::Application(lease) = self.state.get() else { return None };
        let core = lease.try_acquire();
        self.set(if core.is_some() { State::Runtime } else { State::Evicted });
        core
    }

    /// Waits for a turn if the context runs without a core.
    #[inline(always)]
    fn acquire(&self, current: &Current<'_>) -> CoreGuard<'static, C> {
        self.try_acquire().unwrap_or_else(|| self.rejoin(current))
    }

    #[cold]
    fn rejoin(&self, current: &Current<'_>) -> CoreGuard<'static, C> {
        current.probe().clear();
        self.await_turn(current, Exit::Returned(current.waiter()))
    }

    /// Leaves, and returns when the task's next turn has begun, on any core.
    #[inline(always)]
    fn await_turn(&self, current: &Current<'_>, exit: Exit<'static, C>) -> CoreGuard<'static, C> {
        let Entry::Core(mut core) = self.leave(exit) else {
            unreachable!("only a core gives turns")
        };
        self.set(State::Runtime);
        self.begin_turn(current, &mut core);
        core
    }

    #[inline(always)]
    fn begin_turn(&self, current: &Current<'_>, core: &mut C) {
        current.holds().forget_deferral();
        core.begin_turn(current.probe());
    }

    /// Leaves with the guard, and goes on when a thread for blocking calls has entered.
    fn move_to_blocking_thread(&self, core: CoreGuard<'static, C>) {
        let entry = self.leave(Exit::Suspended(core, Suspension::Blocking));
        assert!(matches!(entry, Entry::BlockingThread), "a blocking call must not get a core");
        self.set(State::Blocking);
    }

    /// Returns when the context is next entered. The floating-point state belongs to the kernel thread, so it is
    /// carried over by hand.
    #[inline(always)]
    fn leave(&self, exit: Exit<'static, C>) -> Entry<C> {
        self.set(State::Suspended);
        let float = FloatState::save();
        let entry = self.yielder.suspend(exit);
        float.restore();
        entry
    }

    #[inline(always)]
    fn consider_yielding(&self, current: &Current<'_>, mut core: CoreGuard<'static, C>) {
        if !core.should_yield(current.probe()) {
            current.holds().forget_deferral();
        } else if current.holds().defer_preemption() {
            // A request that defers for too long counts as stuck.
            return self.set(State::Application(core.release(self.id, Progress::None)));
        } else {
            core = self.await_turn(current, Exit::Suspended(core, current.preempted()));
        }
        self.release(core);
    }
}

impl<C: Core> Transitions for StateMachine<'_, C> {
    #[unsafe(link_section = no_probes_section!())]
    fn on_probe(&self, current: &Current<'_>) {
        // The dispatcher may make system calls with this thread's storage.
        let errno = errno::get();
        if let Some(core) = self.try_acquire() {
            self.consider_yielding(current, core);
        } else if self.is_blocking() {
            current.probe().clear();
        } else if current.holds().has_no_preempt() {
            current.defer_until_release();
        } else {
            self.release(self.rejoin(current));
        }
        errno::set(errno);
    }

    /// A blocking call that waits gives up its thread meanwhile, and gets another afterwards.
    #[unsafe(link_section = no_probes_section!())]
    fn end_turn(&self, current: &Current<'_>, why: Suspension) {
        let was_blocking = self.is_blocking();
        let core = self.await_turn(current, Exit::Suspended(self.acquire(current), why));
        if was_blocking { self.move_to_blocking_thread(core) } else { self.release(core) }
    }

    fn begin_blocking(&self, current: &Current<'_>) {
        self.move_to_blocking_thread(self.acquire(current));
    }

    fn end_blocking(&self, current: &Current<'_>) {
        self.release(self.acquire(current));
    }

    #[inline]
    fn is_blocking(&self) -> bool {
        matches!(self.state.get(), State::Blocking)
    }
}
