//! Spin locks, the locks of `FILE`s, and `pthread_once`, which is also C++'s `std::call_once`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering, fence};

use libc::{FILE, pthread_once_t, pthread_spinlock_t};

use super::lock::{lock, try_lock, unlocked};
use super::{by_caller, glibc, replace};
use crate::wait::{self, Deadline};

/// The bit that glibc sets in a `pthread_once_t` while the routine runs, and the one for afterwards.
const ONCE_RUNNING: i32 = 1;
const ONCE_DONE: i32 = 2;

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

    fn pthread_once(once: *mut pthread_once_t, routine: extern "C-unwind" fn()) -> c_int {
        let state = || AtomicI32::from_ptr(once.cast()).load(Ordering::Acquire);
        if state() & ONCE_DONE != 0 {
            return 0;
        }
        let status = by_caller(
            |current| {
                let _guard = crate::no_preempt();
                wait::retry(current, once.addr(), Deadline::NEVER, |_| (state() & ONCE_RUNNING == 0).then_some(()));
                glibc::pthread_once(once, routine)
            },
            || glibc::pthread_once(once, routine),
        );
        fence(Ordering::SeqCst);
        wait::wake(once.addr(), usize::MAX);
        status
    }
}
