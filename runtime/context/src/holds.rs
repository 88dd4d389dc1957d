//! What keeps a request from being preempted for the moment.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

/// How often a lock may put a preemption off. A worker asks again every 200 ns and the dispatcher every 2.5 µs, so
/// this is about 0.1 ms on the first and 1 ms on the second.
const MAX_DEFERRALS: u32 = 500;

/// A reason to defer preemption.
#[derive(Clone, Copy, Debug)]
pub enum Hold {
    /// A lock whose waiters park, so that deferring is only for speed and can be cut short. It must be cut short: the
    /// holder may be spinning until a preempted request has run.
    Lock,
    /// The application has asked for it.
    NoPreempt,
}

/// Only the context itself touches these. They are atomic because a probe interrupts code as a signal does, without
/// the compiler knowing.
#[derive(Default)]
pub(crate) struct Holds {
    /// Indexed by [`Hold`].
    counts: [AtomicU32; 2],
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
        self.counts[hold as usize].store(self.count(hold).saturating_sub(1), Relaxed);
        compiler_fence(SeqCst);
        self.deferrals.load(Relaxed) > 0 && !self.has_any()
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.count(Hold::Lock) | self.count(Hold::NoPreempt) != 0
    }

    #[inline]
    pub(crate) fn has_no_preempt(&self) -> bool {
        self.count(Hold::NoPreempt) > 0
    }

    /// A preemption is due. Says whether it is put off.
    #[inline]
    pub(crate) fn defer_preemption(&self) -> bool {
        let deferrals = self.deferrals.load(Relaxed);
        self.deferrals.store(deferrals.saturating_add(1), Relaxed);
        self.has_no_preempt() || self.count(Hold::Lock) > 0 && deferrals < MAX_DEFERRALS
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
    }

    #[inline]
    fn count(&self, hold: Hold) -> u32 {
        self.counts[hold as usize].load(Relaxed)
    }
}
