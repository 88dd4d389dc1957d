//! The pair of queues between the baton's holder and one core: orders one way, and exactly one report for each order
//! the other way.
//!
//! A message and its serial number share a cache line, so passing one costs a single transfer between cores.
//! General-purpose rings also share head and tail indices, which costs more. Here the other direction's traffic already
//! proves that a slot is free: order `n + depth` is sent only after report `n` was read, and that report was written
//! only after order `n` was read.
//!
//! An order can be *recalled*. To get one, either end raises its slot's *claim* to the order's serial number, and only
//! the first succeeds. Claims have a cache line of their own, which stays with the core since recalls are rare.

use std::mem::MaybeUninit;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, UnsafeCell};

/// Makes a link on which at most `depth` orders are unreported at a time.
pub(crate) fn link<O: Copy, R: Copy>(depth: usize) -> (DispatcherEnd<O, R>, WorkerEnd<O, R>) {
    let len = depth.next_power_of_two();
    let (orders, reports) = (Cursor::new(len), Cursor::new(len));
    let claims: Claims = (0..len).map(|_| AtomicU64::new(0).into()).collect();
    let worker =
        WorkerEnd { orders: orders.twin(), reports: reports.twin(), claims: claims.clone() };
    (DispatcherEnd { orders, reports, claims, serial: 0, depth: depth as u64 }, worker)
}

/// For each slot of the orders, the serial number of the last one that was received or recalled.
type Claims = Arc<[CachePadded<AtomicU64>]>;

pub(crate) struct DispatcherEnd<O, R> {
    orders: Cursor<O>,
    reports: Cursor<R>,
    claims: Claims,
    /// That of the last order. Recalled ones count.
    serial: u64,
    depth: u64,
}

impl<O: Copy, R: Copy> DispatcherEnd<O, R> {
    /// # Panics
    /// If `depth` orders are unreported.
    #[inline]
    pub(crate) fn send(&mut self, order: O) {
        assert!(self.orders.count - self.reports.count < self.depth, "the worker's queue is full");
        self.serial += 1;
        // SAFETY: the slot's previous order has been recalled, or the report on it has been read.
        unsafe { self.orders.write(order, self.serial) }
    }

    /// Takes the last order back, unless the worker has received it.
    pub(crate) fn recall(&mut self) -> bool {
        self.orders.count -= 1;
        let is_recalled = self.orders.claim(&self.claims);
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
        (self.reports.serial() > self.reports.count).then(|| unsafe { self.reports.read() })
    }

    /// [`WorkerEnd::receive`] for a core that has both ends, and so needs no locked instruction.
    ///
    /// # Panics
    /// If `worker` is the end of another link.
    #[inline]
    pub(crate) fn deliver(&mut self, worker: &mut WorkerEnd<O, R>) -> Option<O> {
        assert!(Arc::ptr_eq(&self.claims, &worker.claims), "it is another link");
        (worker.orders.count < self.orders.count).then(|| {
            self.claims[worker.orders.index()].store(worker.orders.serial(), Relaxed);
            // SAFETY: it has been sent and not recalled, and now cannot be.
            unsafe { worker.orders.read() }
        })
    }

    pub(crate) fn watch_reports(&self) -> ReportWatch<R> {
        ReportWatch { slots: self.reports.slots.clone(), count: AtomicU64::new(0) }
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

/// Shows, to a core that has neither end, whether a report has come.
pub(crate) struct ReportWatch<R> {
    slots: Arc<[CachePadded<Slot<R>>]>,
    count: AtomicU64,
}

impl<R> ReportWatch<R> {
    /// Ignores the reports that `link` has received so far.
    #[inline]
    pub(crate) fn catch_up<O>(&self, link: &DispatcherEnd<O, R>) {
        self.count.store(link.reports.count, Relaxed);
    }

    #[inline]
    pub(crate) fn has_report(&self) -> bool {
        let count = self.count.load(Relaxed);
        self.slots[count as usize & (self.slots.len() - 1)].serial.load(Relaxed) > count
    }
}

pub(crate) struct WorkerEnd<O, R> {
    orders: Cursor<O>,
    reports: Cursor<R>,
    claims: Claims,
}

impl<O: Copy, R: Copy> WorkerEnd<O, R> {
    #[inline]
    pub(crate) fn receive(&mut self) -> Option<O> {
        // SAFETY: an order that has been claimed is not replaced until it is reported.
        self.orders.claim(&self.claims).then(|| unsafe { self.orders.read() })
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
        unsafe { self.reports.write(report, self.reports.count + 1) }
    }
}

struct Slot<T> {
    /// That of the last message written here. They count from one.
    serial: AtomicU64,
    message: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: `serial` hands `message` from the writer to the reader, and the link hands it back.
unsafe impl<T: Send> Sync for Slot<T> {}

/// The writing or the reading end of a ring.
struct Cursor<T> {
    slots: Arc<[CachePadded<Slot<T>>]>,
    count: u64,
}

impl<T: Copy> Cursor<T> {
    /// `len` is a power of two.
    fn new(len: usize) -> Self {
        let empty =
            |_| Slot { serial: AtomicU64::new(0), message: UnsafeCell::new(MaybeUninit::uninit()) };
        Self { slots: (0..len).map(empty).map(CachePadded::new).collect(), count: 0 }
    }

    /// The other end.
    fn twin(&self) -> Self {
        Self { slots: self.slots.clone(), count: self.count }
    }

    #[inline]
    fn index(&self) -> usize {
        self.count as usize & (self.slots.len() - 1)
    }

    #[inline]
    fn slot(&self) -> &Slot<T> {
        &self.slots[self.index()]
    }

    #[inline]
    fn serial(&self) -> u64 {
        self.slot().serial.load(Acquire)
    }

    /// Makes the message in the next slot the caller's, unless somebody has had it.
    #[inline]
    fn claim(&self, claims: &Claims) -> bool {
        let serial = self.serial();
        let raise = |claimed| (claimed < serial).then_some(serial);
        claims[self.index()].fetch_update(Relaxed, Relaxed, raise).is_ok()
    }

    /// # Safety
    /// Any reading of the slot's previous message must have happened before this.
    #[inline]
    unsafe fn write(&mut self, message: T, serial: u64) {
        // SAFETY: the reader leaves the slot alone until it sees the new serial number.
        self.slot().message.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(message)) });
        self.slot().serial.store(serial, Release);
        self.count += 1;
    }

    /// # Safety
    /// The next message must have been written, and nothing may replace it meanwhile.
    #[inline]
    unsafe fn read(&mut self) -> T {
        // SAFETY: passed on to the caller.
        let message = self.slot().message.with(|slot| unsafe { (*slot).assume_init() });
        self.count += 1;
        message
    }
}
