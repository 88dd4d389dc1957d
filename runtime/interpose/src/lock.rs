//! What every kind of lock has in common: try, park until it is free, and defer preemption while
//! it is held.

use std::ffi::c_int;

use concord_context::wait::{self, Deadline};
use concord_context::{Current, Hold};

/// A time long past, with which glibc's timed calls report errors but never wait.
pub(crate) const PAST: libc::timespec = libc::timespec { tv_sec: -1, tv_nsec: 0 };

/// Calls one of glibc's `trylock` functions.
#[inline]
pub(crate) fn try_lock(attempt: impl FnOnce() -> c_int) -> c_int {
    Current::with_suspendable(|current| {
        current.inspect(|current| current.begin_hold(Hold::Lock));
        let status = attempt();
        if !matches!(status, 0 | libc::EOWNERDEAD) {
            current.inspect(|current| current.end_hold(Hold::Lock));
        }
        status
    })
}

/// Calls `attempt` until it stops saying `EBUSY`. Before the first wait, `prepare` gives the
/// deadline, or an error.
#[inline]
pub(crate) fn lock<T>(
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
pub(crate) fn unlocked<T>(lock: *mut T, waiters: usize, status: c_int) -> c_int {
    if status == 0 {
        wait::wake(lock.addr(), waiters);
        Current::with_suspendable(|current| current.map(|current| current.end_hold(Hold::Lock)));
    }
    status
}
