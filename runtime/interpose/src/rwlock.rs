//! `pthread_rwlock_t`, which is also C++'s `std::shared_mutex`.

use std::ffi::c_int;

use concord_context::wait::Deadline;
use concord_context::{Current, Hold, blocking};
use libc::{CLOCK_REALTIME, clockid_t, pthread_rwlock_t, timespec};

use crate::lock::{PAST, try_lock, unlocked, wait_for, word};
use crate::{by_caller, glibc, replace};

const WRITER_WORD: usize = 6;
const KIND_WORD: usize = 12;
/// `PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP`, the only kind that glibc treats differently.
const PREFERS_WRITERS: c_int = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

unsafe fn attempt(rwlock: *mut pthread_rwlock_t, access: Access) -> c_int {
    // SAFETY: the caller passes a lock.
    try_lock(Hold::Lock, || unsafe {
        match access {
            Access::Read => glibc::pthread_rwlock_tryrdlock(rwlock),
            Access::Write => glibc::pthread_rwlock_trywrlock(rwlock),
        }
    })
}

/// Whether the caller is itself the writer, which only a call that could wait tells.
unsafe fn refuses_relock(rwlock: *mut pthread_rwlock_t) -> bool {
    // SAFETY: the caller passes a lock, which is only unlocked here if this has locked it.
    unsafe {
        let attempt = || glibc::pthread_rwlock_clockrdlock(rwlock, CLOCK_REALTIME, &PAST);
        let status = try_lock(Hold::Lock, attempt);
        if status == 0 {
            pthread_rwlock_unlock(rwlock);
        }
        status == libc::EDEADLK
    }
}

unsafe fn lock_until(
    rwlock: *mut pthread_rwlock_t,
    access: Access,
    deadline: Result<Deadline, c_int>,
    in_glibc: impl Fn() -> c_int,
) -> c_int {
    // SAFETY: the caller passes a lock.
    let as_request = |current: &Current<'_>| unsafe {
        let attempt = || attempt(rwlock, access);
        match attempt() {
            // Only a writer that waits in glibc holds new readers back.
            libc::EBUSY
                if access == Access::Write && word(rwlock, KIND_WORD) == PREFERS_WRITERS =>
            {
                let status = try_lock(Hold::Lock, || blocking(&in_glibc));
                if status != 0 {
                    concord_context::wait::wake(rwlock.addr(), usize::MAX);
                }
                status
            }
            libc::EBUSY if refuses_relock(rwlock) => libc::EDEADLK,
            libc::EBUSY => {
                wait_for(current, rwlock, deadline, || word(rwlock, WRITER_WORD), attempt)
            }
            status => status,
        }
    };
    by_caller(as_request, || try_lock(Hold::Lock, &in_glibc))
}

replace! {
    fn pthread_rwlock_rdlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        lock_until(rwlock, Access::Read, Ok(Deadline::NEVER), || glibc::pthread_rwlock_rdlock(rwlock))
    }

    fn pthread_rwlock_wrlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        lock_until(rwlock, Access::Write, Ok(Deadline::NEVER), || glibc::pthread_rwlock_wrlock(rwlock))
    }

    fn pthread_rwlock_tryrdlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        attempt(rwlock, Access::Read)
    }

    fn pthread_rwlock_trywrlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        attempt(rwlock, Access::Write)
    }

    fn pthread_rwlock_clockrdlock(rwlock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int {
        lock_until(rwlock, Access::Read, Deadline::at(clock, &*time), || glibc::pthread_rwlock_clockrdlock(rwlock, clock, time))
    }

    fn pthread_rwlock_clockwrlock(rwlock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int {
        lock_until(rwlock, Access::Write, Deadline::at(clock, &*time), || glibc::pthread_rwlock_clockwrlock(rwlock, clock, time))
    }

    fn pthread_rwlock_timedrdlock(rwlock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
        pthread_rwlock_clockrdlock(rwlock, CLOCK_REALTIME, time)
    }

    fn pthread_rwlock_timedwrlock(rwlock: *mut pthread_rwlock_t, time: *const timespec) -> c_int {
        pthread_rwlock_clockwrlock(rwlock, CLOCK_REALTIME, time)
    }

    fn pthread_rwlock_unlock(rwlock: *mut pthread_rwlock_t) -> c_int {
        // The table does not know readers from writers.
        unlocked(Hold::Lock, rwlock, usize::MAX, glibc::pthread_rwlock_unlock(rwlock))
    }
}
