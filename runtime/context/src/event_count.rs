//! Lets threads sleep until there is something to do, without a lock or an allocation.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use concord_base::Nanos;
use rustix::event::EventfdFlags;

use crate::arch::syscall;

/// Wakes every sleeping dispatcher. A lock does not know which server its waiters belong to, and
/// a process rarely has more than one.
pub(crate) static DOORBELL: Bell = Bell::new();

pub(crate) struct Bell {
    rings: AtomicU32,
    sleepers: AtomicU32,
    /// For sleepers that wait on descriptors too.
    waker: OnceLock<OwnedFd>,
}

impl Bell {
    pub(crate) const fn new() -> Self {
        Self { rings: AtomicU32::new(0), sleepers: AtomicU32::new(0), waker: OnceLock::new() }
    }

    /// An eventfd that each ring writes to, so that the `look` of a [`sleep`](Self::sleep) can do its
    /// own sleeping. Nothing reads it: watch its edges.
    pub(crate) fn waker(&self) -> io::Result<BorrowedFd<'_>> {
        let new = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(self.waker.get_or_init(|| new).as_fd())
    }

    /// Call after making the work visible. Costs no system call unless someone sleeps.
    #[inline]
    pub(crate) fn ring(&self, sleepers: u32) {
        fence(SeqCst);
        if self.sleepers.load(Relaxed) != 0 {
            self.rings.fetch_add(1, SeqCst);
            syscall::futex_wake(&self.rings, sleepers);
            if let Some(waker) = self.waker.get() {
                let _ = rustix::io::write(waker, &1_u64.to_ne_bytes());
            }
        }
    }

    /// Calls `look`, and sleeps for as long as it says, or until a ring. A ring for work that `look`
    /// missed is never lost.
    pub(crate) fn sleep(&self, look: impl FnOnce() -> Nanos) {
        self.sleepers.fetch_add(1, SeqCst);
        let rings = self.rings.load(SeqCst);
        fence(SeqCst);
        let timeout = look();
        if timeout > Nanos::ZERO {
            syscall::futex_wait(&self.rings, rings, timeout);
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }
}
