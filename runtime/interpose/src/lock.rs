//! What every kind of lock has in common: try, park until it is free, and defer preemption while
//! it is held.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use concord_context::wait::{self, Deadline, Rechecks};
use concord_context::{Current, Hold};

/// A time long past, with which glibc's timed calls report errors but never wait.
pub(crate) const PAST: libc::timespec = libc::timespec { tv_sec: -1, tv_nsec: 0 };

/// A `pause` takes from 10 to 140 cycles, so these take under a microsecond. A lock whose holder is running on another core is
/// usually free by then, and parking and resuming would take about as long.
const SPINS: u32 = 15;

/// Whether a call that locks has done so.
pub(crate) fn is_locked(status: c_int) -> bool {
    matches!(status, 0 | libc::EOWNERDEAD)
}

/// Reads one of the 32-bit words of a lock. Static initialisers compile their places into programs, so those cannot
/// change.
///
/// # Safety
/// The word must be inside the lock.
#[inline]
pub(crate) unsafe fn word<T>(lock: *mut T, index: usize) -> i32 {
    // SAFETY: passed on to the caller. glibc too accesses these words atomically.
    unsafe { AtomicI32::from_ptr(lock.cast::<i32>().add(index)).load(Ordering::Relaxed) }
}

/// Calls one of glibc's functions that lock. If it does, the request has `hold`.
#[inline]
pub(crate) fn try_lock(hold: Hold, attempt: impl FnOnce() -> c_int) -> c_int {
    Current::with_body(|current| {
        current.inspect(|current| current.begin_hold(hold));
        let status = attempt();
        if !is_locked(status) {
            current.inspect(|current| current.end_hold(hold));
        }
        status
    })
}

/// Parks between calls of `attempt` until it stops saying `EBUSY`. See [`wait::retry`] for `owner`.
#[cold]
pub(crate) fn wait_for<T>(
    current: &Current<'_>,
    lock: *mut T,
    deadline: Result<Deadline, c_int>,
    owner: impl Fn() -> libc::pid_t,
    attempt: impl Fn() -> c_int,
) -> c_int {
    let attempt = |_| {
        let statuses = (0..SPINS).map(|_| attempt());
        statuses.inspect(|_| std::hint::spin_loop()).find(|&status| status != libc::EBUSY)
    };
    match deadline {
        Ok(deadline) => {
            wait::retry(current, lock.addr(), deadline, Rechecks::OFTEN, owner, attempt)
                .unwrap_or(libc::ETIMEDOUT)
        }
        Err(status) => status,
    }
}

/// For a futex or a semaphore, which no inner call of glibc's wakes.
pub(crate) fn rechecks(is_private: bool) -> Rechecks {
    if is_private && !crate::bypass::is_possible() { Rechecks::RARELY } else { Rechecks::OFTEN }
}

/// Takes the status of one of glibc's `unlock` functions. The lock may already be freed, but only
/// its address is used.
#[inline]
pub(crate) fn unlocked<T>(hold: Hold, lock: *mut T, waiters: usize, status: c_int) -> c_int {
    if status == 0 {
        wait::wake(lock.addr(), waiters);
        Current::with_body(|current| current.map(|current| current.end_hold(hold)));
    }
    status
}
