//! Counts of each rule's verdicts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Verdict;

/// How many requests a rule has decided, since its name was first set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hits {
    /// By [`Verdict::Answer`].
    pub answered: u64,
    /// By [`Verdict::Drop`].
    pub dropped: u64,
    /// By [`Verdict::Pass`].
    pub passed: u64,
    /// By [`Verdict::Reset`].
    pub reset: u64,
    /// Those of `answered` and `dropped` that never left the kernel.
    pub in_kernel: u64,
}

/// The part of [`Hits`] that is counted in the kernel.
#[derive(Clone, Copy, Default)]
pub(crate) struct KernelHits {
    pub(crate) answered: u64,
    pub(crate) dropped: u64,
}

/// The counters that dispatchers increment, and from which [`Hits`] is read.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct HitCounters {
    answered: AtomicU64,
    dropped: AtomicU64,
    passed: AtomicU64,
    reset: AtomicU64,
    in_kernel: AtomicU64,
}

impl HitCounters {
    #[inline]
    pub(crate) fn count(&self, verdict: Verdict<'_>) {
        let counter = match verdict {
            Verdict::Answer(_) => &self.answered,
            Verdict::Drop => &self.dropped,
            Verdict::Pass => &self.passed,
            Verdict::Reset => &self.reset,
        };
        counter.fetch_add(1, Relaxed);
    }

    /// Adds the kernel's counts, so that they are kept when its program is detached.
    #[cfg(feature = "xdp")]
    pub(crate) fn absorb(&self, KernelHits { answered, dropped }: KernelHits) {
        self.answered.fetch_add(answered, Relaxed);
        self.dropped.fetch_add(dropped, Relaxed);
        self.in_kernel.fetch_add(answered + dropped, Relaxed);
    }

    pub(crate) fn total_with(&self, KernelHits { answered, dropped }: KernelHits) -> Hits {
        Hits {
            answered: self.answered.load(Relaxed) + answered,
            dropped: self.dropped.load(Relaxed) + dropped,
            passed: self.passed.load(Relaxed),
            reset: self.reset.load(Relaxed),
            in_kernel: self.in_kernel.load(Relaxed) + answered + dropped,
        }
    }
}
