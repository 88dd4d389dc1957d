//! `pthread_mutex_t`, which is also C++'s `std::mutex`.

use std::ffi::c_int;

use concord_context::wait::Deadline;
use concord_context::{Current, Hold, blocking};
use libc::{clockid_t, pthread_mutex_t, timespec};

use crate::lock::{PAST, is_locked, try_lock, unlocked, wait_for, word};
use crate::{by_caller, glibc, replace};

const OWNER_WORD: usize = 2;
const KIND_WORD: usize = 4;
const TYPE_BITS: c_int = 0b11;
/// Priority inheritance, and priority ceilings.
const PRIORITY_BITS: c_int = 0b110_0000;

/// Whether the kernel must know which thread holds the mutex. A request then holds it only at home.
#[inline]
unsafe fn lends_priority(mutex: *mut pthread_mutex_t) -> bool {
    // SAFETY: the caller passes a mutex.
    unsafe { word(mutex, KIND_WORD) & PRIORITY_BITS != 0 }
}

#[cold]
fn lock_at_home(lock: impl FnOnce() -> c_int) -> c_int {
    Current::with_body(|current| {
        current.inspect(|current| current.stay_at_home_across_waits());
        let status = lock();
        if !is_locked(status) {
            current.inspect(|current| current.end_stay_at_home());
        }
        status
    })
}

#[inline]
unsafe fn lock_until(
    mutex: *mut pthread_mutex_t,
    deadline: impl FnOnce() -> Result<Deadline, c_int>,
    in_glibc: impl Fn() -> c_int,
) -> c_int {
    // SAFETY: the caller passes a mutex.
    unsafe {
        if lends_priority(mutex) {
            return lock_at_home(in_glibc);
        }
        let attempt = || try_lock(Hold::Lock, || glibc::pthread_mutex_trylock(mutex));
        let as_request = |current: &Current<'_>| match attempt() {
            libc::EBUSY if refuses_relock(mutex) => libc::EDEADLK,
            libc::EBUSY => {
                wait_for(current, mutex, deadline(), || word(mutex, OWNER_WORD), attempt)
            }
            status => status,
        };
        by_caller(as_request, || try_lock(Hold::Lock, in_glibc))
    }
}

/// Whether this is an error-checking mutex that the caller holds, which `trylock` does not tell.
#[cold]
unsafe fn refuses_relock(mutex: *mut pthread_mutex_t) -> bool {
    // SAFETY: the caller passes a mutex, which is only unlocked here if this has locked it.
    unsafe {
        if word(mutex, KIND_WORD) & TYPE_BITS != libc::PTHREAD_MUTEX_ERRORCHECK {
            return false;
        }
        let attempt = || glibc::pthread_mutex_clocklock(mutex, libc::CLOCK_REALTIME, &PAST);
        let status = try_lock(Hold::Lock, attempt);
        if status == 0 {
            pthread_mutex_unlock(mutex);
        }
        status == libc::EDEADLK
    }
}

replace! {
    fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
        lock_until(mutex, || Ok(Deadline::NEVER), || glibc::pthread_mutex_lock(mutex))
    }

    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int {
        let attempt = || glibc::pthread_mutex_trylock(mutex);
        if lends_priority(mutex) { lock_at_home(attempt) } else { try_lock(Hold::Lock, attempt) }
    }

    fn pthread_mutex_clocklock(mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int {
        lock_until(mutex, || Deadline::at(clock, &*time), || glibc::pthread_mutex_clocklock(mutex, clock, time))
    }

    fn pthread_mutex_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        pthread_mutex_clocklock(mutex, libc::CLOCK_REALTIME, time)
    }

    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        if !lends_priority(mutex) {
            return unlocked(Hold::Lock, mutex, 1, glibc::pthread_mutex_unlock(mutex));
        }
        // The request is at home already, unless an earlier one locked it.
        let status = blocking(|| glibc::pthread_mutex_unlock(mutex));
        Current::with_body(|current| current.filter(|_| status == 0).map(Current::end_stay_at_home));
        status
    }
}
