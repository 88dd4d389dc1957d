//! The context as the code inside it sees it.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_base::reactor::Registry;

use crate::arch::probe::{self, ProbeBlock, SlowPath};
use crate::arch::{ThreadPointer, context_slot};
use crate::holds::{Hold, Holds};
use crate::waiters::Waiter;

/// Why a context ends its turn before its body has.
#[derive(Clone, Copy, Debug)]
pub enum Suspension {
    /// It wants another turn.
    Preempted {
        /// The application's hint of the body's whole time, or zero.
        expected: Nanos,
    },
    /// It waits until its [`Waiter`] is woken.
    Parked {
        /// After about this long it goes on anyway.
        timeout: Nanos,
        /// Whether it waits for a lock, which a preempted task may hold.
        on_lock: bool,
    },
    /// A thread for blocking calls must enter it next.
    Blocking,
}

/// The changes of state that application code can cause. `state.rs` implements them, for any kind of core. Probes are
/// disarmed during each.
pub(crate) trait Transitions {
    fn on_probe(&self, current: &Current<'_>);
    fn end_turn(&self, current: &Current<'_>, why: Suspension);
    fn begin_blocking(&self, current: &Current<'_>);
    fn end_blocking(&self, current: &Current<'_>);
    fn is_blocking(&self) -> bool;
}

/// Follows a body closely, in place of preempting it. Probes are disarmed during each call.
pub trait Observer {
    /// The body has a core, and is about to go on.
    fn on_resume(&self, current: &Current<'_>);
    /// The body has ended, or is about to leave its core. This may come twice in a row.
    fn on_pause(&self);
    /// The probe that returns to `address` has taken the slow path.
    fn on_probe(&self, current: &Current<'_>, address: usize);
}

/// What never changes about a context.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    /// The kernel's number for the home thread.
    pub(crate) thread_id: libc::pid_t,
    /// The lowest usable address of the stack, just above the guard page.
    pub(crate) stack_bottom: usize,
    /// The size of the stack, as the user set it.
    pub(crate) stack_bytes: usize,
    pub(crate) registry: &'a Registry,
}

/// The context that this code runs in.
pub struct Current<'a> {
    pub(crate) identity: Identity<'a>,
    transitions: &'a dyn Transitions,
    probe: &'a ProbeBlock,
    holds: Holds,
    waiter: Cell<Waiter>,
    /// The present body's hint of its service time, or zero.
    expected: Cell<Nanos>,
    observer: Cell<Option<NonNull<dyn Observer>>>,
}

/// While this lives, [`Current::with`] finds the context.
pub(crate) struct Registration<'a>(&'a Current<'a>);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        context_slot::set(ptr::null());
        self.0.probe.clear();
    }
}

impl<'a> Current<'a> {
    /// Must run inside the context.
    pub(crate) fn new(identity: Identity<'a>, transitions: &'a dyn Transitions) -> Self {
        Self {
            identity,
            transitions,
            // SAFETY: this code runs with the storage of the home thread, which outlives its coroutine.
            probe: unsafe { ProbeBlock::of(ThreadPointer::current()) },
            holds: Holds::default(),
            waiter: Cell::default(),
            expected: Cell::default(),
            observer: Cell::new(None),
        }
    }

    pub(crate) fn register(&'a self) -> Registration<'a> {
        context_slot::set(ptr::from_ref(self).cast());
        Registration(self)
    }
}

impl Current<'_> {
    /// Runs `action` with the current context, or with `None` on an ordinary thread.
    #[inline]
    pub fn with<R>(action: impl FnOnce(Option<&Current<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while a `Registration`, further up this stack, borrows the context.
        action(unsafe { context_slot::get().cast::<Current<'_>>().as_ref() })
    }

    /// The same, but also with `None` where the context cannot give up its core: in a signal handler, and in the
    /// runtime and what that calls. Such code has to wait as an ordinary thread does.
    #[inline]
    pub fn with_suspendable<R>(action: impl FnOnce(Option<&Current<'_>>) -> R) -> R {
        Self::with(|current| action(current.filter(|_| probe::is_armed())))
    }

    /// For the child of a `fork`, which has none of the runtime's threads: makes this an ordinary one.
    pub(crate) extern "C" fn forget_in_child() {
        probe::disarm();
        Self::with(|current| current.map(|current| current.probe.clear()));
        context_slot::set(ptr::null());
    }

    /// The kernel's number for the context's home thread.
    pub fn thread_id(&self) -> libc::pid_t {
        self.identity.thread_id
    }

    /// The state that this context's probes read.
    #[inline]
    pub fn probe(&self) -> &ProbeBlock {
        self.probe
    }

    /// The present body's place in the wait table.
    #[inline]
    pub fn waiter(&self) -> Waiter {
        self.waiter.get()
    }

    /// Says how much time on a core the present body needs in all.
    #[inline]
    pub fn hint_service_time(&self, time: Nanos) {
        self.expected.set(time);
    }

    /// Defers preemption until the matching [`end_hold`](Self::end_hold).
    #[inline]
    pub fn begin_hold(&self, hold: Hold) {
        self.holds.begin(hold);
    }

    /// If that was the last hold, takes the preemption that it deferred.
    #[inline]
    pub fn end_hold(&self, hold: Hold) {
        if self.holds.end(hold) {
            self.yield_now();
        }
    }

    /// Whether a lock or a guard defers preemption.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.holds.has_any()
    }

    /// Silences the probes, and has the end of the last hold end the turn.
    #[inline]
    pub fn defer_until_release(&self) {
        self.probe.clear();
        self.holds.note_deferral();
    }

    /// Ends the turn, and asks for another.
    #[cold]
    pub fn yield_now(&self) {
        self.call_runtime(|| self.transitions.end_turn(self, self.preempted()));
    }

    /// Gives up the core until the context's waiter is woken or about `timeout` has passed. May return early.
    pub(crate) fn park(&self, timeout: Nanos, on_lock: bool) {
        debug_assert!(probe::is_armed(), "the caller would spin: it must use `with_suspendable`");
        let why = Suspension::Parked { timeout, on_lock };
        self.call_runtime(|| self.transitions.end_turn(self, why));
    }

    /// Moves to a thread for blocking calls. Says whether it did, which it does not if it is on one already.
    pub(crate) fn begin_blocking(&self) -> bool {
        let mut has_moved = false;
        self.call_runtime(|| {
            has_moved = !self.transitions.is_blocking();
            if has_moved {
                self.transitions.begin_blocking(self);
            }
        });
        has_moved
    }

    /// Moves back to a core.
    pub(crate) fn end_blocking(&self) {
        self.call_runtime(|| self.transitions.end_blocking(self));
    }

    /// Runs `body` with its probes leading to `observer`. If `body` unwinds, the process ends.
    #[unsafe(link_section = no_probes_section!())]
    #[inline(never)]
    #[allow(
        improper_ctypes_definitions,
        reason = "the ABI is chosen only because it never unwinds"
    )]
    pub extern "C" fn observe(&self, observer: &(impl Observer + 'static), body: &mut dyn FnMut()) {
        assert!(probe::disarm(), "only a body can be observed");
        self.observer.set(Some(NonNull::from(observer as &dyn Observer)));
        self.probe.install::<Observed>();
        observer.on_resume(self);
        probe::arm();
        std::hint::black_box(body)();
        probe::disarm();
        observer.on_pause();
        self.probe.clear();
        self.probe.install::<Scheduled>();
        self.observer.set(None);
        probe::arm();
    }

    #[inline]
    pub(crate) fn begin_body(&self, waiter: Waiter) {
        self.waiter.set(waiter);
        self.expected.set(Nanos::ZERO);
        // A lock that outlives its request must not shield every later one.
        self.holds.clear();
    }

    #[inline]
    pub(crate) fn holds(&self) -> &Holds {
        &self.holds
    }

    #[inline]
    pub(crate) fn preempted(&self) -> Suspension {
        Suspension::Preempted { expected: self.expected.get() }
    }

    /// Runs `transition` disarmed. Does nothing where probes are disarmed already: a signal handler may have
    /// interrupted the runtime itself, and must return on the kernel thread that it came to.
    #[inline(always)]
    fn call_runtime(&self, transition: impl FnOnce()) {
        if !probe::disarm() {
            return;
        }
        if let Some(observer) = self.observer() {
            observer.on_pause();
        }
        transition();
        if let Some(observer) = self.observer().filter(|_| !self.transitions.is_blocking()) {
            observer.on_resume(self);
        }
        probe::arm();
    }

    #[inline(always)]
    fn observer(&self) -> Option<&dyn Observer> {
        // SAFETY: the pointer is set only while `observe`, further up this stack, borrows the observer.
        self.observer.get().map(|observer| unsafe { observer.as_ref() })
    }
}

/// The usual slow path.
pub(crate) struct Scheduled;

impl SlowPath for Scheduled {
    #[unsafe(link_section = no_probes_section!())]
    extern "C" fn slow_path(_: usize) {
        Current::with(|current| current.map(|current| current.transitions.on_probe(current)));
    }
}

/// The slow path of a body that has an [`Observer`].
struct Observed;

impl SlowPath for Observed {
    #[unsafe(link_section = no_probes_section!())]
    extern "C" fn slow_path(address: usize) {
        Current::with(|current| {
            if let Some((current, observer)) = current.zip(current.and_then(Current::observer)) {
                observer.on_probe(current, address);
            }
        });
    }
}
