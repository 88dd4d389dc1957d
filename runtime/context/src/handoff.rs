//! Where a core's seat is left while application code runs, so that the watchdog can hand it to
//! another thread if that code never comes back.
//!
//! Whoever changes `claim` from a claim's number to zero has the seat: the context, or the watchdog.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::context::ContextId;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Post {
    claim: AtomicU64,
    /// The kernel's number for the thread that serves the core.
    pub(super) thread: AtomicI32,
}

/// The right to take a seat from its post, good until someone has.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    post: &'a Post,
    /// A count of the core's progress, never zero, above the running context's number.
    pub(super) number: u64,
}

impl Post {
    #[inline]
    pub(super) fn leave(&self, progress: u64, running: ContextId) -> Claim<'_> {
        let number = progress << u16::BITS | u64::from(running.0);
        self.claim.store(number, Release);
        Claim { post: self, number }
    }

    /// A copy of the claim, if the seat is here now.
    pub(super) fn claim(&self) -> Option<Claim<'_>> {
        let number = self.claim.load(Relaxed);
        (number != 0).then_some(Claim { post: self, number })
    }
}

impl Claim<'_> {
    /// Says whether the seat is now the caller's.
    #[inline]
    pub(crate) fn redeem(self) -> bool {
        self.post.claim.compare_exchange(self.number, 0, Acquire, Relaxed).is_ok()
    }

    pub(super) fn running(self) -> ContextId {
        ContextId(self.number as u16)
    }
}
