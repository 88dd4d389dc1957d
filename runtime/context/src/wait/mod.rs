//! Waiting without holding a core.
//!
//! A request that blocked in the kernel would take its core with it, and the request that it waits for might be queued
//! on that very core. So it *enlists* in the wait table under an address, and *parks*. Whoever wakes that address
//! marks it, and its dispatcher gives it another turn.
//!
//! Each function here needs a context from [`Current::with_suspendable`].

mod deadline;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::Nanos;

pub use self::deadline::Deadline;
use crate::current::Current;
pub use crate::waiters::{wake, wake_after_store, wake_everyone};

/// A `pause` takes from 10 to 140 cycles, so these take about a microsecond at most. A lock whose holder is running on
/// another core is usually free by then, and parking and resuming would take about as long.
const SPINS: u32 = 30;

/// Some wakes never pass through the table: those inside glibc, from other processes, or by a raw system call. So a
/// request that waits for a lock looks again by itself, soon at first and then ever more rarely.
const FIRST_RECHECK: Nanos = Nanos::from_micros(50);
const LAST_RECHECK: Nanos = Nanos::from_millis(100);

static RECHECKS: AtomicBool = AtomicBool::new(true);

/// For tests: no request of this process looks again by itself, so a wake that is lost is a hang.
pub fn disable_rechecks() {
    RECHECKS.store(false, Relaxed);
}

/// Calls `attempt` until it succeeds, parking under `address` in between. It is told whether the request has just been
/// woken. Returns `None` once `deadline` has passed.
pub fn retry<T>(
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
        current.waiter().enlist(address);
        // Whatever changes after this attempt finds the request in the table.
        let success = attempt(false);
        if success.is_none() {
            current.park(
                if RECHECKS.load(Relaxed) { remaining.min(recheck) } else { remaining },
                true,
            );
        }
        woken = current.waiter().withdraw(address);
        if success.is_some() {
            return success;
        }
        recheck = if woken { FIRST_RECHECK } else { LAST_RECHECK.min(recheck * 2) };
    }
}

/// Parks a request that has enlisted under `address` until it is woken, or `deadline` has passed.
/// Withdraws it, and says whether it was woken.
pub fn until_woken(current: &Current<'_>, address: usize, deadline: Deadline) -> bool {
    while current.waiter().is_waiting()
        && let Some(remaining) = deadline.remaining()
    {
        current.park(remaining, false);
    }
    current.waiter().withdraw(address)
}

/// Parks a request until `deadline`.
pub fn sleep(current: &Current<'_>, deadline: Deadline) {
    while let Some(remaining) = deadline.remaining() {
        current.park(remaining, false);
    }
}

/// Calls `attempt`, which must not block, until it succeeds. In between, the request parks until `descriptor` has an
/// event. Returns `None` once `deadline` has passed, and fails if epoll does not take the descriptor.
pub fn for_descriptor<T>(
    current: &Current<'_>,
    descriptor: BorrowedFd<'_>,
    deadline: Deadline,
    mut attempt: impl FnMut() -> Option<T>,
) -> io::Result<Option<T>> {
    let _watch = current.identity.registry.watch_for_waiter(descriptor)?;
    let address = address_of(descriptor.as_raw_fd());
    loop {
        current.waiter().enlist(address);
        if let Some(success) = attempt() {
            current.waiter().withdraw(address);
            return Ok(Some(success));
        }
        if !until_woken(current, address, deadline) {
            return Ok(None);
        }
    }
}

/// What a reactor calls when `descriptor` has an event.
pub fn wake_descriptor(descriptor: RawFd) {
    wake_after_store(address_of(descriptor), usize::MAX);
}

/// This lies in the kernel's half of the address space, where no lock can be.
fn address_of(descriptor: RawFd) -> usize {
    1 << 63 | descriptor as usize
}
