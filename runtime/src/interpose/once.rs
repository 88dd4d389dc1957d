//! `pthread_once`, which is also C++'s `std::call_once`.
//!
//! glibc has no call that only tries, and of two callers that enter it together one sleeps in the
//! kernel. So requests enter one at a time, through a gate that opens again once the routine starts.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering, fence};

use libc::pthread_once_t;

use super::{by_caller, glibc, replace};
use crate::context::Current;
use crate::wait::{self, Deadline};

type Routine = extern "C-unwind" fn();

/// The bit that glibc sets in a `pthread_once_t` while the routine runs, and the one for afterwards.
const RUNNING: i32 = 1;
const DONE: i32 = 2;

static IS_GATE_TAKEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The caller's routine, for as long as it holds the gate.
    static ROUTINE: Cell<Option<Routine>> = const { Cell::new(None) };
}

fn leave_gate() -> Option<Routine> {
    ROUTINE.take().inspect(|_| IS_GATE_TAKEN.store(false, Ordering::Release))
}

extern "C-unwind" fn leave_gate_and_run() {
    leave_gate().inspect(|routine| routine());
}

fn enter_gate(current: &Current<'_>, state: &AtomicI32, routine: Routine) {
    let is_running = || state.load(Ordering::Acquire) & RUNNING != 0;
    wait::retry(current, state.as_ptr().addr(), Deadline::NEVER, |_| {
        if is_running() || IS_GATE_TAKEN.swap(true, Ordering::Acquire) {
            return None;
        }
        ROUTINE.set(Some(routine));
        if is_running() { leave_gate().and(None) } else { Some(()) }
    });
}

replace! {
    fn pthread_once(once: *mut pthread_once_t, routine: Routine) -> c_int {
        let state = AtomicI32::from_ptr(once.cast());
        if state.load(Ordering::Acquire) & DONE != 0 {
            return 0;
        }
        let as_request = |current: &Current<'_>| {
            let _guard = crate::no_preempt();
            enter_gate(current, state, routine);
            let status = glibc::pthread_once(once, leave_gate_and_run);
            leave_gate();
            status
        };
        let status = by_caller(as_request, || glibc::pthread_once(once, routine));
        fence(Ordering::SeqCst);
        wait::wake(once.addr(), usize::MAX);
        status
    }
}
