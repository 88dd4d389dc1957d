//! Starting threads and processes from a request.

use std::ffi::{c_int, c_void};

use concord_context::wait::{self, Deadline};
use concord_context::{Current, replace_by_tail_call};
use libc::{pthread_attr_t, pthread_t};

use crate::{by_caller, glibc, replace};

/// The child of a real `vfork` would run on the request's stack with its probes armed, and could be
/// moved to one of the parent's threads. POSIX lets `fork` stand in for it.
extern "C" fn choose_vfork() -> *const c_void {
    unsafe extern "C" {
        fn __vfork() -> libc::pid_t;
    }
    if Current::with(|current| current.is_some()) { libc::fork as _ } else { __vfork as _ }
}

replace_by_tail_call! {
    vfork => choose_vfork,
}

unsafe fn join(current: &Current<'_>, thread: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: the caller keeps the contract of `pthread_join`.
    unsafe {
        if thread == libc::pthread_self() {
            return libc::EDEADLK;
        }
        // The kernel announces a thread's end, so only polling notices it.
        let attempt = |_| {
            Some(libc::pthread_tryjoin_np(thread, result)).filter(|&status| status != libc::EBUSY)
        };
        wait::retry(current, thread as usize, Deadline::NEVER, attempt)
            .expect("there is no deadline")
    }
}

replace! {
    // A new thread inherits its creator's CPUs. A core's thread has just one, and a busy one.
    fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, start: *const c_void, argument: *mut c_void) -> c_int {
        concord_context::blocking(|| glibc::pthread_create(thread, attributes, start, argument))
    }

    fn thrd_create(thread: *mut pthread_t, start: *const c_void, argument: *mut c_void) -> c_int {
        concord_context::blocking(|| glibc::thrd_create(thread, start, argument))
    }

    fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
        by_caller(|current| join(current, thread, result), || glibc::pthread_join(thread, result))
    }
}
