//! Waiting without holding a core.
//!
//! A request that blocked in the kernel would take its core with it, and the request that it waits for might be queued
//! on that very core. So it *enlists* in the wait table under an address, and *parks*. Whoever wakes that address
//! marks it, and its dispatcher gives it another turn.
//!
//! Each function here needs a context that [can park](Current::can_park).

mod deadline;
pub mod descriptors;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::Nanos;

pub use self::deadline::Deadline;
use crate::current::Current;
use crate::suspension::ParkedFor;
use crate::waiters::Waiter;
pub use crate::waiters::{wake, wake_after_store, wake_everyone};

/// Some wakes never pass through the table. So a request that waits looks again by itself, and each time waits twice as long.
#[derive(Clone, Copy)]
pub struct Rechecks {
    first: Nanos,
    last: Nanos,
}

impl Rechecks {
    /// For what glibc's inner calls or another process may wake.
    pub const OFTEN: Self = Self { first: Nanos::from_micros(50), last: Nanos::from_millis(100) };
    /// For what only a raw system call could wake unseen. Thousands of idle threads may wait like this for hours.
    pub const RARELY: Self =
        Self { first: Nanos::from_millis(100), last: Nanos::from_millis(60_000) };
}

static RECHECKS: AtomicBool = AtomicBool::new(true);

/// For tests: no request of this process looks again by itself, so a wake that is lost is a hang.
pub fn disable_rechecks() {
    RECHECKS.store(false, Relaxed);
}

/// A request's entry in the wait table. From when it is made, a wake of its address finds the request.
pub struct Enlisted {
    waiter: Waiter,
    address: usize,
}

impl Enlisted {
    /// A request can have one at a time.
    pub fn new(current: &Current<'_>, address: usize) -> Self {
        current.waiter().enlist(address);
        Self { waiter: current.waiter(), address }
    }

    /// Whether the address has been woken.
    pub fn is_woken(&self) -> bool {
        !self.waiter.is_waiting()
    }

    /// Ends the wait, and says whether it was woken.
    pub fn withdraw(self) -> bool {
        let this = std::mem::ManuallyDrop::new(self);
        this.waiter.withdraw(this.address)
    }
}

impl Drop for Enlisted {
    fn drop(&mut self) {
        self.waiter.withdraw(self.address);
    }
}

/// Calls `attempt` until it succeeds, parking under `address` in between. It is told whether the request has just been
/// woken. `owner` gives the kernel's number for the thread that holds the lock, or zero. Returns `None` once `deadline`
/// has passed.
pub fn retry<T>(
    current: &Current<'_>,
    address: usize,
    deadline: Deadline,
    rechecks: Rechecks,
    owner: impl Fn() -> libc::pid_t,
    mut attempt: impl FnMut(bool) -> Option<T>,
) -> Option<T> {
    let mut recheck = rechecks.first;
    let mut woken = false;
    loop {
        if let Some(success) = attempt(woken) {
            return Some(success);
        }
        let remaining = deadline.remaining()?;
        let enlisted = Enlisted::new(current, address);
        // Whatever changes after this attempt finds the request in the table.
        if let Some(success) = attempt(false) {
            return Some(success);
        }
        let timeout = if RECHECKS.load(Relaxed) { remaining.min(recheck) } else { remaining };
        current.park(timeout, ParkedFor::Lock(Waiter::of_lock_holder(owner())));
        woken = enlisted.withdraw();
        current.handle_signals();
        recheck = if woken { rechecks.first } else { rechecks.last.min(recheck * 2) };
    }
}

/// Parks a request until something wakes it or `deadline` comes, or returns false if that has passed. The caller must
/// then [handle signals](Current::handle_signals).
pub fn park_until(current: &Current<'_>, deadline: Deadline, awaits: ParkedFor) -> bool {
    deadline.remaining().map(|remaining| current.park(remaining, awaits)).is_some()
}
