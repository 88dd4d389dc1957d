//! The inside of a context: serving requests, and giving up the core.
//!
//! Probes are armed only while the application's code runs. Any armed code, the runtime's included,
//! can be preempted and continue on another core, so the seat is only touched while disarmed.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use concord_dispatcher::Nanos;
use corosensei::Yielder;

use super::{Entry, Exit};
use crate::Response;
use crate::arch::probe::{self, ProbeBlock, SlowPath};
use crate::arch::{FloatState, ThreadPointer};
use crate::cores::{Seat, TurnEnd};
use crate::handler::Answer;
use crate::wait::Waiter;

thread_local! {
    /// Null on any thread that is not a context.
    static CURRENT: Cell<*const Current<'static>> = const { Cell::new(ptr::null()) };
}

/// The context that this code runs in.
pub(crate) struct Current<'a> {
    yielder: &'a Yielder<Entry, Exit>,
    seat: Cell<Entry>,
    probe: &'a ProbeBlock,
    pub(crate) waiter: Waiter,
    /// Locks and guards that defer preemption. This and `deferred` are atomic because a probe
    /// interrupts code the way a signal does, without the compiler knowing.
    holds: AtomicU32,
    /// Whether a preemption is waiting for the last hold to go.
    deferred: AtomicBool,
}

type Handle<'a> = &'a mut dyn FnMut(&[u8], &mut Response<'_>);

impl Current<'_> {
    /// The body of a context's coroutine.
    pub(super) fn serve(
        yielder: &Yielder<Entry, Exit>,
        entry: Entry,
        waiter: Waiter,
        handle: Handle<'_>,
    ) {
        // SAFETY: this code runs with the storage of the lender, which outlives the coroutine.
        let probe = unsafe { ProbeBlock::of(ThreadPointer::current()) };

        let (holds, deferred) = Default::default();
        let current = Current { yielder, seat: Cell::new(entry), probe, waiter, holds, deferred };
        CURRENT.set(ptr::from_ref(&current).cast());
        FloatState::INITIAL.restore();
        while current.seat.get().is_some() {
            while let Some(answer) = current.serve_new_task(handle) {
                current.with_seat(|seat| seat.end_turn(TurnEnd::Finished(answer)));
            }
            current.leave(None);
        }
        CURRENT.set(ptr::null());
        probe.clear();
    }

    /// Runs `action` with the current context, or with `None` on an ordinary thread.
    #[inline]
    pub(crate) fn with<R>(action: impl FnOnce(Option<&Current<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while `serve`, further up this stack, keeps it valid.
        action(unsafe { CURRENT.get().as_ref() })
    }

    #[inline]
    fn serve_new_task(&self, handle: Handle<'_>) -> Option<Answer> {
        let (assignment, shared) = self.with_seat(|seat| Some((seat.new_task()?, seat.shared)))?;
        // SAFETY: the assignment gave this core the task, and it stays in this context to its end.
        let (request, response) = unsafe { shared.buffers.of(assignment.task) };
        let request = &request[..assignment.request_len as usize];
        let mut response = Response::new(response);
        // A lock that outlives its request must not shield every later one.
        self.holds.store(0, Relaxed);
        self.begin_turn();
        probe::arm();
        if let Err(payload) =
            panic::catch_unwind(AssertUnwindSafe(|| handle(request, &mut response)))
        {
            fail_with_panic(&mut response, payload);
        }
        probe::disarm();
        Some(response.finish())
    }

    /// Defers preemption until the matching [`release`](Self::release).
    #[inline]
    pub(crate) fn hold(&self) {
        self.holds.store(self.holds.load(Relaxed) + 1, Relaxed);
        compiler_fence(SeqCst);
    }

    /// Ends a [`hold`](Self::hold), and takes the preemption that the last one deferred.
    #[inline]
    pub(crate) fn release(&self) {
        compiler_fence(SeqCst);
        let holds = self.holds.load(Relaxed).saturating_sub(1);
        self.holds.store(holds, Relaxed);
        compiler_fence(SeqCst);
        if holds == 0 && self.deferred.load(Relaxed) {
            self.take_deferred_preemption();
        }
    }

    #[cold]
    fn take_deferred_preemption(&self) {
        if probe::disarm() {
            // A probe just before the disarming may have taken it already.
            if self.deferred.load(Relaxed) {
                self.suspend(TurnEnd::Preempted);
            }
            probe::arm();
        }
    }

    /// Gives up the core until this context's waiter is woken or about `timeout` has passed.
    pub(crate) fn park(&self, timeout: Nanos) {
        if probe::disarm() {
            let until = self.with_seat(|seat| seat.shared.clock.now()) + timeout;
            self.suspend(TurnEnd::Parked(until));
            probe::arm();
        }
    }

    /// Ends the turn, and returns when the task's next one has begun, on any core.
    #[inline]
    fn suspend(&self, end: TurnEnd) {
        self.leave(Some(end));
        self.begin_turn();
    }

    #[inline]
    fn begin_turn(&self) {
        self.deferred.store(false, Relaxed);
        self.with_seat(|seat| seat.begin_turn(self.probe));
    }

    #[inline]
    fn leave(&self, exit: Exit) {
        let float = FloatState::save();
        self.seat.set(self.yielder.suspend(exit));
        float.restore();
    }

    /// Only while disarmed.
    #[inline]
    fn with_seat<R>(&self, action: impl FnOnce(&mut Seat<'static>) -> R) -> R {
        let mut seat: NonNull<Seat<'_>> = self.seat.get().expect("a context ends only when idle");
        // SAFETY: the core lent its seat until this context leaves. It cannot leave meanwhile,
        // as probes are disarmed and the seat's methods call no application code.
        action(unsafe { seat.as_mut() })
    }
}

impl SlowPath for Current<'_> {
    extern "C" fn on_probe() {
        Current::with(|current| {
            let Some(current) = current else { return };
            // The dispatcher's transport may make system calls on this thread's behalf.
            let errno = crate::interpose::errno();
            if current.with_seat(|seat| seat.should_yield(current.probe)) {
                match current.holds.load(Relaxed) {
                    0 => current.suspend(TurnEnd::Preempted),
                    _ => current.deferred.store(true, Relaxed),
                }
            }
            crate::interpose::set_errno(errno);
        });
    }
}

#[cold]
fn fail_with_panic(response: &mut Response<'_>, payload: Box<dyn Any + Send>) {
    let message = payload.downcast_ref::<&str>().copied();
    let message = message.or(payload.downcast_ref::<String>().map(String::as_str));
    response.fail(format_args!("the handler panicked: {}", message.unwrap_or("no message")));
    // The payload's own drop may panic, and that must not unwind out of the context either.
    std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
}
