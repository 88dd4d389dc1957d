//! The queue from any thread to the dispatcher.
//!
//! A general-purpose queue makes its reader wait for a writer that was interrupted halfway. Here
//! that writer may be a request suspended on the reader's own core, so the reader never waits: an
//! unfinished slot just looks empty.

use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};

const CLOSED: u64 = 1 << 63;

/// Carries numbers other than zero. The users must see to it that no more than its capacity are in
/// it at once.
pub(super) struct Inbox {
    slots: Box<[AtomicU64]>,
    /// How many places have been given out, and whether any more will be.
    reserved: AtomicU64,
}

impl Inbox {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            slots: (0..capacity).map(|_| AtomicU64::new(0)).collect(),
            reserved: AtomicU64::new(0),
        }
    }

    fn slot(&self, place: u64) -> &AtomicU64 {
        &self.slots[(place % self.slots.len() as u64) as usize]
    }

    /// Says whether the inbox was still open. If so, the reader will get `item`.
    pub(super) fn push(&self, item: u64) -> bool {
        let reserve = |reserved| (reserved & CLOSED == 0).then_some(reserved + 1);
        self.reserved
            .fetch_update(AcqRel, Relaxed, reserve)
            .map(|place| self.slot(place).store(item, Release))
            .is_ok()
    }

    pub(super) fn close(&self) {
        self.reserved.fetch_or(CLOSED, Relaxed);
    }

    /// For the one reader, which has taken `taken` items so far.
    #[inline]
    pub(super) fn take(&self, taken: u64) -> Option<u64> {
        let item = Some(self.slot(taken).load(Acquire)).filter(|&item| item != 0)?;
        self.slot(taken).store(0, Relaxed);
        Some(item)
    }

    /// Whether the reader has taken all that it ever will.
    pub(super) fn is_drained(&self, taken: u64) -> bool {
        self.reserved.load(Relaxed) == taken | CLOSED
    }
}
