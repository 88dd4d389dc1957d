//! The process's one wait table, and each group's share of it. Locks are shared by all threads, so the table must be
//! as well.

mod table;

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Mutex, PoisonError};

use self::table::Table;
use crate::waker::wake_dispatchers;

const WORDS: usize = 64;
const BUCKETS: usize = 256;

// SAFETY: the table consists of atomic integers.
static TABLE: Table<BUCKETS, WORDS> = unsafe { std::mem::zeroed() };

/// A bit for each of the table's words that some group uses.
static RESERVED: Mutex<u64> = Mutex::new(0);

/// Wakes up to `limit` requests that wait on `address`, and counts them. The caller must have changed what they wait
/// for with an atomic read-modify-write, or under a lock that they held when they enlisted.
#[inline]
pub fn wake(address: usize, limit: usize) -> usize {
    let woken = TABLE.wake(address, limit);
    if woken > 0 {
        wake_dispatchers();
    }
    woken
}

/// The same for a caller that has changed it in any other way.
pub fn wake_after_store(address: usize, limit: usize) -> usize {
    fence(Ordering::SeqCst);
    wake(address, limit)
}

/// Wakes every request that waits, whatever for.
pub fn wake_everyone() {
    TABLE.wake_everyone();
    wake_dispatchers();
}

/// One group's places in the table, numbered from zero.
#[derive(Debug)]
pub struct Waiters {
    words: Range<usize>,
}

impl Waiters {
    /// The most in one process. Each group takes its own in blocks of 64.
    pub const MAX: usize = 64 * WORDS;

    /// `None` if the process's other groups leave no room for `count`.
    pub fn reserve(count: usize) -> Option<Self> {
        let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
        let len = count.div_ceil(64);
        let mut candidates = (0..=WORDS.checked_sub(len)?).map(|start| start..start + len);
        let words = candidates.find(|words| *reserved & mask(words) == 0)?;
        *reserved |= mask(&words);
        Some(Self { words })
    }

    /// The place with that number.
    #[inline]
    pub fn get(&self, number: usize) -> Waiter {
        debug_assert!(number < 64 * self.words.len());
        Waiter(self.words.start * 64 + number)
    }

    /// Shows `handle` the number of each that was woken since the last call. Its wait may be over by now.
    #[inline]
    pub fn take_woken(&self, mut handle: impl FnMut(usize)) {
        for (index, word) in self.words.clone().enumerate() {
            TABLE.take_woken(word).for_each(|bit| handle(index * 64 + bit));
        }
    }

    /// The same for each whose context has run without a core, and has now left to wait for one.
    #[inline]
    pub fn take_returned(&self, mut handle: impl FnMut(usize)) {
        for (index, word) in self.words.clone().enumerate() {
            TABLE.take_returned(word).for_each(|bit| handle(index * 64 + bit));
        }
    }
}

impl Drop for Waiters {
    fn drop(&mut self) {
        *RESERVED.lock().unwrap_or_else(PoisonError::into_inner) &= !mask(&self.words);
    }
}

fn mask(words: &Range<usize>) -> u64 {
    words.clone().map(|word| 1 << word).sum()
}

/// One task's place in the table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiter(usize);

impl Waiter {
    /// Starts a wait. From now on a wake of `address` finds it.
    pub fn enlist(self, address: usize) {
        TABLE.enlist(self.0, address);
    }

    /// Ends the wait, and says whether it was woken.
    pub fn withdraw(self, address: usize) -> bool {
        TABLE.withdraw(self.0, address)
    }

    pub(crate) fn is_waiting(self) -> bool {
        TABLE.is_waiting(self.0)
    }

    pub(crate) fn announce_return(self) {
        TABLE.mark_returned(self.0);
        wake_dispatchers();
    }
}
