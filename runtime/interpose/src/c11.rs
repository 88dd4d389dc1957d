//! C11's `<threads.h>`, which glibc builds on its own functions and not on their replacements.

use std::ffi::{c_int, c_void};

use concord_context::Start;
use libc::{pthread_cond_t, pthread_mutex_t, pthread_once_t, pthread_t, timespec};

use crate::condvar::{
    pthread_cond_broadcast, pthread_cond_signal, pthread_cond_timedwait, pthread_cond_wait,
};
use crate::mutex::{
    pthread_mutex_lock, pthread_mutex_timedlock, pthread_mutex_trylock, pthread_mutex_unlock,
};
use crate::replace;
use crate::threads::pthread_create;

/// `thrd_success`, `thrd_busy`, `thrd_nomem`, `thrd_timedout` or `thrd_error`.
fn translate(status: c_int) -> c_int {
    match status {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}

replace! {
    // The routine returns an `int`, and `thrd_join` reads only that much of the result.
    fn thrd_create(thread: *mut pthread_t, start: Start, argument: *mut c_void) -> c_int {
        translate(pthread_create(thread, std::ptr::null(), start, argument))
    }
    fn mtx_lock(mutex: *mut pthread_mutex_t) -> c_int { translate(pthread_mutex_lock(mutex)) }
    fn mtx_trylock(mutex: *mut pthread_mutex_t) -> c_int { translate(pthread_mutex_trylock(mutex)) }
    fn mtx_unlock(mutex: *mut pthread_mutex_t) -> c_int { translate(pthread_mutex_unlock(mutex)) }
    fn cnd_signal(cond: *mut pthread_cond_t) -> c_int { translate(pthread_cond_signal(cond)) }
    fn cnd_broadcast(cond: *mut pthread_cond_t) -> c_int { translate(pthread_cond_broadcast(cond)) }

    fn mtx_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        translate(pthread_mutex_timedlock(mutex, time))
    }

    fn cnd_wait(cond: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int {
        translate(pthread_cond_wait(cond, mutex))
    }

    fn cnd_timedwait(cond: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        translate(pthread_cond_timedwait(cond, mutex, time))
    }

    fn call_once(once: *mut pthread_once_t, routine: extern "C-unwind" fn()) -> () {
        crate::once::pthread_once(once, routine);
    }

    fn thrd_yield() -> () {
        crate::sleep::sched_yield();
    }

    fn thrd_join(thread: libc::pthread_t, result: *mut c_int) -> c_int {
        let mut value = 0_usize;
        let status = crate::at_home::pthread_join(thread, (&raw mut value).cast());
        if status == 0 && !result.is_null() {
            result.write(value as c_int);
        }
        translate(status)
    }

    fn thrd_sleep(span: *const timespec, left: *mut timespec) -> c_int {
        match crate::sleep::clock_nanosleep(libc::CLOCK_REALTIME, 0, span, left) {
            0 => 0,
            libc::EINTR => -1,
            _ => -2,
        }
    }
}
