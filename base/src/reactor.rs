//! The one place where a dispatcher hears of descriptors, and where it sleeps.
//!
//! It serves a transport's sockets and the descriptors that parked requests wait for. Events are edge-triggered, so
//! whoever gets one must remember it until it has been acted on. An event may also come for a descriptor that has been
//! closed, if a forked child has a copy. So every event is no more than a hint.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::buffer::spare_capacity;
pub use rustix::event::epoll::EventFlags;
use rustix::event::epoll::{self, EventData};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::Nanos;

const EVENTS_AT_ONCE: usize = 128;

/// An event's top two bits say who it is for. Both are clear for a transport's.
const WAKER: u64 = 1 << 63;
const WAITER: u64 = 1 << 62;

/// Adds descriptors to a [`Reactor`], from any thread.
#[derive(Debug)]
pub struct Registry {
    epoll: OwnedFd,
    /// How many requests wait for a descriptor now.
    waiters: AtomicUsize,
}

impl Registry {
    /// Has [`Reactor::poll`] report `descriptor` under `token`, which must be below 2^62, until it is closed.
    pub fn watch(&self, descriptor: impl AsFd, token: u64, interest: EventFlags) -> io::Result<()> {
        debug_assert!(token < WAITER);
        Ok(self.add(descriptor, token, interest)?)
    }

    /// Has the reactor's `wake_waiters` called whenever `descriptor` becomes readable, writable or broken, for at least
    /// as long as the result is kept. Fails for a descriptor that epoll does not take, such as a regular file.
    pub fn watch_for_waiter(&self, descriptor: BorrowedFd<'_>) -> io::Result<WaiterWatch<'_>> {
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::PRI | EventFlags::RDHUP;
        match self.add(descriptor, WAITER | descriptor.as_raw_fd() as u64, interest) {
            // It stays registered after a wait, for other waiters and for the next.
            Ok(()) | Err(Errno::EXIST) => {
                self.waiters.fetch_add(1, Relaxed);
                Ok(WaiterWatch(self))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn add(&self, descriptor: impl AsFd, data: u64, interest: EventFlags) -> Result<(), Errno> {
        epoll::add(&self.epoll, descriptor, EventData::new_u64(data), interest | EventFlags::ET)
    }
}

/// See [`Registry::watch_for_waiter`].
#[derive(Debug)]
pub struct WaiterWatch<'a>(&'a Registry);

impl Drop for WaiterWatch<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Relaxed);
    }
}

/// An epoll instance. Once made, it never allocates.
pub struct Reactor {
    registry: Arc<Registry>,
    events: Vec<epoll::Event>,
    wake_waiters: fn(RawFd, EventFlags),
    /// `None` after a sleep, whose cause must be taken before the next sleep can block.
    polled_at: Option<Nanos>,
    has_polled: bool,
}

// SAFETY: an event could hold a pointer, but these hold only numbers.
unsafe impl Send for Reactor {}

impl Reactor {
    /// Each write to `waker`, an eventfd, ends a [`sleep`](Self::sleep). Nothing reads it, so several reactors can
    /// share one.
    pub fn new(waker: BorrowedFd<'_>, wake_waiters: fn(RawFd, EventFlags)) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let registry = Arc::new(Registry { epoll, waiters: AtomicUsize::new(0) });
        registry.add(waker, WAKER, EventFlags::IN)?;
        let events = Vec::with_capacity(EVENTS_AT_ONCE);
        Ok(Self { registry, events, wake_waiters, polled_at: None, has_polled: false })
    }

    /// For adding descriptors.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// Wakes the waiters whose descriptors have events, and returns the transport's. Does nothing, and returns `None`,
    /// if the last poll was within `interval`.
    #[inline]
    pub fn poll(
        &mut self,
        now: Nanos,
        interval: Nanos,
    ) -> Option<impl Iterator<Item = (u64, EventFlags)>> {
        if self.polled_at.is_some_and(|last| now.since(last) < interval) {
            return None;
        }
        self.polled_at = Some(now);
        self.has_polled = true;
        self.events.clear();
        // With a valid descriptor and no waiting, it cannot fail.
        let _ = epoll::wait(
            &self.registry.epoll,
            spare_capacity(&mut self.events),
            Some(&Timespec::default()),
        );
        let events = self.events.iter().map(|event| (event.data.u64(), event.flags));
        for (data, flags) in events.clone().filter(|(data, _)| data & WAITER != 0) {
            (self.wake_waiters)((data ^ WAITER) as RawFd, flags);
        }
        Some(events.filter(|&(data, _)| data < WAITER))
    }

    /// The same for a transport that watches no descriptor. It makes no system call unless a request waits for one.
    #[inline]
    pub fn poll_for_waiters(&mut self, now: Nanos, interval: Nanos) {
        if self.polled_at.is_none() || self.registry.waiters.load(Relaxed) > 0 {
            std::hint::cold_path();
            self.poll(now, interval);
        }
    }

    /// Whether it has made a system call since this was last asked.
    #[inline]
    pub fn take_has_polled(&mut self) -> bool {
        std::mem::take(&mut self.has_polled)
    }

    /// Returns when there is an event, on a signal, or after `timeout`. The next poll takes the event.
    pub fn sleep(&mut self, timeout: Nanos) {
        // `epoll_wait` would round the timeout up to a millisecond.
        let timeout = Timespec::try_from(std::time::Duration::from(timeout)).ok();
        let epoll = PollFd::new(&self.registry.epoll, PollFlags::IN);
        let _ = rustix::event::poll(&mut [epoll], timeout.as_ref());
        self.polled_at = None;
    }
}
