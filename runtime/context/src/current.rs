//! The context as the code inside it sees it.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_base::reactor::Registry;

use crate::arch::probe::{self, ProbeBlock, SlowPath};
use crate::arch::signal::{self, SignalSet};
use crate::arch::{ThreadPointer, context_slot};
use crate::cpu_clock::CpuClock;
use crate::follower::{Follower, Following};
use crate::holds::{Hold, Holds};
use crate::linger::Linger;
use crate::mailbox::Mailbox;
use crate::signal_mask::{Interruption, SignalMask};
use crate::stay::Stay;
use crate::suspension::{ParkedFor, Suspension};
use crate::thread_exit::{self, CleanupList};
use crate::visitors::Visitors;
use crate::waiters::Waiter;

/// Those who are cancelling another thread, and so look at its context.
// SAFETY: it consists of an atomic integer.
static CANCELLERS: Visitors = unsafe { std::mem::zeroed() };

/// The changes of state that application code can cause. `state.rs` implements them, for any kind of core. Probes are
/// disarmed during each.
pub(crate) trait Transitions {
    fn on_probe(&self, current: &Current<'_>);
    fn end_turn(&self, current: &Current<'_>, why: Suspension);
    /// Does nothing if the context is there already.
    fn go_home(&self, current: &Current<'_>);
    fn is_home(&self) -> bool;
    fn has_guard(&self) -> bool;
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
    pub(crate) mailbox: &'a Mailbox,
    /// `None` if the thread is adopted.
    pub(crate) pool_stack: Option<PoolStack>,
    /// Empty until there are cores.
    pub(crate) hosts: &'a OnceLock<Hosts>,
    /// The signals that the cores' threads block.
    pub(crate) cores_mask: SignalSet,
}

/// The stack of a thread that the runtime has started.
#[derive(Clone, Copy)]
pub(crate) struct PoolStack {
    /// The lowest usable address, just above the guard page.
    pub(crate) bottom: usize,
    /// Its size, as the user set it.
    pub(crate) bytes: usize,
}

/// What a context needs of its cores.
pub(crate) struct Hosts {
    /// Where its waits for descriptors go.
    pub(crate) registry: Arc<Registry>,
    /// A thread that outlives the context, and that the kernel schedules as it does the cores.
    pub(crate) thread: libc::pid_t,
    /// That thread's storage. Home threads run with it while their own is lent out, and never use it. Probes read it, and
    /// there they are never signalled.
    pub(crate) storage: ThreadPointer,
}

/// The context that this code runs in.
pub struct Current<'a> {
    pub(crate) identity: Identity<'a>,
    transitions: &'a dyn Transitions,
    probe: &'a ProbeBlock,
    holds: Holds,
    /// It is never on unless the thread is adopted.
    pub(crate) stay: Stay,
    pub(crate) signal_mask: SignalMask<'a>,
    pub(crate) cpu_clock: CpuClock,
    pub(crate) following: Following,
    pub(crate) linger: Linger,
    /// Where the frames of the outermost signal handler begin, or zero.
    pub(crate) handler_frame: Cell<usize>,
    /// `None` if the thread is adopted, and so does end when its body does.
    cleanup_list: Option<&'a CleanupList>,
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
        CANCELLERS.see_off();
    }
}

impl<'a> Current<'a> {
    /// Must run inside the context.
    pub(crate) fn new(
        identity: Identity<'a>,
        transitions: &'a dyn Transitions,
        cleanup_list: Option<&'a CleanupList>,
    ) -> Self {
        Self {
            identity,
            transitions,
            // SAFETY: this code runs with the storage of the home thread, which outlives its coroutine.
            probe: unsafe { ProbeBlock::of(ThreadPointer::current()) },
            holds: Holds::default(),
            stay: Stay::default(),
            signal_mask: SignalMask::new(identity.mailbox, identity.cores_mask),
            cpu_clock: CpuClock::default(),
            following: Following::default(),
            linger: Linger::default(),
            handler_frame: Cell::new(0),
            cleanup_list,
            expected: Cell::default(),
            observer: Cell::new(None),
        }
    }

    pub(crate) fn register(&'a self) -> Registration<'a> {
        self.probe.install::<Scheduled>();
        context_slot::set(ptr::from_ref(self).cast());
        // Whoever has not found the context has then cancelled its thread, which a first wait finds out from glibc.
        CANCELLERS.see_off();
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

    /// The same, but also with `None` in a signal handler, and in the runtime and what that calls.
    #[inline]
    pub fn with_body<R>(action: impl FnOnce(Option<&Current<'_>>) -> R) -> R {
        Self::with(|current| action(current.filter(|_| probe::is_armed())))
    }

    /// Whether the context can park. If not, it has to wait as an ordinary thread does.
    #[inline]
    pub fn can_park(&self) -> bool {
        probe::is_armed()
            && !self.holds.has(Hold::Home)
            && !(self.stay.is_on() && self.goes_on_staying())
    }

    fn goes_on_staying(&self) -> bool {
        self.stay.set_on(self.belongs_at_home());
        if self.stay.is_on() && self.following.get().is_some() {
            self.call_runtime(|| self.following.lose());
        }
        self.stay.is_on()
    }

    /// Whether its thread is the program's own, and its body that thread's start routine.
    #[inline]
    pub fn is_adopted(&self) -> bool {
        self.identity.pool_stack.is_none()
    }

    /// See `stay.rs`.
    #[inline]
    pub(crate) fn belongs_at_home(&self) -> bool {
        let is_due = |hosts: &Hosts| self.stay.is_due(self.thread_id(), hosts.thread);
        self.is_adopted() && self.identity.hosts.get().is_none_or(is_due)
    }

    /// Whether a signal or a stay calls the context home.
    #[inline]
    pub(crate) fn is_called_home(&self) -> bool {
        self.is_signalled() || self.belongs_at_home()
    }

    #[inline]
    pub(crate) fn has_guard(&self) -> bool {
        self.transitions.has_guard()
    }

    /// What a thread's CPU clock would read.
    pub fn cpu_time(&self) -> Nanos {
        self.begin_hold(Hold::NoPreempt);
        let time = self.cpu_clock.read(self.thread_id(), self.transitions.is_home());
        self.end_hold_without_yielding(Hold::NoPreempt);
        time
    }

    /// Moves to the home thread, for work whose end cannot be seen. A request stays until it ends, and an adopted thread for
    /// a while. It needs a context from [`with_body`](Self::with_body).
    pub fn go_home_for_long_work(&self) {
        self.stay_at_home();
        if self.is_adopted() {
            self.stay.handle_long_work();
            self.stay.set_on(true);
            self.end_stay_at_home();
        }
    }

    /// Runs `cancel`, which cancels `thread`. If that is a context's home thread, ends the wait that its body is in.
    ///
    /// # Safety
    /// `thread` must not have been joined.
    pub unsafe fn cancel<R>(thread: libc::pthread_t, cancel: impl FnOnce() -> R) -> R {
        let announce = || {
            // SAFETY: a `pthread_t` is the thread pointer. A context's identity never changes, and it does not end during a visit.
            let mailbox = unsafe {
                let context =
                    context_slot::of(ThreadPointer(thread as usize)).cast::<Current<'_>>();
                (!context.is_null()).then(|| (*context).identity.mailbox)
            }?;
            mailbox.announce_cancellation();
            Some(mailbox.waiter())
        };
        // Announcing first keeps the runtime's own calls from acting on it. Announcing again keeps a body that starts
        // in between from passing it on to the next. The visit also keeps a detached thread's storage in place until then.
        let (outcome, waiter) = CANCELLERS.visit(|| {
            let is_context = announce().is_some();
            (cancel(), is_context.then(announce).flatten())
        });
        waiter.inspect(|waiter| waiter.wake());
        outcome
    }

    /// For the child of a `fork`, if the context goes on there.
    pub extern "C" fn update_thread_id() {
        Self::with(|current| current.map(|current| current.identity.mailbox.update_thread_id()));
    }

    /// For the child of a `fork`, which has none of the runtime's threads: makes this an ordinary one.
    pub(crate) extern "C" fn forget_in_child() {
        probe::disarm();
        Self::with(|current| current.map(|current| current.probe.clear()));
        context_slot::set(ptr::null());
        CANCELLERS.forget();
    }

    /// The kernel's number for the context's home thread.
    pub fn thread_id(&self) -> libc::pid_t {
        self.identity.mailbox.thread_id()
    }

    /// The state that this context's probes read.
    #[inline]
    pub fn probe(&self) -> &ProbeBlock {
        self.probe
    }

    /// The present body's place in the wait table.
    #[inline]
    pub fn waiter(&self) -> Waiter {
        self.identity.mailbox.waiter()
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

    /// The same, but leaves the preemption to the next probe.
    #[inline]
    pub fn end_hold_without_yielding(&self, hold: Hold) {
        self.holds.end(hold);
    }

    /// Whether a hold defers preemption.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.holds.defers()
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
        self.handle_signals();
    }

    /// Gives up the core until the context's waiter is woken or about `timeout` has passed. May return early. The caller
    /// must then [handle signals](Self::handle_signals).
    pub(crate) fn park(&self, timeout: Nanos, awaits: ParkedFor) {
        debug_assert!(probe::is_armed(), "the caller would spin");
        debug_assert!(!self.holds.has(Hold::Home), "the caller would leave its home thread");
        let why = Suspension::Parked { timeout, awaits };
        let is_between_requests = self.is_adopted() && self.following.is_between_requests(awaits);
        self.call_runtime(|| {
            if is_between_requests {
                self.following.end();
            }
            self.transitions.end_turn(self, why);
            if is_between_requests {
                self.following.begin_if_chosen(self.thread_id(), false);
            }
        });
    }

    /// What follows the present body, if anything does.
    pub fn follower(&self) -> Option<&'static dyn Follower> {
        self.following.get()
    }

    /// Has `follower` follow the present body, in place of any other. With `None`, that body's request has ended.
    pub fn set_follower(&self, follower: Option<&'static dyn Follower>) {
        self.call_runtime(|| {
            self.following.end();
            self.following.begin(follower, self.transitions.is_home());
        });
    }

    /// Moves to the home thread, and stays there until the matching [`end_stay_at_home`](Self::end_stay_at_home) or the
    /// body's end. It needs a context from [`with_body`](Self::with_body).
    pub fn stay_at_home(&self) {
        self.holds.begin(Hold::Home);
        self.call_runtime(|| self.transitions.go_home(self));
    }

    /// The same, for a stay in which an adopted thread may wait for its next request. That wait cannot be seen, so the
    /// present request is no longer followed.
    pub fn stay_at_home_across_waits(&self) {
        self.stay_at_home();
        if self.is_adopted() {
            self.call_runtime(|| self.following.lose());
        }
    }

    /// After the last stay, the body asks for a core at some later probe, or when it has to wait.
    pub fn end_stay_at_home(&self) {
        self.holds.end(Hold::Home);
        if !self.holds.has(Hold::Home) && self.transitions.is_home() {
            if self.observer().is_some() { self.yield_now() } else { self.linger_at_home() }
        }
    }

    pub(crate) fn linger_at_home(&self) {
        self.linger.begin(self.probe);
    }

    /// Whether a signal waits for [`handle_signals`](Self::handle_signals).
    #[inline]
    pub fn is_signalled(&self) -> bool {
        self.identity.mailbox.is_signalled()
    }

    /// Runs the handlers of any signals that were sent to the home thread. They may unwind, or never return. It also takes
    /// an adopted thread home for a stay.
    #[inline]
    pub fn handle_signals(&self) {
        if self.is_called_home() {
            std::hint::cold_path();
            self.call_runtime(|| self.transitions.go_home(self));
        }
    }

    /// What the handlers that have run since this was last called ask of a call that waits.
    #[inline]
    pub fn take_interruption(&self) -> Option<Interruption> {
        self.signal_mask.take_interruption()
    }

    /// Runs `change`, which changes the kernel thread's signal mask, and makes the result the context's.
    pub fn change_signal_mask<R>(&self, change: impl FnOnce() -> R) -> R {
        self.begin_hold(Hold::NoPreempt);
        let outcome = change();
        let is_heard = self.identity.mailbox.set_mask(signal::mask());
        self.end_hold(Hold::NoPreempt);
        // A signal that is unblocked now may be pending on the home thread, which is not listening for it.
        if !is_heard {
            self.call_runtime(|| self.transitions.go_home(self));
        }
        outcome
    }

    /// Whether the context has blocked that signal.
    pub fn blocks(&self, signal: std::ffi::c_int) -> bool {
        self.identity.mailbox.mask().contains(signal)
    }

    /// Whether `pthread_cancel` has been called for this context.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.identity.mailbox.is_cancelled()
    }

    /// For after `pthread_exit` or a cancellation has unwound the body.
    pub(crate) fn recover_from_exit(&self) {
        self.cleanup_list.map(CleanupList::recover);
    }

    /// For the start of a body, which a cancellation that came earlier was not meant for.
    pub(crate) fn forget_cancellation(&self) {
        self.identity.mailbox.clear_cancellation();
        thread_exit::forget_cancellation();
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

    /// Says whether a signal or a cancellation must be dealt with first.
    #[inline]
    pub(crate) fn begin_body(&self, waiter: Waiter) -> bool {
        self.expected.set(Nanos::ZERO);
        // A lock that outlives its request must not shield every later one.
        self.holds.clear();
        self.handler_frame.set(0);
        self.identity.mailbox.begin_body(waiter)
    }

    #[inline]
    pub(crate) fn holds(&self) -> &Holds {
        &self.holds
    }

    /// Call just before the context is preempted.
    #[inline]
    pub(crate) fn preempted(&self) -> Suspension {
        if self.holds.has(Hold::Lock) {
            self.waiter().note_holds_lock(self.thread_id());
        }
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
        self.identity.mailbox.show_call_stack_if_asked();
        if let Some(observer) = self.observer().filter(|_| !self.transitions.is_home()) {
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
struct Scheduled;

impl SlowPath for Scheduled {
    #[unsafe(link_section = no_probes_section!())]
    extern "C-unwind" fn slow_path(_: usize) {
        Current::with(|current| current.map(|current| current.transitions.on_probe(current)));
    }
}

/// The slow path of a body that has an [`Observer`].
struct Observed;

impl SlowPath for Observed {
    #[unsafe(link_section = no_probes_section!())]
    extern "C-unwind" fn slow_path(address: usize) {
        Current::with(|current| {
            if let Some((current, observer)) = current.zip(current.and_then(Current::observer)) {
                observer.on_probe(current, address);
            }
        });
    }
}
