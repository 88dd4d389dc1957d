//! The pair of queues between the dispatcher and one worker: orders one way, and exactly one
//! report for each order the other way.
//!
//! A message and its sequence number share a cache line, so passing one costs a single transfer
//! between cores. General-purpose rings also share head and tail indices, which costs more. Here
//! the other direction's traffic already proves that a slot is free: order `n + depth` is sent only
//! after report `n` was read, and that report was written only after order `n` was read.
//!
//! An order can be sent as *recallable*. Both ends then take it by compare-and-swap, so only one gets it.

use std::mem::MaybeUninit;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, Ordering, UnsafeCell};

/// Set in the sequence number of an order that is recallable, until it is taken.
const RECALLABLE: u64 = 1 << 63;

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
    pub(crate) fn send(&mut self, order: O, is_recallable: bool) {
        assert!(self.orders.count - self.reports.count < self.depth, "the worker's queue is full");
        // SAFETY: the report on the slot's previous order has been read, so that order has been.
        unsafe { self.orders.write(order, if is_recallable { RECALLABLE } else { 0 }) }
    }

    /// Takes the last order back, if it was recallable and the worker has not received it.
    pub(crate) fn recall(&mut self) -> bool {
        self.orders.count -= 1;
        let is_recalled = self.orders.take_recallable();
        self.orders.count += u64::from(!is_recalled);
        is_recalled
    }

    #[inline]
    pub(crate) fn receive(&mut self) -> Option<R> {
        self.reports.read()
    }

    pub(crate) fn has_report(&self) -> bool {
        self.reports.has_message()
    }

    /// Where the next report will be, for prefetching.
    #[inline]
    pub(crate) fn next_report(&self) -> *const u8 {
        std::ptr::from_ref(self.reports.slot()).cast()
    }

    /// The same for the next order.
    #[inline]
    pub(crate) fn next_order(&self) -> *const u8 {
        std::ptr::from_ref(self.orders.slot()).cast()
    }
}

pub(crate) struct WorkerEnd<O, R> {
    orders: Cursor<O>,
    reports: Cursor<R>,
}

impl<O: Copy, R: Copy> WorkerEnd<O, R> {
    #[inline]
    pub(crate) fn receive(&mut self) -> Option<O> {
        self.orders.read()
    }

    /// An order that waits may yet be recalled.
    pub(crate) fn has_order(&self) -> bool {
        self.orders.has_message()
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
        unsafe { self.reports.write(report, 0) }
    }
}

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
    unsafe fn write(&mut self, message: T, flags: u64) {
        // SAFETY: the reader is done with the slot until it sees the new sequence number.
        self.slot().message.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(message)) });
        self.slot().sequence.store((self.count + 1) | flags, Ordering::Release);
        self.count += 1;
    }

    #[inline]
    fn take_recallable(&self) -> bool {
        let offered = (self.count + 1) | RECALLABLE;
        self.slot()
            .sequence
            .compare_exchange(offered, 0, Ordering::Acquire, Ordering::Relaxed)
            .is_ok()
    }

    fn has_message(&self) -> bool {
        self.slot().sequence.load(Ordering::Relaxed) & !RECALLABLE == self.count + 1
    }

    #[inline]
    fn read(&mut self) -> Option<T> {
        let flags = self.slot().sequence.load(Ordering::Acquire) ^ (self.count + 1);
        if flags != 0 && !(flags == RECALLABLE && self.take_recallable()) {
            return None;
        }
        // SAFETY: the sequence number shows the message written, and `write` may not replace it yet.
        let message = self.slot().message.with(|slot| unsafe { (*slot).assume_init() });
        self.count += 1;
        Some(message)
    }
}
