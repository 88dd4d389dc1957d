//! Spin locks, and the locks of `FILE`s.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};

use concord_context::wait::Deadline;
use libc::{FILE, pthread_spinlock_t};

use crate::lock::{lock, try_lock, unlocked};
use crate::{by_caller, glibc, replace};

replace! {
    fn pthread_spin_lock(spin: *mut pthread_spinlock_t) -> c_int {
        by_caller(
            |current| lock(current, spin, || glibc::pthread_spin_trylock(spin), || Ok(Deadline::NEVER)),
            || glibc::pthread_spin_lock(spin),
        )
    }

    fn pthread_spin_trylock(spin: *mut pthread_spinlock_t) -> c_int {
        try_lock(|| glibc::pthread_spin_trylock(spin))
    }

    fn pthread_spin_unlock(spin: *mut pthread_spinlock_t) -> c_int {
        let status = glibc::pthread_spin_unlock(spin);
        // That was a plain store.
        fence(Ordering::SeqCst);
        unlocked(spin, 1, status)
    }

    fn flockfile(file: *mut FILE) -> () {
        let attempt = || if glibc::ftrylockfile(file) == 0 { 0 } else { libc::EBUSY };
        by_caller(|current| _ = lock(current, file, attempt, || Ok(Deadline::NEVER)), || glibc::flockfile(file));
    }

    fn ftrylockfile(file: *mut FILE) -> c_int {
        try_lock(|| glibc::ftrylockfile(file))
    }

    fn funlockfile(file: *mut FILE) -> () {
        glibc::funlockfile(file);
        unlocked(file, 1, 0);
    }
}
