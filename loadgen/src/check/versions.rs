//! The oldest version of each key that a read may still see, kept without locks for all threads.
//!
//! A write that is sent while no other write of its key is unanswered must take effect after all of
//! them. Once it has completed, they are stale. Writes that overlap may take effect in either order, so
//! they prove nothing, and a linearisable store never fails the check.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The versions of further keys are not tracked.
const MAX_KEYS: u64 = 1 << 20;

pub(super) struct VersionTable(Box<[KeyVersions]>);

/// Versions count a key's writes, from 1. A delete is a write.
#[derive(Default)]
pub(super) struct KeyVersions {
    sent: AtomicU64,
    answered: AtomicU64,
    oldest_valid: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Write {
    pub(super) version: u64,
    is_alone: bool,
}

impl VersionTable {
    pub(super) fn new(keys: u64) -> Self {
        Self((0..keys.min(MAX_KEYS)).map(|_| KeyVersions::default()).collect())
    }

    #[inline]
    pub(super) fn of_key(&self, key: Option<u64>) -> Option<&KeyVersions> {
        self.0.get(key? as usize)
    }
}

impl KeyVersions {
    /// The oldest version that a read may see, if it is sent now. Zero if no write is known to have
    /// completed.
    #[inline]
    pub(super) fn oldest_valid(&self) -> u64 {
        self.oldest_valid.load(SeqCst)
    }

    #[inline]
    pub(super) fn begin_write(&self) -> Write {
        // Load `answered` first, so that it counts only writes that were sent before this one.
        let answered = self.answered.load(SeqCst);
        let earlier = self.sent.fetch_add(1, SeqCst);
        Write { version: earlier + 1, is_alone: answered == earlier }
    }

    /// Do not call this for a lost write, which may yet take effect at any time.
    #[inline]
    pub(super) fn end_write(&self, write: Write, has_completed: bool) {
        if write.is_alone && has_completed {
            self.oldest_valid.fetch_max(write.version, SeqCst);
        }
        self.answered.fetch_add(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_that_overlaps_no_earlier_one_makes_older_versions_stale() {
        let versions = KeyVersions::default();
        let (first, second) = (versions.begin_write(), versions.begin_write());
        versions.end_write(second, true);
        assert_eq!(versions.oldest_valid(), 0);
        versions.end_write(first, true);
        assert_eq!(versions.oldest_valid(), 1);
        versions.end_write(versions.begin_write(), false);
        assert_eq!(versions.oldest_valid(), 1);
        versions.end_write(versions.begin_write(), true);
        assert_eq!(versions.oldest_valid(), 4);
        let _lost = versions.begin_write();
        versions.end_write(versions.begin_write(), true);
        assert_eq!(versions.oldest_valid(), 4);
    }
}
