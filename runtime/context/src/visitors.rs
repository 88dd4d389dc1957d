//! Keeps a thread's stack and storage in place while another thread looks at them.
//!
//! A visitor counts itself in and *then* reads the pointer that leads there. A thread that ends clears that pointer and
//! *then* reads the count. So either the visitor finds nothing, or the thread waits for it.

use crate::arch::syscall;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, fence, fence_after_read_modify_write};

#[derive(Default)]
pub(crate) struct Visitors(AtomicU32);

struct Visit<'a>(&'a Visitors);

impl Drop for Visit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}

impl Visitors {
    /// Runs `look`, which reads the pointer and uses what that leads to. It must be brief.
    #[inline]
    pub(crate) fn visit<R>(&self, look: impl FnOnce() -> R) -> R {
        self.0.fetch_add(1, SeqCst);
        fence_after_read_modify_write();
        let _visit = Visit(self);
        look()
    }

    /// Call after clearing the pointer. Returns when nobody can be using it any more.
    pub(crate) fn see_off(&self) {
        fence(SeqCst);
        while self.0.load(Acquire) != 0 {
            syscall::yield_cpu();
        }
    }

    /// For the child of a `fork`, which has none of the threads that were visiting.
    pub(crate) fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}
