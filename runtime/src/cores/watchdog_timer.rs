//! The timer that wakes the watchdog.
//!
//! A thread that woke every millisecond would take a core from the server each time. So the dispatcher keeps pushing the
//! timer back while every core is alive, and the watchdog sleeps through all of that.

use std::io;
use std::os::fd::OwnedFd;

use concord_base::Nanos;
use concord_context::arch::syscall;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub(super) struct WatchdogTimer(OwnedFd);

impl WatchdogTimer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?))
    }

    /// Replaces any earlier setting.
    pub(super) fn set(&self, span: Nanos) {
        let libc::timespec { tv_sec, tv_nsec } = syscall::timespec(span);
        let once =
            Itimerspec { it_interval: Timespec::default(), it_value: Timespec { tv_sec, tv_nsec } };
        // With a valid descriptor and time, it cannot fail.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }

    pub(super) fn fire(&self) {
        self.set(Nanos(1));
    }

    pub(super) fn cancel(&self) {
        self.set(Nanos::ZERO);
    }

    /// Returns when it has fired, or on a signal.
    pub(super) fn wait(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
