//! Sleeping and yielding, which give up the core. No signal interrupts a request's sleep.

use std::ffi::{c_int, c_uint};

use concord_context::Current;
use concord_context::wait::{self, Deadline};
use libc::{clockid_t, timespec};

use crate::{by_caller, glibc, replace};

/// Says whether it slept. If not, glibc sleeps, or reports what is wrong with the arguments.
fn sleeps(deadline: impl FnOnce() -> Result<Deadline, c_int>) -> bool {
    Current::with_suspendable(|current| {
        current.is_some_and(|current| {
            deadline().map(|deadline| wait::sleep(current, deadline)).is_ok()
        })
    })
}

replace! {
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int {
        let deadline = || {
            let time = time.as_ref().ok_or(libc::EFAULT)?;
            let absolute = Deadline::at(clock, time)?;
            if flags & libc::TIMER_ABSTIME == 0 { Deadline::after(time) } else { Ok(absolute) }
        };
        if sleeps(deadline) { 0 } else { glibc::clock_nanosleep(clock, flags, time, left) }
    }

    fn nanosleep(span: *const timespec, left: *mut timespec) -> c_int {
        if sleeps(|| Deadline::after(span.as_ref().ok_or(libc::EFAULT)?)) { 0 } else { glibc::nanosleep(span, left) }
    }

    fn usleep(micros: c_uint) -> c_int {
        let span = timespec { tv_sec: (micros / 1_000_000).into(), tv_nsec: (micros % 1_000_000 * 1_000).into() };
        nanosleep(&span, std::ptr::null_mut())
    }

    fn sleep(seconds: c_uint) -> c_uint {
        if sleeps(|| Deadline::after(&timespec { tv_sec: seconds.into(), tv_nsec: 0 })) { 0 } else { glibc::sleep(seconds) }
    }

    fn sched_yield() -> c_int {
        let as_request = |current: &Current<'_>| {
            current.yield_now();
            0
        };
        by_caller(as_request, || glibc::sched_yield())
    }
}
