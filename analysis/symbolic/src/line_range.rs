//! Ranges of cache lines. Accesses that stay within one table cannot touch more lines than it has.

use std::ops::Add;

pub(crate) const LINE_BYTES: u64 = 64;
/// A table up to this size fits in the L1 cache, and is assumed to stay there.
const RESIDENT_LINES: u64 = (32 << 10) / LINE_BYTES;
/// A larger table fits in no cache, so its size is no useful limit.
const MAX_LINES: u64 = 1 << 20;

/// The first and the last of the lines that an access may touch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LineRange(u64, u64);

impl LineRange {
    /// The lines from one byte's address to another's. `None` if they span more than `MAX_LINES`.
    pub(crate) fn between(first: u64, last: u64) -> Option<Self> {
        let (first, last) = (first / LINE_BYTES, last / LINE_BYTES);
        (last.checked_sub(first)? < MAX_LINES).then_some(Self(first, last))
    }

    pub(crate) fn of_line(line: u64) -> Self {
        Self(line, line)
    }

    pub(crate) fn lines(self) -> u64 {
        self.1 - self.0 + 1
    }

    pub(crate) fn is_resident(self) -> bool {
        self.lines() <= RESIDENT_LINES
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }
}

/// Merges the ranges that overlap, and adds up their counts.
pub(crate) fn merge_overlapping<T: Copy + Add<Output = T>>(
    mut counts: Vec<(LineRange, T)>,
) -> Vec<(LineRange, T)> {
    counts.sort_by_key(|count| count.0);
    counts.dedup_by(|later, earlier| {
        let overlaps = later.0.0 <= earlier.0.1;
        if overlaps {
            *earlier = (earlier.0.with(later.0), earlier.1 + later.1);
        }
        overlaps
    });
    counts
}
