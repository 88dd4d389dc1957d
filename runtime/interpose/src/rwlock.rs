//! `pthread_rwlock_t`, which is also C++'s `std::shared_mutex`.

use std::ffi::c_int;

use concord_context::Current;
use concord_context::wait::Deadline;
use libc::{CLOCK_REALTIME, clockid_t, pthread_rwlock_t, timespec};

use crate::lock::{PAST, lock, try_lock, unlocked};
use crate::{by_caller, glibc, replace};

type Attempt = unsafe fn(*mut pthread_rwlock_t) -> c_int;
const READ: Attempt = glibc::pthread_rwlock_tryrdlock;
const WRITE: Attempt = glibc::pthread_rwlock_trywrlock;

unsafe fn lock_until(
    current: &Current<'_>,
    rwlock: *mut pthread_rwlock_t,
    attempt: Attempt,
    deadline: Result<Deadline, c_int>,
) -> c_int {
    // SAFETY: the caller passes a lock, which is only unlocked here if this has locked it.
    unsafe {
        // Only a call that could wait tells whether the caller is itself the writer.
        let prepare = || match try_lock(|| {
            glibc::pthread_rwlock_clockrdlock(rwlock, CLOCK_REALTIME, &PAST)
        }) {
            libc::EDEADLK => Err(libc::EDEADLK),
            0 => {
                pthread_rwlock_unlock(rwlock);
                deadline
            }
            _ => deadline,
        };
        lock(current, rwlock, || attempt(rwlock), prepare)
    }
}

replace! {
    fn pthread_rwlock_rdlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        by_caller(|current| lock_until(current, rwlock, READ, Ok(Deadline::NEVER)), || glibc::pthread_rwlock_rdlock(rwlock))
    }

    fn pthread_rwlock_wrlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        by_caller(|current| lock_until(current, rwlock, WRITE, Ok(Deadline::NEVER)), || glibc::pthread_rwlock_wrlock(rwlock))
    }

    fn pthread_rwlock_tryrdlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        try_lock(|| READ(rwlock))
    }

    fn pthread_rwlock_trywrlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        try_lock(|| WRITE(rwlock))
    }

    fn pthread_rwlock_clockrdlock(rwlock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int {
        by_caller(
            |current| lock_until(current, rwlock, READ, Deadline::at(clock, &*time)),
            || glibc::pthread_rwlock_clockrdlock(rwlock, clock, time),
        )
    }

    fn pthread_rwlock_clockwrlock(rwlock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int {
        by_caller(
            |current| lock_until(current, rwlock, WRITE, Deadline::at(clock, &*time)),
            || glibc::pthread_rwlock_clockwrlock(rwlock, clock, time),
        )
    }

    fn pthread_rwlock_timedrdlock(rwlock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
        pthread_rwlock_clockrdlock(rwlock, CLOCK_REALTIME, time)
    }

    fn pthread_rwlock_timedwrlock(rwlock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
        pthread_rwlock_clockwrlock(rwlock, CLOCK_REALTIME, time)
    }

    fn pthread_rwlock_unlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        // The table does not know readers from writers.
        unlocked(rwlock, usize::MAX, glibc::pthread_rwlock_unlock(rwlock))
    }
}
