//! Who owns a core's state.
//!
//! A core must go on even if its request never comes back. So while application code runs, nobody owns the core's
//! state. It lies in a [`HandoffSlot`] under a [`Lease`], and belongs to whoever acquires that first: the request
//! when it returns to the runtime, or the watchdog.
//!
//! | `HandoffSlot::status` | Meaning | Next |
//! |---|---|---|
//! | `UNOWNED` | The core lacks a thread | `OWNED`, by [`HandoffSlot::try_adopt`] |
//! | `OWNED` | There is a [`CoreGuard`] | A lease, by [`CoreGuard::release`], or `UNOWNED`, by [`CoreGuard::abandon`] |
//! | A lease's number | Application code runs | `OWNED`, by [`Lease::try_acquire`] |
//!
//! The rules for the fields:
//!
//! 1. Any thread may read `status`, or change it *to* `OWNED` by compare-and-swap. That makes the guard.
//! 2. Only the guard changes `status` *from* `OWNED`, and doing so consumes it. So there is at most one guard.
//! 3. Only the guard touches `contents`. Rule 1 acquires and rule 2 releases, so it sees every earlier guard's writes.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, UnsafeCell};

const OWNED: u64 = 0;
const UNOWNED: u64 = u64::MAX;

/// The number of a context within its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextId(pub u16);

impl ContextId {
    /// The number, for indexing.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Holds one core's state, `C`.
// Aligned so that two cores never share a cache line.
#[repr(align(128))]
pub struct HandoffSlot<C> {
    status: AtomicU64,
    contents: UnsafeCell<Contents<C>>,
}

struct Contents<C> {
    /// Goes up whenever the core shows that it is not stuck. It is never zero, so neither is a lease's number.
    progress: u64,
    core: C,
}

// SAFETY: by rule 3, this is a mutex around the contents.
unsafe impl<C: Send> Sync for HandoffSlot<C> {}

impl<C> HandoffSlot<C> {
    /// A slot whose core lacks a thread.
    pub fn new(core: C) -> Self {
        let contents = UnsafeCell::new(Contents { progress: 1, core });
        Self { status: AtomicU64::new(UNOWNED), contents }
    }

    /// Takes the core, if it lacks a thread.
    pub fn try_adopt(&self) -> Option<CoreGuard<'_, C>> {
        // Reading first leaves the cache line of a busy core alone.
        (self.status.load(Relaxed) == UNOWNED).then(|| self.try_own(UNOWNED)).flatten()
    }

    /// The present lease, if application code runs now.
    pub fn lease(&self) -> Option<Lease<'_, C>> {
        let number = self.status.load(Relaxed);
        (number != OWNED && number != UNOWNED).then_some(Lease { slot: self, number })
    }

    #[inline]
    fn try_own(&self, status: u64) -> Option<CoreGuard<'_, C>> {
        let is_won = self.status.compare_exchange(status, OWNED, Acquire, Relaxed).is_ok();
        is_won.then_some(CoreGuard { slot: self, exclusive: PhantomData })
    }
}

/// Whether a core has shown that it is not stuck, since it last released its state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// The next lease is a new one.
    Made,
    /// The next lease equals the context's last, so to the watchdog the core looks as if it had not come back.
    None,
}

/// The ownership of a core's state. Dropping it takes the core out of service for good.
#[must_use = "dropping it takes the core out of service"]
pub struct CoreGuard<'a, C> {
    slot: &'a HandoffSlot<C>,
    exclusive: PhantomData<&'a mut C>,
}

impl<'a, C> CoreGuard<'a, C> {
    /// Gives the state up while `context` runs application code.
    #[inline]
    pub fn release(self, context: ContextId, progress: Progress) -> Lease<'a, C> {
        // SAFETY: rule 3.
        let progress = self.slot.contents.with_mut(|contents| unsafe {
            (*contents).progress += u64::from(progress == Progress::Made);
            (*contents).progress
        });
        let number = progress << u16::BITS | u64::from(context.0);
        debug_assert_eq!(self.slot.status.load(Relaxed), OWNED);
        self.slot.status.store(number, Release);
        Lease { slot: self.slot, number }
    }

    /// Gives the state up for another thread to adopt.
    pub fn abandon(self) {
        debug_assert_eq!(self.slot.status.load(Relaxed), OWNED);
        self.slot.status.store(UNOWNED, Release);
    }
}

impl<C> Deref for CoreGuard<'_, C> {
    type Target = C;

    #[inline]
    fn deref(&self) -> &C {
        // SAFETY: rule 3, and the reference cannot outlive the guard.
        self.slot.contents.with(|contents| unsafe { &(*contents).core })
    }
}

impl<C> DerefMut for CoreGuard<'_, C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut C {
        // SAFETY: rule 3, and the reference borrows the guard exclusively.
        self.slot.contents.with_mut(|contents| unsafe { &mut (*contents).core })
    }
}

/// The right to acquire a core's state, until somebody has. There may be many copies, and at most one succeeds.
pub struct Lease<'a, C> {
    slot: &'a HandoffSlot<C>,
    /// The core's progress, above the number of the running context.
    number: u64,
}

impl<'a, C> Lease<'a, C> {
    /// `None` if somebody else was first.
    #[inline]
    pub fn try_acquire(self) -> Option<CoreGuard<'a, C>> {
        self.slot.try_own(self.number)
    }

    /// The context that runs under this lease.
    pub fn context(self) -> ContextId {
        ContextId(self.number as u16)
    }
}

// These are written out because deriving them would demand the same of `C`.
impl<C> Clone for Lease<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Lease<'_, C> {}

impl<C> PartialEq for Lease<'_, C> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.slot, other.slot) && self.number == other.number
    }
}
