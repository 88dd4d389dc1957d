//! An allocator with probes in it, a lock of its own and per-thread state, as real ones have.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::dawdle;
use crate::locks::SpinLock;

/// It would make the other scenarios slow.
static IS_ON: AtomicBool = AtomicBool::new(false);

struct Fussy(SpinLock);

#[global_allocator]
static ALLOCATOR: Fussy = Fussy(SpinLock::new());

impl Fussy {
    fn enter(&self) {
        thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
        if IS_ON.load(Ordering::Relaxed) {
            if IS_INSIDE.replace(true) {
                std::process::abort();
            }
            self.0.with(dawdle);
            IS_INSIDE.set(false);
        }
    }
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Fussy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.enter();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.enter();
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

pub(crate) fn churn(number: u64) -> u64 {
    IS_ON.store(true, Ordering::Relaxed);
    let boxes: Vec<_> = (0..4).map(|_| std::hint::black_box(Box::new(number))).collect();
    boxes.into_iter().map(|value| *value).sum::<u64>() / 4
}
