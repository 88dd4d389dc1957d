//! A timer that is a descriptor. Unlike a sleep's timeout, it has no slack and any thread can move it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::Nanos;
use crate::set_aside::Descriptor;

/// It goes off once for each time that it is set.
#[derive(Debug)]
pub struct Timer(Descriptor);

impl Timer {
    /// A timer that is not set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Descriptor::from(timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC,
        )?)))
    }

    /// Replaces any earlier setting.
    pub fn set(&self, span: Nanos) {
        // To the kernel, zero means never.
        self.replace(span.max(Nanos(1)).into());
    }

    /// Undoes any setting.
    pub fn cancel(&self) {
        self.replace(Duration::ZERO);
    }

    fn replace(&self, span: Duration) {
        let it_value =
            Timespec { tv_sec: span.as_secs() as i64, tv_nsec: span.subsec_nanos().into() };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // With a valid descriptor and time, it cannot fail.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }

    /// Returns when it has gone off, or on a signal.
    pub fn wait(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
