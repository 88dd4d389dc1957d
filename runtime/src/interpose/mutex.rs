//! `pthread_mutex_t`, which is also C++'s `std::mutex`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use libc::{clockid_t, pthread_mutex_t, timespec};

use super::glibc;
use crate::context::Current;
use crate::wait::{self, Deadline};

/// Takes the lock if it is free, and then defers preemption.
#[inline]
unsafe fn try_lock(current: &Current<'_>, mutex: *mut pthread_mutex_t) -> c_int {
    current.hold();
    // SAFETY: the caller passes a mutex.
    let status = unsafe { glibc::pthread_mutex_trylock(mutex) };
    if !matches!(status, 0 | libc::EOWNERDEAD) {
        current.release();
    }
    status
}

#[inline]
unsafe fn lock(
    current: &Current<'_>,
    mutex: *mut pthread_mutex_t,
    deadline: impl FnOnce() -> Result<Deadline, c_int>,
) -> c_int {
    // SAFETY: the caller passes a mutex.
    let attempt =
        |_| Some(unsafe { try_lock(current, mutex) }).filter(|&status| status != libc::EBUSY);
    attempt(false).unwrap_or_else(|| {
        // SAFETY: as above.
        if unsafe { refuses_relock(mutex) } {
            return libc::EDEADLK;
        }
        match deadline() {
            Ok(deadline) => {
                wait::retry(current, mutex.addr(), deadline, attempt).unwrap_or(libc::ETIMEDOUT)
            }
            Err(status) => status,
        }
    })
}

/// Whether this is an error-checking mutex that the caller holds, which `trylock` does not tell.
#[cold]
unsafe fn refuses_relock(mutex: *mut pthread_mutex_t) -> bool {
    // Static initialisers compile the place of `__kind` into programs, so it cannot change.
    const KIND_WORD: usize = 4;
    const PAST: timespec = timespec { tv_sec: -1, tv_nsec: 0 };
    // SAFETY: the word is inside the mutex, and glibc too accesses it atomically.
    let kind =
        unsafe { AtomicI32::from_ptr(mutex.cast::<i32>().add(KIND_WORD)) }.load(Ordering::Relaxed);
    if kind & 3 != libc::PTHREAD_MUTEX_ERRORCHECK {
        return false;
    }
    // SAFETY: the caller passes a mutex, and it is only unlocked if this has locked it.
    unsafe {
        let status = glibc::pthread_mutex_clocklock(mutex, libc::CLOCK_REALTIME, &PAST);
        if status == 0 {
            glibc::pthread_mutex_unlock(mutex);
        }
        status == libc::EDEADLK
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    Current::with(|current| unsafe {
        match current {
            Some(current) => lock(current, mutex, || Ok(Deadline::NEVER)),
            None => glibc::pthread_mutex_lock(mutex),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    Current::with(|current| unsafe {
        match current {
            Some(current) => try_lock(current, mutex),
            None => glibc::pthread_mutex_trylock(mutex),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_clocklock(
    mutex: *mut pthread_mutex_t,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    Current::with(|current| unsafe {
        match current {
            Some(current) => lock(current, mutex, || Deadline::at(clock, &*time)),
            None => glibc::pthread_mutex_clocklock(mutex, clock, time),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_timedlock(
    mutex: *mut pthread_mutex_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    unsafe { pthread_mutex_clocklock(mutex, libc::CLOCK_REALTIME, time) }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: the caller keeps glibc's contract.
    let status = unsafe { glibc::pthread_mutex_unlock(mutex) };
    if status == 0 {
        // The mutex may already be freed, but only its address is used.
        wait::wake(mutex.addr(), 1);
        Current::with(|current| current.map(Current::release));
    }
    status
}
