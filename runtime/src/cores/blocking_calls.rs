//! The contexts that wait for a thread to make a blocking call on.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use concord_context::{ContextId, EventCount};

/// A context waits at most once at a time, so a bit for each is queue enough, and a core never has to wait to add one.
pub(super) struct BlockingCalls {
    waiting: Box<[AtomicU64]>,
    /// Where the next search starts, so that no context is passed over for ever.
    cursor: AtomicUsize,
    /// What the threads sleep on.
    pub(super) pushed: EventCount,
}

impl BlockingCalls {
    pub(super) fn new(contexts: usize) -> Self {
        let waiting = (0..contexts.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Self { waiting, cursor: AtomicUsize::new(0), pushed: EventCount::default() }
    }

    pub(super) fn push(&self, context: ContextId) {
        self.waiting[context.index() / 64].fetch_or(1 << (context.index() % 64), Release);
        self.pushed.notify_one();
    }

    pub(super) fn pop(&self) -> Option<ContextId> {
        let contexts = self.waiting.len() * 64;
        let start = self.cursor.load(Relaxed);
        let context =
            (start..start + contexts).map(|context| context % contexts).find(|context| {
                let (word, bit) = (&self.waiting[context / 64], 1 << (context % 64));
                word.load(Acquire) & bit != 0 && word.fetch_and(!bit, AcqRel) & bit != 0
            })?;
        self.cursor.store(context + 1, Relaxed);
        Some(ContextId(context as u16))
    }
}
