//! The one place where a group hears of descriptors, and where its cores sleep.
//!
//! It serves a transport's sockets and the descriptors that parked requests wait for. Events are edge-triggered, so
//! whoever gets one must remember it until it has been acted on. An event may also come for a descriptor that has been
//! closed, if a forked child has a copy. So every event is no more than a hint.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::buffer::spare_capacity;
pub use rustix::event::epoll::EventFlags;
use rustix::event::epoll::{self, EventData};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use rustix::io::Errno;

use crate::Nanos;
use crate::set_aside::Descriptor;
use crate::timer::Timer;

const EVENTS_AT_ONCE: usize = 128;

/// A transport's tokens are below this bit. With it, the rest is a descriptor that a request waits for.
const WAITER: u64 = 1 << 62;
/// The reactor's own descriptors.
const WAKER: u64 = 1 << 63;
const ALARM: u64 = WAKER + 1;
const CALL: u64 = WAKER + 2;

/// The side of a [`Reactor`] that any thread may use: adding descriptors, looking for events, and sleeping.
#[derive(Debug)]
pub struct Registry {
    epoll: Descriptor,
    /// An eventfd. Alone here it is level-triggered, so that no poll can take a call away from a sleeper.
    call: Descriptor,
    /// How many [`Sleeper`]s there are.
    sleepers: AtomicUsize,
    /// How many requests wait for a descriptor now.
    waiters: AtomicUsize,
    has_transport: AtomicBool,
}

/// Events that have been taken from the kernel. None comes again, so each must reach [`Reactor::accept`].
pub struct Events(Vec<epoll::Event>);

// SAFETY: an event could hold a pointer, but these hold only numbers.
unsafe impl Send for Events {}

impl Events {
    /// A stand-in that has no room for any.
    pub const NONE: Self = Self(Vec::new());
}

impl Default for Events {
    fn default() -> Self {
        Self(Vec::with_capacity(EVENTS_AT_ONCE))
    }
}

impl Registry {
    /// Has [`Reactor::poll`] report `descriptor` under `token`, which must be below 2^62, until it is closed.
    pub fn watch(&self, descriptor: impl AsFd, token: u64, interest: EventFlags) -> io::Result<()> {
        debug_assert!(token < WAITER);
        self.has_transport.store(true, Relaxed);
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

    /// Whether a transport or a request is interested in any descriptor.
    #[inline]
    pub fn is_watching(&self) -> bool {
        self.has_transport.load(Relaxed) || self.waiters.load(Relaxed) > 0
    }

    /// Whether a poll would find an event. It takes none, but costs a system call.
    pub fn has_events(&self) -> bool {
        let mut epoll = [PollFd::new(&self.epoll, PollFlags::IN)];
        rustix::event::poll(&mut epoll, Some(&Timespec::default())) != Ok(0)
    }

    /// The caller is about to sleep. From now on, a call is kept for it.
    pub fn sleeper(&self) -> Sleeper<'_> {
        self.sleepers.fetch_add(1, Relaxed);
        Sleeper(self)
    }

    /// Ends one sleep.
    pub fn call_sleeper(&self) {
        let _ = rustix::io::write(&self.call, &1_u64.to_ne_bytes());
    }

    fn take_call(&self) {
        let _ = rustix::io::read(&self.call, &mut [0; 8]);
    }

    #[inline]
    fn take_events(&self, events: &mut Events, timeout: Option<&Timespec>) {
        events.0.clear();
        // With a valid descriptor, only a signal can make it fail.
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events.0), timeout);
    }

    fn add(&self, descriptor: impl AsFd, data: u64, interest: EventFlags) -> Result<(), Errno> {
        epoll::add(&self.epoll, descriptor, EventData::new_u64(data), interest | EventFlags::ET)
    }
}

/// See [`Registry::sleeper`].
#[derive(Debug)]
#[must_use]
pub struct Sleeper<'a>(&'a Registry);

impl Sleeper<'_> {
    /// Returns with an event, at the alarm, after a call, or on a signal. The kernel wakes only one sleeper for each.
    pub fn sleep(self, events: &mut Events) {
        self.0.take_events(events, None);
        self.0.sleepers.fetch_sub(1, Relaxed);
        if events.0.iter().any(|event| event.data.u64() == CALL) {
            self.0.take_call();
        }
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
    events: Events,
    wake_waiters: fn(RawFd, EventFlags),
    alarm: Timer,
    /// `Nanos::MAX` once the alarm has gone off.
    alarm_at: Nanos,
    next_poll: NextPoll,
    has_polled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NextPoll {
    /// It asks the kernel, unless too little time has passed since then.
    After(Nanos),
    /// It asks the kernel.
    Due,
    /// It passes on what a sleeper has brought.
    Accepted,
}

impl Reactor {
    /// Each write to `waker`, an eventfd, ends a sleep. Nothing reads it, so several reactors can share one.
    pub fn new(waker: BorrowedFd<'_>, wake_waiters: fn(RawFd, EventFlags)) -> io::Result<Self> {
        let registry = Arc::new(Registry {
            epoll: Descriptor::from(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            call: Descriptor::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            sleepers: AtomicUsize::new(0),
            waiters: AtomicUsize::new(0),
            has_transport: AtomicBool::new(false),
        });
        let alarm = Timer::new()?;
        registry.add(waker, WAKER, EventFlags::IN)?;
        registry.add(&alarm, ALARM, EventFlags::IN)?;
        epoll::add(&registry.epoll, &registry.call, EventData::new_u64(CALL), EventFlags::IN)?;
        Ok(Self {
            registry,
            events: Events::default(),
            wake_waiters,
            alarm,
            alarm_at: Nanos::MAX,
            next_poll: NextPoll::Due,
            has_polled: false,
        })
    }

    /// The side that other threads may use.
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
        match self.next_poll {
            NextPoll::After(last) if now.since(last) < interval => return None,
            NextPoll::After(_) | NextPoll::Due => {
                self.registry.take_events(&mut self.events, Some(&Timespec::default()));
                self.has_polled = true;
            }
            NextPoll::Accepted => {}
        }
        self.next_poll = NextPoll::After(now);
        let events = self.events.0.iter().map(|event| (event.data.u64(), event.flags));
        for (data, flags) in events.clone() {
            match data {
                ALARM => self.alarm_at = Nanos::MAX,
                // The sleeper that it was for has woken for another reason.
                CALL if self.registry.sleepers.load(Relaxed) == 0 => self.registry.take_call(),
                _ if data & WAITER != 0 => (self.wake_waiters)((data ^ WAITER) as RawFd, flags),
                _ => {}
            }
        }
        Some(events.filter(|&(data, _)| data < WAITER))
    }

    /// The same for a transport that watches no descriptor. It makes no system call unless a request waits for one.
    #[inline]
    pub fn poll_for_waiters(&mut self, now: Nanos, interval: Nanos) {
        if !matches!(self.next_poll, NextPoll::After(_)) || self.registry.waiters.load(Relaxed) > 0
        {
            std::hint::cold_path();
            self.poll(now, interval);
        }
    }

    /// Whether it has made a system call since this was last asked.
    #[inline]
    pub fn take_has_polled(&mut self) -> bool {
        std::mem::take(&mut self.has_polled)
    }

    /// Has the next poll ask the kernel, whatever its interval.
    pub fn expect_events(&mut self) {
        debug_assert!(self.next_poll != NextPoll::Accepted);
        self.next_poll = NextPoll::Due;
    }

    /// Takes what a [sleep](Sleeper::sleep) has brought. A poll must follow, which passes that on.
    pub fn accept(&mut self, events: &mut Events) {
        debug_assert!(self.next_poll != NextPoll::Accepted);
        std::mem::swap(&mut self.events, events);
        self.next_poll = NextPoll::Accepted;
    }

    /// Has one sleep end at `deadline`, or earlier. Setting a timer can take microseconds, so an earlier one is left alone.
    pub fn wake_by(&mut self, deadline: Nanos, now: Nanos) {
        if deadline < self.alarm_at {
            self.alarm_at = deadline;
            self.alarm.set(deadline.since(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_keeps_a_call_only_for_a_thread_that_is_about_to_sleep() {
        let waker = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let mut reactor = Reactor::new(waker.as_fd(), |_, _| {}).unwrap();
        let registry = reactor.registry().clone();
        let mut is_call_kept = || {
            registry.call_sleeper();
            reactor.poll(Nanos::ZERO, Nanos::ZERO);
            registry.has_events()
        };
        let sleeper = registry.sleeper();
        assert!(is_call_kept());
        sleeper.sleep(&mut Events::default());
        assert!(!is_call_kept());
    }
}
