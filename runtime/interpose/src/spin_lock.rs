//! `pthread_spinlock_t`.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};

use concord_context::wait::Deadline;
use concord_context::{Current, Hold};
use libc::pthread_spinlock_t;

use crate::lock::{try_lock, unlocked, wait_for};
use crate::{by_caller, glibc, replace};

replace! {
    fn pthread_spin_lock(spin: *mut pthread_spinlock_t) -> c_int {
        let attempt = || pthread_spin_trylock(spin);
        let as_request = |current: &Current<'_>| match attempt() {
            libc::EBUSY => wait_for(current, spin, Ok(Deadline::NEVER), || 0, attempt),
            status => status,
        };
        by_caller(as_request, || try_lock(Hold::Lock, || glibc::pthread_spin_lock(spin)))
    }

    fn pthread_spin_trylock(spin: *mut pthread_spinlock_t) -> c_int {
        try_lock(Hold::Lock, || glibc::pthread_spin_trylock(spin))
    }

    fn pthread_spin_unlock(spin: *mut pthread_spinlock_t) -> c_int {
        let status = glibc::pthread_spin_unlock(spin);
        // That was a plain store.
        fence(Ordering::SeqCst);
        unlocked(Hold::Lock, spin, 1, status)
    }
}
