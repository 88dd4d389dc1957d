//! Wakes threads that sleep in a [`Reactor`].

use std::os::fd::{AsFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::{io, ptr};

use concord_base::reactor::{EventFlags, Reactor};
use concord_base::set_aside::Descriptor;
use rustix::event::{EventfdFlags, eventfd};

use crate::event_count::Sleepers;

/// All dispatchers share one. A lock does not know which server its waiters belong to, and a process rarely has more
/// than one. It is null until the first server starts, and is never freed.
static DISPATCHERS: AtomicPtr<Waker> = AtomicPtr::new(ptr::null_mut());

/// Works as an [`EventCount`](crate::EventCount) does, with an eventfd in place of the futex.
#[derive(Debug)]
pub struct Waker {
    /// How many there have been, for threads that watch without sleeping.
    notifications: AtomicU32,
    sleepers: Sleepers,
    eventfd: Descriptor,
}

impl Waker {
    /// A waker that nobody sleeps on yet.
    pub fn new() -> io::Result<Self> {
        let eventfd = Descriptor::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(Self { notifications: AtomicU32::new(0), sleepers: Sleepers::default(), eventfd })
    }

    /// The one that [`wake_dispatchers`] notifies.
    pub fn of_dispatchers() -> io::Result<&'static Self> {
        if let Some(waker) = Self::installed() {
            return Ok(waker);
        }
        // If two servers start at once, the loser's is leaked.
        let new = Box::into_raw(Box::new(Self::new()?));
        let _ = DISPATCHERS.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
        Self::of_dispatchers()
    }

    #[inline]
    fn installed() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a waker that is never freed.
        unsafe { DISPATCHERS.load(Acquire).as_ref() }
    }

    /// For the child of a `fork`, which has no dispatcher, and may close the eventfd before it starts one.
    pub(crate) extern "C" fn forget_in_child() {
        DISPATCHERS.store(ptr::null_mut(), Relaxed);
    }

    /// A reactor whose sleep this waker can end. See [`Reactor::new`].
    pub fn new_reactor(&self, wake_waiters: fn(RawFd, EventFlags)) -> io::Result<Reactor> {
        Reactor::new(self.eventfd.as_fd(), wake_waiters)
    }

    /// Call after publishing work. It is async-signal-safe, and costs no system call unless somebody sleeps.
    #[inline]
    pub fn notify_all(&self) {
        self.notifications.fetch_add(1, Release);
        if self.sleepers.need_waking() {
            let _ = rustix::io::write(&self.eventfd, &1_u64.to_ne_bytes());
        }
    }

    /// A number that changes with each notification. A look for work that follows sees all that those so far have announced.
    #[inline]
    pub fn notifications(&self) -> u32 {
        self.notifications.load(Acquire)
    }

    /// Runs `look_and_sleep`, which must poll its reactor, then look for work, and then sleep in the reactor. Polling
    /// clears earlier notifications. The one for any work that the look misses ends the sleep of one thread in each reactor.
    pub fn wait(&self, look_and_sleep: impl FnOnce()) {
        self.sleepers.join(look_and_sleep);
    }
}

/// Call after publishing work for a dispatcher. It is async-signal-safe.
#[inline]
pub fn wake_dispatchers() {
    if let Some(waker) = Waker::installed() {
        waker.notify_all();
    }
}
