//! The pair of queues between the baton's holder and one core: orders one way, and exactly one
//! report for each order the other way.
//!
//! A message and its sequence number share a cache line, so passing one costs a single transfer
//! between cores. General-purpose rings also share head and tail indices, which costs more. Here
//! the other direction's traffic already proves that a slot is free: order `n + depth` is sent only
//! after report `n` was read, and that report was written only after order `n` was read.
//!
//! An order can be *recalled*. Both ends take it by compare-and-swap, so only one gets it.

use std::mem::MaybeUninit;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, Ordering, UnsafeCell};

/// Makes a link on which at most `depth` orders are unreported at a time.
pub(crate) fn link<O: Copy, R: Copy>(depth: usize) -> (DispatcherEnd<O, R>, WorkerEnd<O, R>) {
    let ((order_writer, order_reader), (report_writer, report_reader)) = (ring(depth), ring(depth));
    (
        DispatcherEnd { orders: order_writer, reports: report_reader, depth: depth as u64 },
        WorkerEnd { orders: order_reader, reports: report_writer },
    )
}

pub(crate) struct DispatcherEnd<O, R> {
    orders: Cursor<O>,
    reports: Cursor<R>,
    depth: u64,
}

impl<O: Copy, R: Copy> DispatcherEnd<O, R> {
    /// # Panics
    /// If `depth` orders are unreported.
    #[inline]
    pub(crate) fn send(&mut self, order: O) {
        assert!(self.orders.count - self.reports.count < self.depth, "the worker's queue is full");
        // SAFETY: the report on the slot's previous order has been read, so that order has been.
        unsafe { self.orders.write(order) }
    }

    /// Takes the last order back, unless the worker has received it.
    pub(crate) fn recall(&mut self) -> bool {
        self.orders.count -= 1;
        let is_recalled = self.orders.claim();
        self.orders.count += u64::from(!is_recalled);
        is_recalled
    }

    /// Whether every order has been reported or recalled.
    pub(crate) fn is_empty(&self) -> bool {
        self.orders.count == self.reports.count
    }

    #[inline]
    pub(crate) fn receive(&mut self) -> Option<R> {
        // SAFETY: a report that has been written stays until it is read.
        self.reports.has_message().then(|| unsafe { self.reports.read() })
    }

    /// [`WorkerEnd::receive`] for a core that has both ends, and so needs no locked instruction.
    ///
    /// # Panics
    /// If `worker` is the end of another link.
    #[inline]
    pub(crate) fn deliver(&mut self, worker: &mut WorkerEnd<O, R>) -> Option<O> {
        assert!(Arc::ptr_eq(&self.orders.slots, &worker.orders.slots), "it is another link");
        worker.orders.has_message().then(|| {
            worker.orders.slot().sequence.store(TAKEN, Ordering::Relaxed);
            // SAFETY: nobody can recall it meanwhile, or after that.
            unsafe { worker.orders.read() }
        })
    }

    pub(crate) fn watch_reports(&self) -> ReportWatch<R> {
        ReportWatch { slots: self.reports.slots.clone(), count: AtomicU64::new(0) }
    }

    /// Where the next order will be, for prefetching.
    #[inline]
    pub(crate) fn next_order(&self) -> *const u8 {
        std::ptr::from_ref(self.orders.slot()).cast()
    }
}

/// Shows, to a core that has neither end, whether a report has come.
pub(crate) struct ReportWatch<R> {
    slots: Arc<[CachePadded<Slot<R>>]>,
    count: AtomicU64,
}

impl<R> ReportWatch<R> {
    /// Ignores the reports that `link` has received so far.
    #[inline]
    pub(crate) fn catch_up<O>(&self, link: &DispatcherEnd<O, R>) {
        self.count.store(link.reports.count, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn has_report(&self) -> bool {
        let count = self.count.load(Ordering::Relaxed);
        self.slots[count as usize & (self.slots.len() - 1)].sequence.load(Ordering::Relaxed) > count
    }
}

pub(crate) struct WorkerEnd<O, R> {
    orders: Cursor<O>,
    reports: Cursor<R>,
}

impl<O: Copy, R: Copy> WorkerEnd<O, R> {
    #[inline]
    pub(crate) fn receive(&mut self) -> Option<O> {
        // SAFETY: an order that has been claimed is not replaced until it is reported.
        (self.orders.has_message() && self.orders.claim()).then(|| unsafe { self.orders.read() })
    }

    /// Where the next order will be, for prefetching.
    #[inline]
    pub(crate) fn next_order(&self) -> *const u8 {
        std::ptr::from_ref(self.orders.slot()).cast()
    }

    /// # Panics
    /// If every order received has been reported.
    #[inline]
    pub(crate) fn send(&mut self, report: R) {
        assert!(self.reports.count < self.orders.count, "there is no order to report on");
        // SAFETY: the order being reported was sent after the slot's previous report was read.
        unsafe { self.reports.write(report) }
    }
}

/// In place of the sequence number of an order that has been received or recalled.
const TAKEN: u64 = 0;

struct Slot<T> {
    /// One more than the number of the last message written here.
    sequence: AtomicU64,
    message: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: `sequence` hands `message` from the writer to the reader, and the link hands it back.
unsafe impl<T: Send> Sync for Slot<T> {}

/// The writing or the reading end of a ring.
struct Cursor<T> {
    slots: Arc<[CachePadded<Slot<T>>]>,
    count: u64,
}

fn ring<T>(depth: usize) -> (Cursor<T>, Cursor<T>) {
    let empty =
        |_| Slot { sequence: AtomicU64::new(0), message: UnsafeCell::new(MaybeUninit::uninit()) };
    let slots: Arc<[_]> = (0..depth.next_power_of_two()).map(empty).map(CachePadded::new).collect();
    (Cursor { slots: slots.clone(), count: 0 }, Cursor { slots, count: 0 })
}

impl<T: Copy> Cursor<T> {
    #[inline]
    fn slot(&self) -> &Slot<T> {
        &self.slots[self.count as usize & (self.slots.len() - 1)]
    }

    /// # Safety
    /// Reading the slot's previous message must have happened before this.
    #[inline]
    unsafe fn write(&mut self, message: T) {
        // SAFETY: the reader is done with the slot until it sees the new sequence number.
        self.slot().message.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(message)) });
        self.slot().sequence.store(self.count + 1, Ordering::Release);
        self.count += 1;
    }

    #[inline]
    fn has_message(&self) -> bool {
        self.slot().sequence.load(Ordering::Acquire) == self.count + 1
    }

    /// Makes the next message the caller's, if it is there.
    #[inline]
    fn claim(&self) -> bool {
        let sequence = &self.slot().sequence;
        sequence
            .compare_exchange(self.count + 1, TAKEN, Ordering::Acquire, Ordering::Relaxed)
            .is_ok()
    }

    /// # Safety
    /// The sequence number must have shown the next message written, and nothing may replace it meanwhile.
    #[inline]
    unsafe fn read(&mut self) -> T {
        // SAFETY: passed on to the caller.
        let message = self.slot().message.with(|slot| unsafe { (*slot).assume_init() });
        self.count += 1;
        message
    }
}
