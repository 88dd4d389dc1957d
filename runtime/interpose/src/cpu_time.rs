//! A thread's own CPU time. The kernel counts a context's turns for the cores, so its clock is read from the context, and what
//! cannot be imitated keeps it at home.

use std::ffi::{c_int, c_void};

use concord_base::clock;
use concord_context::Current;
use concord_context::arch::syscall;
use libc::{clockid_t, timespec};

use crate::{at_home, replace};

mod original {
    use super::*;

    crate::glibc::originals! { c"":
        fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int;
        fn getrusage(who: c_int, usage: *mut c_void) -> c_int;
    }

    // Without the version, glibc before 2.36 returns the one for an older `timer_t`.
    crate::glibc::originals! { c"GLIBC_2.3.3":
        fn timer_create(clock: clockid_t, event: *mut c_void, timer: *mut c_void) -> c_int;
    }
}

#[inline]
fn is_own(current: &Current<'_>, clock: clockid_t) -> bool {
    clock == libc::CLOCK_THREAD_CPUTIME_ID
        || clock < 0 && clock == clock::of_thread(current.thread_id())
}

replace! {
    fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
        let own = Current::with(|current| current.filter(|it| is_own(it, clock) && !time.is_null()).map(Current::cpu_time));
        let Some(own) = own else { return original::clock_gettime(clock, time) };
        time.write(syscall::timespec(own));
        0
    }

    fn timer_create(clock: clockid_t, event: *mut c_void, timer: *mut c_void) -> c_int {
        if Current::with(|current| current.is_some_and(|it| is_own(it, clock))) {
            at_home::stay_for_good();
        }
        original::timer_create(clock, event, timer)
    }

    fn getrusage(who: c_int, usage: *mut c_void) -> c_int {
        if who == libc::RUSAGE_THREAD {
            at_home::stay_for_good();
        }
        original::getrusage(who, usage)
    }
}
