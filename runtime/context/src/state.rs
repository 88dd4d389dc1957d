//! A context's state, and every change to it.
//!
//! | From | To | When |
//! |---|---|---|
//! | `Suspended` | `Runtime` | A core enters the context, and hands it the core's guard |
//! | `Suspended` | `Home` | Its home thread enters it |
//! | `Runtime` | `Application` | It releases the guard, to start or resume a body |
//! | `Runtime` | `Suspended` | It leaves with the guard, because its turn is over, it goes home, or the core has no new task for it |
//! | `Application` | `Runtime` | It acquires the guard, at a probe, a wait or the body's end |
//! | `Application` | `Evicted` | The same, but the watchdog has taken the guard |
//! | `Home`, `Evicted` | `Suspended` | It leaves without a guard, and waits for a turn on any core |
//!
//! Who may touch what:
//!
//! - Only code inside the context touches its [`StateMachine`], and only with probes disarmed. So neither a probe nor
//!   a signal handler can interrupt a change.
//! - The guard exists exactly in `Runtime`, as a local variable of the functions here. Application code that the
//!   runtime calls meanwhile, such as a framing, finds the probes disarmed and so cannot reach it.
//! - Probes are armed only in `Application`, `Home` and `Evicted`. Armed code, the runtime's own included, may
//!   continue on another kernel thread at any point.

use std::cell::Cell;

use concord_abi::no_probes_section;
use concord_base::Nanos;
use corosensei::Yielder;

use crate::arch::foreign::{self, ThreadExit};
use crate::arch::probe::{self, ProbeBlock};
use crate::arch::signal::{self, SignalSet};
use crate::arch::{FloatState, syscall};
use crate::current::{Current, Identity, Transitions};
use crate::errno;
use crate::handoff::{ContextId, CoreGuard, Lease, Progress};
use crate::holds::Hold;
use crate::suspension::Suspension;
use crate::thread_exit::CleanupList;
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

    /// A probe has taken the slow path. Sets when the next one will, and says what the body should do. It goes home only
    /// if it `may_move` to another thread.
    fn on_probe(&mut self, probe: &ProbeBlock, may_move: bool) -> NextStep;

    /// How many times in a row a lock may put off a yield.
    fn lock_deferrals(&self) -> u32;

    /// The body has ended. Returns once the core has its next turn, or the server has stopped.
    fn finish(&mut self, probe: &ProbeBlock, outcome: Self::Outcome);
}

/// What a body should do at a probe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextStep {
    /// Its turn goes on.
    GoOn,
    /// Its turn should end.
    Yield,
    /// It should go on at home, until it ends or has to wait.
    GoHome,
}

/// Who enters a context.
pub(crate) enum Entry<C: 'static> {
    Core(CoreGuard<'static, C>),
    /// Its home thread, to run its body.
    Home,
    /// Its home thread, to end it for good.
    End,
}

/// How a context leaves.
pub enum Exit<'a, C> {
    /// It has finished its bodies, and the core's next turn is for another context.
    Idle(CoreGuard<'a, C>),
    /// Its turn is over.
    Suspended(CoreGuard<'a, C>, Suspension),
    /// It has been running without a core, and wants one again. Any guard that it was entered with is the watchdog's.
    Returned,
}

enum State<C: 'static> {
    /// No thread is inside.
    Suspended,
    /// The runtime's code runs, and owns the core's state.
    Runtime,
    /// The application's code runs, on a core unless the watchdog has acquired the lease meanwhile.
    Application(Lease<'static, C>),
    /// The application's code runs on the home thread.
    Home,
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
            (Self::Suspended, Self::Runtime | Self::Home)
                | (Self::Runtime, Self::Application(_) | Self::Suspended)
                | (Self::Application(_), Self::Runtime | Self::Evicted)
                | (Self::Home | Self::Evicted, Self::Suspended)
        )
    }
}

struct StateMachine<'a, C: 'static> {
    id: ContextId,
    state: Cell<State<C>>,
    yielder: &'a Yielder<Entry<C>, Exit<'static, C>>,
}

/// The whole life of a context's coroutine, which starts at home. `run_body` must not unwind.
///
/// Bodies that finish within their turn run one after another here, without any switch.
#[unsafe(link_section = no_probes_section!())]
#[inline(never)]
pub(crate) fn run<C: Core>(
    yielder: &Yielder<Entry<C>, Exit<'static, C>>,
    id: ContextId,
    identity: Identity<'_>,
    mut run_body: impl FnMut(C::Body) -> C::Outcome,
) {
    let machine = StateMachine { id, state: Cell::new(State::Home), yielder };
    let cleanup_list = CleanupList::save();
    let current = &Current::new(identity, &machine, Some(&cleanup_list));
    let _registration = current.register();
    let mut entry = machine.leave(current, Exit::Returned);
    while let Entry::Core(mut core) = entry {
        machine.enter_core(current);
        while let Some((body, waiter)) = core.new_body() {
            let needs_attention = current.begin_body(waiter);
            machine.begin_turn(current, &mut core);
            if needs_attention {
                machine.begin_after_interruption(current, core)
            } else {
                machine.release(core)
            }
            probe::arm();
            let outcome = run_body(body);
            probe::disarm();
            core = machine.acquire(current);
            identity.mailbox.end_body();
            core.finish(current.probe(), outcome);
        }
        entry = machine.leave(current, Exit::Idle(core));
    }
    debug_assert!(matches!(entry, Entry::End), "an idle context does not go home");
}

/// How an adopted thread's body has ended.
#[derive(Default)]
pub(crate) struct Ending {
    pub(crate) thread_exit: Option<ThreadExit>,
    /// Whether it has done so in the child of a `fork`, which has none of the cores.
    pub(crate) has_forked: bool,
}

/// The whole life of an adopted thread's coroutine. It starts and ends at home, with every signal blocked.
#[inline(always)]
pub(crate) fn run_thread<C: Core>(
    yielder: &Yielder<Entry<C>, Exit<'static, C>>,
    id: ContextId,
    identity: Identity<'_>,
    waiter: Waiter,
    body: &mut dyn FnMut(),
) -> Ending {
    let machine = StateMachine { id, state: Cell::new(State::Home), yielder };
    let current = &Current::new(identity, &machine, None);
    let _registration = current.register();
    current.begin_body(waiter);
    current.stay.set_on(true);
    // The thread stays at home until some probe has answered this.
    current.probe().raise();
    probe::arm();
    let thread_exit = foreign::catch_thread_exit(&mut || {
        current.signal_mask.enter_home();
        body();
    });
    probe::disarm();
    current.following.end();
    let has_forked = Current::with(|current| current.is_none());
    if machine.is_home() {
        current.signal_mask.leave_home();
    } else if has_forked {
        // A signal handler has forked on a core, so the child has no home thread, and no other.
        std::process::exit(0);
    } else {
        machine.move_home(current, machine.acquire(current), Suspension::Home);
    }
    Ending { thread_exit, has_forked }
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
        if current.is_adopted() && !self.is_home() {
            current.stay.handle_long_work();
        }
        current.probe().clear();
        self.await_turn(current, Exit::Returned)
    }

    /// Leaves, and returns when the task's next turn has begun, on any core.
    #[inline(always)]
    fn await_turn(&self, current: &Current<'_>, exit: Exit<'static, C>) -> CoreGuard<'static, C> {
        let Entry::Core(mut core) = self.leave(current, exit) else {
            unreachable!("only a core gives turns")
        };
        self.enter_core(current);
        self.begin_turn(current, &mut core);
        core
    }

    #[inline(always)]
    fn enter_core(&self, current: &Current<'_>) {
        self.set(State::Runtime);
        current.signal_mask.enter_core();
        current.cpu_clock.enter_core();
    }

    #[inline(always)]
    fn begin_turn(&self, current: &Current<'_>, core: &mut C) {
        current.holds().forget_deferral();
        core.begin_turn(current.probe());
    }

    /// Starts a body for whose context a signal or a cancellation has come.
    #[cold]
    fn begin_after_interruption(&self, current: &Current<'_>, core: CoreGuard<'static, C>) {
        current.forget_cancellation();
        if !current.is_signalled() {
            return self.release(core);
        }
        self.move_home(current, core, Suspension::Home);
        signal::take(SignalSet::of(signal::CANCEL), Nanos::ZERO);
        current.signal_mask.enter_home();
    }

    /// Leaves with the guard, and goes on when the home thread has entered, which still blocks every signal.
    fn move_home(&self, current: &Current<'_>, core: CoreGuard<'static, C>, why: Suspension) {
        let entry = self.leave(current, Exit::Suspended(core, why));
        assert!(matches!(entry, Entry::Home), "a context that goes home must not get a core");
        self.set(State::Home);
        current.stay.set_on(current.is_adopted());
        current.linger_at_home();
    }

    /// Returns when the context is next entered. The floating-point state and the signal mask belong to the kernel
    /// thread, so they are carried over by hand.
    #[inline(always)]
    fn leave(&self, current: &Current<'_>, exit: Exit<'static, C>) -> Entry<C> {
        match self.state.get() {
            State::Home => leave_home(current),
            State::Evicted => leave_evicted(current),
            _ => leave_core(current),
        }
        self.set(State::Suspended);
        let why = if let Exit::Suspended(_, why) = exit { Some(why) } else { None };
        current.following.get().inspect(|follower| follower.on_leave(why));
        let float = FloatState::save();
        let entry = self.yielder.suspend(exit);
        float.restore();
        current.following.get().inspect(|follower| follower.on_enter(matches!(entry, Entry::Home)));
        entry
    }

    #[inline(always)]
    fn consider_yielding(&self, current: &Current<'_>, mut core: CoreGuard<'static, C>) {
        let step = core.on_probe(current.probe(), !current.holds().keeps_thread());
        if step == NextStep::GoOn {
            current.holds().forget_deferral();
        } else if step == NextStep::GoHome {
            self.move_home(current, core, Suspension::SentHome);
            current.holds().forget_deferral();
            current.probe().clear();
            return current.signal_mask.enter_home();
        } else if current.holds().defer_preemption(|| core.lock_deferrals()) {
            // A request that defers for too long counts as stuck.
            return self.set(State::Application(core.release(self.id, Progress::None)));
        } else {
            core = self.await_turn(current, Exit::Suspended(core, current.preempted()));
        }
        self.release(core);
    }

    /// For a probe of a context that runs without a core.
    fn ask_for_core(&self, current: &Current<'_>) {
        if current.holds().keeps_thread() {
            current.defer_until_release();
        } else {
            self.release(self.rejoin(current));
        }
    }
}

/// For a probe at home. If the context stays, this also sets when the next probe will take the slow path.
fn goes_on_at_home(current: &Current<'_>) -> bool {
    if current.is_adopted() && current.stay.handle_probe() {
        // Most of a thread's set-up concerns its kernel thread, and a short thread is done before a core could take it.
        current.probe().clear();
        current.linger_at_home();
        if !current.holds().has(Hold::Home) {
            current.following.begin_if_chosen(current.thread_id(), true);
        }
        true
    } else if current.belongs_at_home() {
        current.probe().clear();
        true
    } else {
        current.linger.try_extend(current.probe())
    }
}

#[inline(always)]
fn leave_core(current: &Current<'_>) {
    current.signal_mask.leave_core();
    current.cpu_clock.leave_core();
}

#[cold]
fn leave_home(current: &Current<'_>) {
    if current.is_adopted() {
        current.stay.handle_departure();
    }
    current.signal_mask.leave_home();
}

#[cold]
fn leave_evicted(current: &Current<'_>) {
    while !current.identity.mailbox.eviction.try_end() {
        syscall::yield_cpu();
    }
    // A signal that was forwarded to this thread is handled on the way back from any system call.
    syscall::thread_id();
    leave_core(current);
}

impl<C: Core> Transitions for StateMachine<'_, C> {
    #[unsafe(link_section = no_probes_section!())]
    fn on_probe(&self, current: &Current<'_>) {
        // The dispatcher may make system calls with this thread's storage.
        let errno = errno::get();
        if let Some(core) = self.try_acquire() {
            self.consider_yielding(current, core);
        } else if !(self.is_home() && goes_on_at_home(current)) {
            self.ask_for_core(current);
        }
        current.identity.mailbox.show_call_stack_if_asked();
        if current.is_called_home() && !current.holds().keeps_thread() {
            self.go_home(current);
        }
        errno::set(errno);
    }

    #[unsafe(link_section = no_probes_section!())]
    fn end_turn(&self, current: &Current<'_>, why: Suspension) {
        let core = match (self.try_acquire(), why) {
            (Some(core), _) => core,
            (None, Suspension::Preempted { .. }) => return self.release(self.rejoin(current)),
            (None, _) => self.rejoin(current),
        };
        self.release(self.await_turn(current, Exit::Suspended(core, why)));
    }

    #[cold]
    fn go_home(&self, current: &Current<'_>) {
        if !self.is_home() {
            let core = self.acquire(current);
            if current.is_adopted() && !current.belongs_at_home() {
                current.stay.handle_trip();
            }
            self.move_home(current, core, Suspension::Home);
            current.signal_mask.enter_home();
        }
    }

    #[inline]
    fn is_home(&self) -> bool {
        matches!(self.state.get(), State::Home)
    }

    fn has_guard(&self) -> bool {
        matches!(self.state.get(), State::Runtime)
    }
}
