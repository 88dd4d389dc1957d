//! What keeps a request from being preempted for the moment.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

/// A reason to defer preemption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// A lock whose waiters park, so that deferring is only for speed and can be cut short. It must be cut short: the
    /// lock may be held for a whole query, or its holder may be spinning until a preempted request has run.
    Lock,
    /// The application has asked for it, or holds a lock whose waiters cannot park.
    NoPreempt,
    /// The context must stay on its home thread.
    Home,
}

/// Only the context itself touches these. They are atomic because a probe interrupts code as a signal does, without
/// the compiler knowing.
#[derive(Default)]
pub(crate) struct Holds {
    /// Indexed by [`Hold`].
    counts: [AtomicU32; 3],
    /// How many of the locks have outlasted a deferral, and so cause no more. Those taken since still do.
    long_locks: AtomicU32,
    /// How often the present preemption has been put off.
    deferrals: AtomicU32,
}

impl Holds {
    #[inline]
    pub(crate) fn begin(&self, hold: Hold) {
        self.counts[hold as usize].store(self.count(hold).saturating_add(1), Relaxed);
        compiler_fence(SeqCst);
    }

    /// Says whether this was the last hold, and a preemption has been waiting for it.
    #[inline]
    pub(crate) fn end(&self, hold: Hold) -> bool {
        compiler_fence(SeqCst);
        // A lock may have been taken in an earlier request, or by another thread.
        let count = self.count(hold).saturating_sub(1);
        self.counts[hold as usize].store(count, Relaxed);
        if hold == Hold::Lock && self.long_locks.load(Relaxed) > count {
            self.long_locks.store(count, Relaxed);
        }
        compiler_fence(SeqCst);
        self.deferrals.load(Relaxed) > 0 && !self.defers()
    }

    #[inline]
    pub(crate) fn has(&self, hold: Hold) -> bool {
        self.count(hold) > 0
    }

    /// Whether any of them defers preemption.
    #[inline]
    pub(crate) fn defers(&self) -> bool {
        self.keeps_thread() || self.count(Hold::Lock) > self.long_locks.load(Relaxed)
    }

    /// Whether a probe must leave the context on its present kernel thread, however long that takes.
    #[inline]
    pub(crate) fn keeps_thread(&self) -> bool {
        self.has(Hold::NoPreempt) || self.has(Hold::Home)
    }

    /// A preemption is due. Says whether it is put off, which locks do at most `limit` times.
    #[inline]
    pub(crate) fn defer_preemption(&self, limit: impl FnOnce() -> u32) -> bool {
        if !self.defers() {
            return false;
        }
        let deferrals = self.deferrals.load(Relaxed);
        self.deferrals.store(deferrals.saturating_add(1), Relaxed);
        if deferrals >= limit() {
            self.long_locks.store(self.count(Hold::Lock), Relaxed);
        }
        self.defers()
    }

    /// Makes the end of the last hold end the turn.
    #[inline]
    pub(crate) fn note_deferral(&self) {
        self.deferrals.store(1, Relaxed);
    }

    #[inline]
    pub(crate) fn forget_deferral(&self) {
        self.deferrals.store(0, Relaxed);
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.counts.iter().for_each(|count| count.store(0, Relaxed));
        self.long_locks.store(0, Relaxed);
    }

    #[inline]
    fn count(&self, hold: Hold) -> u32 {
        self.counts[hold as usize].load(Relaxed)
    }
}
