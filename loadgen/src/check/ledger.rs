//! The oldest version of each key that a read may still see, kept without locks for all threads.
//!
//! A write that is sent while no other write of its key is unanswered must take effect after all of
//! them. Once it has completed, they are stale. Writes that overlap may take effect in either order, so
//! they prove nothing, and a linearisable store is never accused.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Further keys are not followed.
const MAX_KEYS: u64 = 1 << 20;

pub(super) struct Ledger(Box<[Account]>);

/// Versions count a key's writes, from 1. A delete is a write.
#[derive(Default)]
pub(super) struct Account {
    sent: AtomicU64,
    answered: AtomicU64,
    floor: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Write {
    pub(super) version: u64,
    is_alone: bool,
}

impl Ledger {
    pub(super) fn new(keys: u64) -> Self {
        Self((0..keys.min(MAX_KEYS)).map(|_| Account::default()).collect())
    }

    #[inline]
    pub(super) fn account(&self, key: Option<u64>) -> Option<&Account> {
        self.0.get(key? as usize)
    }
}

impl Account {
    /// For a read that is about to be sent. Zero if no write is known to have completed.
    #[inline]
    pub(super) fn floor(&self) -> u64 {
        self.floor.load(SeqCst)
    }

    #[inline]
    pub(super) fn begin_write(&self) -> Write {
        // In this order, so that only earlier writes are among the answered.
        let answered = self.answered.load(SeqCst);
        let earlier = self.sent.fetch_add(1, SeqCst);
        Write { version: earlier + 1, is_alone: answered == earlier }
    }

    /// Not for a write that was lost, which may yet take effect at any time.
    #[inline]
    pub(super) fn end_write(&self, write: Write, has_completed: bool) {
        if write.is_alone && has_completed {
            self.floor.fetch_max(write.version, SeqCst);
        }
        self.answered.fetch_add(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_that_overlaps_no_earlier_one_raises_the_floor() {
        let account = Account::default();
        let (first, second) = (account.begin_write(), account.begin_write());
        account.end_write(second, true);
        assert_eq!(account.floor(), 0);
        account.end_write(first, true);
        assert_eq!(account.floor(), 1);
        account.end_write(account.begin_write(), false);
        assert_eq!(account.floor(), 1);
        account.end_write(account.begin_write(), true);
        assert_eq!(account.floor(), 4);
        let _lost = account.begin_write();
        account.end_write(account.begin_write(), true);
        assert_eq!(account.floor(), 4);
    }
}
