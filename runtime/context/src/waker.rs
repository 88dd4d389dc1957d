//! Wakes threads that sleep in a [`Reactor`].

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use concord_base::reactor::Reactor;
use rustix::event::{EventfdFlags, eventfd};

use crate::event_count::Sleepers;

/// All dispatchers share one. A lock does not know which server its waiters belong to, and a process rarely has more
/// than one.
static DISPATCHERS: OnceLock<Waker> = OnceLock::new();

/// Works as an [`EventCount`](crate::EventCount) does, with an eventfd in place of the futex.
#[derive(Debug)]
pub struct Waker {
    sleepers: Sleepers,
    eventfd: OwnedFd,
}

impl Waker {
    /// A waker that nobody sleeps on yet.
    pub fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { sleepers: Sleepers::default(), eventfd })
    }

    /// The one that [`wake_dispatchers`] notifies.
    pub fn of_dispatchers() -> io::Result<&'static Self> {
        let new = Self::new()?;
        Ok(DISPATCHERS.get_or_init(|| new))
    }

    /// A reactor whose sleep this waker can end. See [`Reactor::new`].
    pub fn new_reactor(&self, wake_waiters: fn(RawFd)) -> io::Result<Reactor> {
        Reactor::new(self.eventfd.as_fd(), wake_waiters)
    }

    /// Call after publishing work. It is async-signal-safe, and costs no system call unless somebody sleeps.
    #[inline]
    pub fn notify_all(&self) {
        if self.sleepers.need_waking() {
            let _ = rustix::io::write(&self.eventfd, &1_u64.to_ne_bytes());
        }
    }

    /// Runs `look_and_sleep`, which must poll its reactor, then look for work, and then sleep in the reactor. Polling
    /// clears earlier notifications. The one for any work that the look misses ends the sleep.
    pub fn wait(&self, look_and_sleep: impl FnOnce()) {
        self.sleepers.join(look_and_sleep);
    }
}

/// Call after publishing work for a dispatcher. It is async-signal-safe.
#[inline]
pub fn wake_dispatchers() {
    if let Some(waker) = DISPATCHERS.get() {
        waker.notify_all();
    }
}
