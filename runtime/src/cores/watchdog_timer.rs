//! What wakes the watchdog.
//!
//! A thread that woke every millisecond would take a core from the server each time. So the dispatcher keeps pushing a timer
//! back while every core is alive, and fires it when one is not. It runs out only if no core is left to run rounds.
//!
//! Being prompt has two costs. Most silent cores have only lost their CPU for a moment, and the watchdog then takes another
//! CPU as well. And moving a timer that is due before the kernel's next tick reprograms the hardware, which has taken 15 µs on
//! a virtual machine, against 0.6 µs for a later one. So the watchdog is *wary* only in a server whose requests do get stuck.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::timer::Timer;
use concord_base::{Nanos, set_aside};

/// The kernel's usual tick, and about the longest that it lets a rival keep a CPU.
const TICK: Nanos = Nanos::from_millis(4);
const WARY_FOR: Nanos = Nanos::from_millis(10_000);

pub(super) struct WatchdogTimer {
    timer: Timer,
    wary_until: AtomicU64,
}

impl WatchdogTimer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { timer: Timer::new()?, wary_until: AtomicU64::new(0) })
    }

    /// Whether it is in a program that does not know of it.
    pub(super) fn is_set_aside(&self) -> bool {
        set_aside::contains(self.timer.as_fd().as_raw_fd())
    }

    pub(super) fn set(&self, span: Nanos) {
        self.timer.set(span);
    }

    pub(super) fn cancel(&self) {
        self.timer.cancel();
    }

    pub(super) fn wait(&self) {
        self.timer.wait();
    }

    /// How much longer than a `--watchdog` of `limit` a core may be silent now.
    pub(super) fn grace(&self, limit: Nanos, now: Nanos) -> Nanos {
        if now.0 < self.wary_until.load(Relaxed) {
            Nanos::ZERO
        } else {
            TICK.since(Nanos(limit.0 / 2))
        }
    }

    pub(super) fn handle_eviction(&self, now: Nanos) {
        self.wary_until.store((now + WARY_FOR).0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_a_grace_unless_a_request_has_lately_been_stuck() {
        let (timer, millis) = (WatchdogTimer::new().unwrap(), Nanos::from_millis);
        assert_eq!(timer.grace(millis(1), millis(5)), Nanos::from_micros(3_500));
        assert_eq!(timer.grace(millis(20), millis(5)), Nanos::ZERO);
        timer.handle_eviction(millis(5));
        assert_eq!(timer.grace(millis(1), millis(9_000)), Nanos::ZERO);
        assert!(timer.grace(millis(1), millis(11_000)) > Nanos::ZERO);
    }
}
