//! What every kind of lock has in common: try, park until it is free, and defer preemption while
//! it is held.

use std::ffi::c_int;

use crate::context::{Current, Hold};
use crate::wait::{self, Deadline};

/// A time long past, with which glibc's timed calls report errors but never wait.
pub(super) const PAST: libc::timespec = libc::timespec { tv_sec: -1, tv_nsec: 0 };

/// Calls one of glibc's `trylock` functions.
#[inline]
pub(super) fn try_lock(attempt: impl FnOnce() -> c_int) -> c_int {
    Current::with(|current| {
        current.inspect(|current| current.hold(Hold::Lock));
        let status = attempt();
        if !matches!(status, 0 | libc::EOWNERDEAD) {
            current.inspect(|current| current.release(Hold::Lock));
        }
        status
    })
}

/// Calls `attempt` until it stops saying `EBUSY`. Before the first wait, `prepare` gives the
/// deadline, or an error.
#[inline]
pub(super) fn lock<T>(
    current: &Current<'_>,
    lock: *mut T,
    attempt: impl Fn() -> c_int,
    prepare: impl FnOnce() -> Result<Deadline, c_int>,
) -> c_int {
    let attempt = |_| Some(try_lock(&attempt)).filter(|&status| status != libc::EBUSY);
    attempt(false).unwrap_or_else(|| match prepare() {
        Ok(deadline) => {
            wait::retry(current, lock.addr(), deadline, attempt).unwrap_or(libc::ETIMEDOUT)
        }
        Err(status) => status,
    })
}

/// Takes the status of one of glibc's `unlock` functions. The lock may already be freed, but only
/// its address is used.
#[inline]
pub(super) fn unlocked<T>(lock: *mut T, waiters: usize, status: c_int) -> c_int {
    if status == 0 {
        wait::wake(lock.addr(), waiters);
        Current::with(|current| current.map(|current| current.release(Hold::Lock)));
    }
    status
}
