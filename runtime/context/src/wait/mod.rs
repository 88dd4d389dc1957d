//! Waiting without holding a core.
//!
//! A request that blocked in the kernel would take its core with it, and the request it waits for
//! might be queued on that very core. So it enlists in the [`table`] under the address it waits on,
//! and parks. Whoever wakes that address marks it, and its dispatcher makes it runnable again.

mod deadline;
mod parked;
mod table;
mod waiters;

use concord_base::Nanos;

pub(crate) use self::deadline::Deadline;
pub(crate) use self::parked::Parked;
pub(crate) use self::waiters::{MAX_WAITERS, Waiter, Waiters, wake, wake_everyone};
use crate::context::Current;

/// About a microsecond: if the holder is running on another core, that is usually enough.
const SPINS: u32 = 30;

/// Some wakes never pass through the table: those inside glibc, from other processes, or by a raw
/// system call. So a parked request looks again by itself, soon at first and then ever more rarely.
const FIRST_RECHECK: Nanos = Nanos::from_micros(50);
const LAST_RECHECK: Nanos = Nanos::from_millis(100);

/// Calls `attempt` until it succeeds, parking under `address` in between. It is told whether the
/// request has just been woken. Returns `None` once `deadline` has passed.
pub(crate) fn retry<T>(
    current: &Current<'_>,
    address: usize,
    deadline: Deadline,
    mut attempt: impl FnMut(bool) -> Option<T>,
) -> Option<T> {
    let mut recheck = FIRST_RECHECK;
    let mut woken = false;
    loop {
        for _ in 0..SPINS {
            if let Some(success) = attempt(woken) {
                return Some(success);
            }
            std::hint::spin_loop();
        }
        let remaining = deadline.remaining()?;
        current.waiter.enlist(address);
        // Whatever changes after this attempt finds the request in the table.
        let success = attempt(false);
        if success.is_none() {
            current.park(remaining.min(recheck), true);
        }
        woken = current.waiter.withdraw(address);
        if success.is_some() {
            return success;
        }
        recheck = if woken { FIRST_RECHECK } else { LAST_RECHECK.min(recheck * 2) };
    }
}

/// Parks a request that has enlisted under `address` until it is woken, or `deadline` has passed.
/// Withdraws it, and says whether it was woken.
pub(crate) fn until_woken(current: &Current<'_>, address: usize, deadline: Deadline) -> bool {
    while current.waiter.is_waiting()
        && let Some(remaining) = deadline.remaining()
    {
        current.park(remaining, false);
    }
    current.waiter.withdraw(address)
}

/// Parks a request until `deadline`.
pub(crate) fn sleep(current: &Current<'_>, deadline: Deadline) {
    // Nothing else waits on the address of a local.
    let address = (&raw const deadline).addr();
    while deadline.remaining().is_some() {
        current.waiter.enlist(address);
        until_woken(current, address, deadline);
    }
}
