//! The inside of a context: serving requests, and giving up the core.
//!
//! Code here is in one of two states. While the *application* runs, probes are armed and the seat
//! is left with its post, where the watchdog may take it. While the *runtime* runs, probes are
//! disarmed and the seat is in hand. Armed code, the runtime's own included, can continue on
//! another core at any point.
//!
//! A context whose seat was taken, or that makes a blocking call, is *away*: it runs on a thread
//! that serves no core. To become the runtime again it first leaves, and waits its turn.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

use concord_base::Nanos;
use corosensei::Yielder;

use super::lender::LenderThread;
use super::{Entry, Exit, failure};
use crate::Response;
use crate::arch::probe::{self, ProbeBlock, SlowPath};
use crate::arch::{self, FloatState, ThreadPointer, context_slot};
use crate::cores::{Claim, Seat, TurnEnd};
use crate::handler::Answer;
use crate::recording::Gauge;
use crate::wait::Waiter;

/// Why preemption is deferred. Each kind counts in its own half of a word.
#[derive(Clone, Copy)]
pub(crate) enum Hold {
    /// A lock whose waiters park, so that deferring is only for speed and can be cut short. It must
    /// be: the holder may be spinning until a preempted request has run.
    Lock = 1,
    /// Anything else.
    Guard = 1 << 16,
}

/// How many looks a lock defers a preemption for: 0.1 ms on a worker, 1 ms on the dispatcher.
const MAX_DEFERRALS: u32 = 500;

/// The context that this code runs in.
pub(crate) struct Current<'a> {
    yielder: &'a Yielder<Entry, Exit>,
    /// Who entered last.
    entry: Cell<Entry>,
    /// What gets the seat back from its post.
    claim: Cell<Option<Claim<'static>>>,
    pub(crate) probe: &'a ProbeBlock,
    pub(crate) waiter: Waiter,
    pub(crate) lender: LenderThread,
    /// Null unless the present request is being recorded.
    pub(crate) gauge: Cell<*const Gauge>,
    /// Locks and guards that defer preemption. This and `deferred` are atomic because a probe
    /// interrupts code the way a signal does, without the compiler knowing.
    holds: AtomicU32,
    /// How often the present preemption has been put off.
    deferred: AtomicU32,
    in_blocking_call: Cell<bool>,
    /// The present request's hint of its service time, or zero.
    pub(crate) expected: Cell<Nanos>,
}

pub(crate) type Handle<'a> = &'a mut dyn FnMut(&[u8], &mut Response<'_>);

impl Current<'_> {
    /// The body of a context's coroutine. The handler keeps its probes, as `contain` hides it from inlining.
    #[unsafe(link_section = ".text.concord_no_probes")]
    #[inline(never)]
    pub(super) fn serve(
        yielder: &Yielder<Entry, Exit>,
        entry: Entry,
        waiter: Waiter,
        lender: LenderThread,
        float: FloatState,
        handle: Handle<'_>,
    ) {
        // SAFETY: this code runs with the storage of the lender, which outlives the coroutine.
        let probe = unsafe { ProbeBlock::of(ThreadPointer::current()) };
        let (claim, holds, deferred, in_blocking_call, expected) = Default::default();
        let current = Current {
            yielder,
            entry: Cell::new(entry),
            claim,
            probe,
            waiter,
            lender,
            gauge: Cell::new(ptr::null()),
            holds,
            deferred,
            in_blocking_call,
            expected,
        };
        context_slot::set(ptr::from_ref(&current).cast());
        float.restore();
        while let Entry::Core(_) = current.entry.get() {
            while let Some(answer) = current.serve_new_task(handle) {
                current.with_seat(|seat| seat.end_turn(TurnEnd::Finished(answer)));
            }
            current.leave(Exit::Idle);
        }
        context_slot::set(ptr::null());
        probe.clear();
    }

    /// For the child of a `fork`, which has none of the runtime's threads: makes this an ordinary one.
    pub(super) extern "C" fn forget_in_child() {
        probe::disarm();
        Current::with(|current| current.map(|current| current.probe.clear()));
        context_slot::set(ptr::null());
    }

    /// Runs `action` with the current context, or with `None` on an ordinary thread.
    #[inline]
    pub(crate) fn with<R>(action: impl FnOnce(Option<&Current<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while `serve`, further up this stack, keeps it valid.
        action(unsafe { context_slot::get().cast::<Current<'_>>().as_ref() })
    }

    #[inline]
    fn serve_new_task(&self, handle: Handle<'_>) -> Option<Answer> {
        let (assignment, shared) = self.with_seat(|seat| Some((seat.new_task()?, seat.shared)))?;
        // SAFETY: the assignment gave this core the task, and it stays in this context to its end.
        let (request, response) = unsafe { shared.buffers.of(assignment.task) };
        // The dispatcher was the last to use them.
        arch::prefetch(request.as_ptr());
        arch::prefetch_to_write(response.as_ptr());
        let request = &request[..assignment.request_len as usize];
        let mut response = Response::new(response, assignment.connection);
        // A lock that outlives its request must not shield every later one.
        self.holds.store(0, Relaxed);
        self.expected.set(Nanos::ZERO);
        self.begin_turn();
        self.leave_seat(true);
        probe::arm();
        if !failure::answer(&mut response, |response| handle(request, response)) {
            shared.counters.panicked.fetch_add(1, Relaxed);
        }
        probe::disarm();
        self.take_seat();
        Some(response.finish())
    }

    /// Defers preemption until the matching [`release`](Self::release).
    #[inline]
    pub(crate) fn hold(&self, hold: Hold) {
        self.holds.store(self.holds.load(Relaxed).saturating_add(hold as u32), Relaxed);
        compiler_fence(SeqCst);
    }

    /// Ends a [`hold`](Self::hold), and takes the preemption that the last one deferred.
    #[inline]
    pub(crate) fn release(&self, hold: Hold) {
        compiler_fence(SeqCst);
        let holds = self.holds.load(Relaxed);
        // A lock may have been taken in an earlier request, or by another thread.
        let is_held = (holds / hold as u32) as u16 > 0;
        let holds = if is_held { holds - hold as u32 } else { holds };
        self.holds.store(holds, Relaxed);
        compiler_fence(SeqCst);
        if holds == 0 && self.deferred.load(Relaxed) > 0 {
            self.give_way();
        }
    }

    /// If a lock or a guard is held, silences the probes and gives way at the release. Says whether one is.
    #[inline]
    pub(crate) fn defer_if_held(&self) -> bool {
        let is_held = self.holds.load(Relaxed) > 0;
        if is_held {
            self.probe.clear();
            self.deferred.store(1, Relaxed);
        }
        is_held
    }

    /// Ends the turn now. Says whether it could.
    #[cold]
    pub(crate) fn give_way(&self) -> bool {
        self.as_runtime(|| self.suspend(TurnEnd::Preempted { expected: self.expected.get() }))
    }

    /// Gives up the core until this context's waiter is woken or about `timeout` has passed.
    pub(crate) fn park(&self, timeout: Nanos, on_lock: bool) {
        self.as_runtime(|| {
            let until = self.with_seat(|seat| seat.shared.clock.now()) + timeout;
            self.suspend(TurnEnd::Parked { until, on_lock });
        });
    }

    /// Moves to a thread that may block, or back to a core. Returns where it was.
    pub(crate) fn set_blocking(&self, blocking: bool) -> bool {
        let was_blocking = self.in_blocking_call.get();
        if was_blocking != blocking && !self.as_runtime(|| self.in_blocking_call.set(blocking)) {
            self.in_blocking_call.set(blocking);
        }
        was_blocking
    }

    /// Runs `action` with the seat in hand. Does nothing, and says so, within a signal handler:
    /// that may have interrupted the runtime itself, and must return on the thread that it came to.
    fn as_runtime(&self, action: impl FnOnce()) -> bool {
        let was_armed = probe::disarm();
        if was_armed {
            Gauge::of(self).map(Gauge::pause);
            self.take_seat();
            action();
            if self.in_blocking_call.get() {
                self.leave(Exit::Turn(TurnEnd::Blocking));
            } else {
                self.leave_seat(true);
                Gauge::of(self).inspect(|gauge| gauge.resume(self));
            }
            probe::arm();
        }
        was_armed
    }

    #[inline]
    fn leave_seat(&self, has_progressed: bool) {
        self.claim.set(Some(self.with_seat(|seat| seat.leave_at_post(has_progressed))));
    }

    #[inline]
    fn try_take_seat(&self) -> bool {
        self.claim.take().is_some_and(Claim::redeem)
    }

    #[inline]
    fn take_seat(&self) {
        if !self.try_take_seat() {
            self.come_back();
        }
    }

    #[cold]
    fn come_back(&self) {
        self.probe.clear();
        self.leave(Exit::Returning);
        self.begin_turn();
    }

    /// Ends the turn, and returns when the task's next one has begun, on any core.
    #[inline]
    fn suspend(&self, end: TurnEnd) {
        self.leave(Exit::Turn(end));
        self.begin_turn();
    }

    #[inline]
    fn begin_turn(&self) {
        self.deferred.store(0, Relaxed);
        self.with_seat(|seat| seat.begin_turn(self.probe));
    }

    #[inline]
    fn leave(&self, exit: Exit) {
        let (float, errno) = (FloatState::save(), crate::interpose::errno());
        self.entry.set(self.yielder.suspend(exit));
        float.restore();
        crate::interpose::set_errno(errno);
    }

    /// Only with the seat in hand.
    #[inline]
    fn with_seat<R>(&self, action: impl FnOnce(&mut Seat<'static>) -> R) -> R {
        let Entry::Core(seat) = self.entry.get() else { unreachable!("only a core has a seat") };
        let mut seat: NonNull<Seat<'_>> = seat;
        // SAFETY: the core lent its seat until this context leaves, and the watchdog can take it
        // only from its post. Probes are disarmed, and the seat calls no application code.
        action(unsafe { seat.as_mut() })
    }

    #[inline(always)]
    fn on_probe(&self) {
        let (holds, deferred) = (self.holds.load(Relaxed), self.deferred.load(Relaxed));
        let may_yield = holds == 0 || holds < Hold::Guard as u32 && deferred >= MAX_DEFERRALS;
        if self.in_blocking_call.get() {
            self.probe.clear();
        } else if self.try_take_seat() {
            let is_due = self.with_seat(|seat| seat.should_yield(self.probe));
            self.deferred.store(if is_due { deferred.saturating_add(1) } else { 0 }, Relaxed);
            if is_due && may_yield {
                self.suspend(TurnEnd::Preempted { expected: self.expected.get() });
            }
            // A request that defers for too long counts as stuck.
            self.leave_seat(may_yield || !is_due);
        } else if holds < Hold::Guard as u32 {
            self.take_seat();
            self.leave_seat(true);
        } else {
            self.defer_if_held();
        }
    }
}

impl SlowPath for Current<'_> {
    #[unsafe(link_section = ".text.concord_no_probes")]
    extern "C" fn slow_path(_: usize) {
        // The dispatcher's transport may make system calls on this thread's behalf.
        let errno = crate::interpose::errno();
        Current::with(|current| current.map(Current::on_probe));
        crate::interpose::set_errno(errno);
    }
}
