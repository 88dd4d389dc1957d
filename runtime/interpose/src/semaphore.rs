//! `sem_t`. Whoever waits need not be whoever posts, so holding one defers nothing.

use std::ffi::c_int;

use concord_context::wait::{self, Deadline};
use concord_context::{Current, errno};
use libc::{clockid_t, sem_t, timespec};

use crate::lock::{rechecks, word};
use crate::{by_caller, cancellation, glibc, is_interrupted, replace, with_errno};

/// It is zero unless other processes may post.
const SHARED_WORD: usize = 2;

unsafe fn wait_until(
    current: &Current<'_>,
    semaphore: *mut sem_t,
    deadline: Result<Deadline, c_int>,
) -> c_int {
    let before = errno::get();
    current.take_interruption();
    let outcome = deadline.and_then(|deadline| {
        let attempt = |_| {
            cancellation::act();
            // SAFETY: the caller passes a semaphore.
            if unsafe { libc::sem_trywait(semaphore) } == 0 {
                return Some(Ok(()));
            }
            is_interrupted(current, deadline.is_never()).then_some(Err(libc::EINTR))
        };
        // SAFETY: the caller passes a semaphore.
        let rechecks = rechecks(unsafe { word(semaphore, SHARED_WORD) } == 0);
        wait::retry(current, semaphore.addr(), deadline, rechecks, || 0, attempt)
            .unwrap_or(Err(libc::ETIMEDOUT))
    });
    errno::set(before);
    with_errno(outcome)
}

replace! {
    fn sem_wait(semaphore: *mut sem_t) -> c_int {
        by_caller(|current| wait_until(current, semaphore, Ok(Deadline::NEVER)), || glibc::sem_wait(semaphore))
    }

    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int {
        by_caller(
            |current| wait_until(current, semaphore, Deadline::at(clock, &*time)),
            || glibc::sem_clockwait(semaphore, clock, time),
        )
    }

    fn sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int {
        sem_clockwait(semaphore, libc::CLOCK_REALTIME, time)
    }

    fn sem_post(semaphore: *mut sem_t) -> c_int {
        let status = glibc::sem_post(semaphore);
        wait::wake(semaphore.addr(), 1);
        status
    }
}
