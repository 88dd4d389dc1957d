//! The process's one wait table, and each server's share of it. Locks are shared by all threads,
//! so the table must be as well.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use concord_dispatcher::Config;

use super::table::Table;
use crate::Error;
use crate::bell::DOORBELL;
use crate::context::ContextId;

/// A block of contexts is a word of bits.
const WORDS: usize = Config::CONTEXTS / Config::CONTEXT_BLOCK;
const _: () = assert!(Config::CONTEXT_BLOCK == u64::BITS as usize);
const BUCKETS: usize = 256;

/// The most contexts in one process.
pub(crate) const MAX_WAITERS: usize = Config::CONTEXTS;

// SAFETY: the table consists of atomic integers.
static TABLE: Table<BUCKETS, WORDS> = unsafe { std::mem::zeroed() };

/// A bit for each of the table's words that some server uses.
static RESERVED: Mutex<u64> = Mutex::new(0);

/// Wakes up to `limit` requests that wait on `address`, and counts them. The caller must have
/// changed what they wait for with an atomic read-modify-write, or under a lock.
#[inline]
pub(crate) fn wake(address: usize, limit: usize) -> usize {
    let woken = TABLE.wake(address, limit);
    if woken > 0 {
        DOORBELL.ring(u32::MAX);
    }
    woken
}

/// Wakes every request that waits, whatever for.
pub(crate) fn wake_everyone() {
    TABLE.wake_everyone();
    DOORBELL.ring(u32::MAX);
}

/// One server's places in the table, one for each context.
pub(crate) struct Waiters {
    words: Range<usize>,
    /// For each context, whether it has been away and is now waiting for a core.
    returned: Box<[AtomicBool]>,
}

impl Waiters {
    pub(crate) fn reserve(count: usize) -> Result<Self, Error> {
        let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
        let len = count.div_ceil(64);
        let mut candidates = (0..=WORDS - len).map(|start| start..start + len);
        let words = candidates.find(|words| *reserved & mask(words) == 0).ok_or_else(|| {
            Error::usage(format_args!(
                "the servers in one process share {MAX_WAITERS} contexts: lower --contexts"
            ))
        })?;
        *reserved |= mask(&words);
        Ok(Self { words, returned: (0..count).map(|_| AtomicBool::new(false)).collect() })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.words.len() * 64
    }

    pub(crate) fn of(&self, context: ContextId) -> Waiter {
        Waiter(self.words.start * 64 + context.index())
    }

    pub(crate) fn announce_return(&self, context: ContextId) {
        self.returned[context.index()].store(true, Ordering::Release);
        TABLE.mark_woken(self.of(context).0);
        DOORBELL.ring(u32::MAX);
    }

    pub(super) fn take_return(&self, context: ContextId) -> bool {
        self.returned[context.index()].swap(false, Ordering::Acquire)
    }

    /// The contexts that were woken since the last call. Some may have begun another wait since.
    #[inline]
    pub(super) fn take_woken(&self) -> impl Iterator<Item = ContextId> + use<> {
        self.words.clone().enumerate().flat_map(|(index, word)| {
            TABLE.take_woken(word).map(move |bit| ContextId((index * 64 + bit) as u16))
        })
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

/// One context's place in the table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter(usize);

impl Waiter {
    pub(crate) fn enlist(self, address: usize) {
        TABLE.enlist(self.0, address);
    }

    /// Ends the wait, and says whether it was woken.
    pub(crate) fn withdraw(self, address: usize) -> bool {
        TABLE.withdraw(self.0, address)
    }

    pub(super) fn is_waiting(self) -> bool {
        TABLE.is_waiting(self.0)
    }
}
