//! The queue from any thread to the dispatcher.
//!
//! A general-purpose queue makes its reader wait for a writer that was interrupted halfway. Here
//! that writer may be a request suspended on the reader's own core, so the reader never waits: an
//! unfinished slot just looks empty.

use std::ptr::{self, NonNull};

use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, AtomicU64};

const CLOSED: u64 = 1 << 63;

/// The users must see to it that no more than its capacity are in it at once, and that it is drained. Otherwise items
/// are leaked.
pub(super) struct Inbox<T> {
    slots: Box<[AtomicPtr<T>]>,
    /// How many places have been given out, and whether any more will be.
    reserved: AtomicU64,
}

impl<T: Send> Inbox<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            slots: (0..capacity).map(|_| AtomicPtr::new(ptr::null_mut())).collect(),
            reserved: AtomicU64::new(0),
        }
    }

    fn slot(&self, place: u64) -> &AtomicPtr<T> {
        &self.slots[(place % self.slots.len() as u64) as usize]
    }

    /// Gives `item` back if the inbox is closed. Otherwise the reader will get it.
    pub(super) fn push(&self, item: Box<T>) -> Result<(), Box<T>> {
        let reserve = |reserved| (reserved & CLOSED == 0).then_some(reserved + 1);
        let Ok(place) = self.reserved.fetch_update(AcqRel, Relaxed, reserve) else {
            return Err(item);
        };
        self.slot(place).store(Box::into_raw(item), Release);
        Ok(())
    }

    pub(super) fn close(&self) {
        self.reserved.fetch_or(CLOSED, Relaxed);
    }

    /// The next item for a reader that has taken `taken` so far.
    ///
    /// # Safety
    /// Only one thread at a time may call this.
    #[inline]
    pub(super) unsafe fn take(&self, taken: u64) -> Option<Box<T>> {
        let item = NonNull::new(self.slot(taken).load(Acquire))?;
        self.slot(taken).store(ptr::null_mut(), Relaxed);
        // SAFETY: `push` made the pointer from a box, and the only reader has just cleared its slot.
        Some(unsafe { Box::from_raw(item.as_ptr()) })
    }

    /// Whether [`take`](Self::take) would find an item.
    pub(super) fn has_item(&self, taken: u64) -> bool {
        !self.slot(taken).load(Relaxed).is_null()
    }

    /// Whether the reader has taken all that it ever will.
    pub(super) fn is_drained(&self, taken: u64) -> bool {
        self.reserved.load(Relaxed) == taken | CLOSED
    }
}
