//! Starting and joining threads from a request.

use std::ffi::{c_int, c_void};

use libc::{pthread_attr_t, pthread_t};

use super::{by_caller, glibc, replace};

replace! {
    // A new thread inherits its creator's CPUs. A core's thread has just one, and a busy one.
    fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, start: *const c_void, argument: *mut c_void) -> c_int {
        crate::blocking(|| glibc::pthread_create(thread, attributes, start, argument))
    }

    fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
        let join = || glibc::pthread_join(thread, result);
        by_caller(|_| crate::blocking(join), join)
    }
}
