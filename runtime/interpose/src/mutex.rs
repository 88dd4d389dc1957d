//! `pthread_mutex_t`, which is also C++'s `std::mutex`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use concord_context::Current;
use concord_context::wait::Deadline;
use libc::{clockid_t, pthread_mutex_t, timespec};

use crate::lock::{PAST, lock, try_lock, unlocked};
use crate::{by_caller, glibc, replace};

#[inline]
unsafe fn lock_until(
    current: &Current<'_>,
    mutex: *mut pthread_mutex_t,
    deadline: impl FnOnce() -> Result<Deadline, c_int>,
) -> c_int {
    // SAFETY: the caller passes a mutex.
    unsafe {
        let prepare = || if refuses_relock(mutex) { Err(libc::EDEADLK) } else { deadline() };
        lock(current, mutex, || glibc::pthread_mutex_trylock(mutex), prepare)
    }
}

/// Whether this is an error-checking mutex that the caller holds, which `trylock` does not tell.
#[cold]
unsafe fn refuses_relock(mutex: *mut pthread_mutex_t) -> bool {
    // Static initialisers compile the place of `__kind` into programs, so it cannot change.
    const KIND_WORD: usize = 4;
    // SAFETY: the word is inside the mutex, and glibc too accesses it atomically. The mutex is only
    // unlocked if this has locked it.
    unsafe {
        let kind = AtomicI32::from_ptr(mutex.cast::<i32>().add(KIND_WORD)).load(Ordering::Relaxed);
        if kind & 3 != libc::PTHREAD_MUTEX_ERRORCHECK {
            return false;
        }
        let status =
            try_lock(|| glibc::pthread_mutex_clocklock(mutex, libc::CLOCK_REALTIME, &PAST));
        if status == 0 {
            pthread_mutex_unlock(mutex);
        }
        status == libc::EDEADLK
    }
}

replace! {
    fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
        by_caller(|current| lock_until(current, mutex, || Ok(Deadline::NEVER)), || glibc::pthread_mutex_lock(mutex))
    }

    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int {
        try_lock(|| glibc::pthread_mutex_trylock(mutex))
    }

    fn pthread_mutex_clocklock(mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int {
        by_caller(
            |current| lock_until(current, mutex, || Deadline::at(clock, &*time)),
            || glibc::pthread_mutex_clocklock(mutex, clock, time),
        )
    }

    fn pthread_mutex_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        pthread_mutex_clocklock(mutex, libc::CLOCK_REALTIME, time)
    }

    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        unlocked(mutex, 1, glibc::pthread_mutex_unlock(mutex))
    }
}
