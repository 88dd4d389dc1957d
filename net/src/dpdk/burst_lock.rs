//! A lock between bursts and DPDK's interrupt thread, for memif. When the peer disconnects, that driver frees the rings
//! on the interrupt thread, even if a burst is using them.
//!
//! So the interrupt thread is parked in an alarm callback for most of the time. Now and then it takes the lock and
//! returns from the callback for a moment. It thus does all its other work with the lock held, when no burst can run.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use concord_dpdk_sys as sys;

/// How long the interrupt thread is parked while there is a peer. Noticing a disconnection is not urgent.
const PARKED_WHILE_UP: Duration = Duration::from_millis(250);
/// How long it is parked while there is no peer.
const PARKED_WHILE_DOWN: Duration = Duration::from_millis(1);
const UNPARKED_MICROS: u64 = 50;
const RETRY_INTERVAL: Duration = Duration::from_micros(50);

pub(super) struct BurstLock {
    port: u16,
    /// Whether a burst or the interrupt thread holds the lock.
    is_taken: AtomicBool,
    is_retired: AtomicBool,
}

/// Holds the lock until it is dropped.
pub(super) struct BurstGuard<'a>(&'a BurstLock);

impl Drop for BurstGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_taken.store(false, Release);
    }
}

impl BurstLock {
    /// The lock must be [`retire`](Self::retire)d before it is dropped.
    pub(super) fn install(port: u16) -> Arc<Self> {
        let lock = Arc::new(Self { port, is_taken: true.into(), is_retired: false.into() });
        lock.set_alarm();
        lock
    }

    /// Waits for up to `timeout`. The wait must be bounded, since the interrupt thread may need a lock that a suspended
    /// request holds.
    #[inline]
    pub(super) fn try_lock(&self, timeout: Duration) -> Option<BurstGuard<'_>> {
        let mut start = None;
        while self.is_taken.swap(true, Acquire) {
            rustix::thread::sched_yield();
            if start.get_or_insert_with(Instant::now).elapsed() >= timeout {
                return None;
            }
        }
        Some(BurstGuard(self))
    }

    /// Runs `close` while the interrupt thread is parked, and then releases the thread for good.
    pub(super) fn retire(&self, close: impl FnOnce()) {
        let guard = self.try_lock(Duration::MAX);
        close();
        self.is_retired.store(true, Release);
        drop(guard);
        // SAFETY: the arguments are those that the alarm was set with. The call waits for the callback, if it is running.
        unsafe { sys::rte_eal_alarm_cancel(park_interrupt_thread, self.as_argument()) };
    }

    fn as_argument(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    fn set_alarm(&self) {
        // SAFETY: the lock lasts until the alarm is cancelled. Setting it fails only for lack of memory.
        while unsafe {
            sys::rte_eal_alarm_set(UNPARKED_MICROS, park_interrupt_thread, self.as_argument())
        } != 0
        {
            std::thread::sleep(RETRY_INTERVAL);
        }
    }
}

/// The alarm's callback. The interrupt thread holds the lock when it enters and when it returns.
unsafe extern "C" fn park_interrupt_thread(lock: *mut c_void) {
    // SAFETY: the argument is the lock, which outlives the alarm. The port is not closed while this thread holds the lock.
    let (lock, is_up) = unsafe {
        let lock = &*lock.cast::<BurstLock>();
        (lock, sys::concord_dpdk_is_up(lock.port))
    };
    lock.is_taken.store(false, Release);
    std::thread::sleep(if is_up { PARKED_WHILE_UP } else { PARKED_WHILE_DOWN });
    while lock.is_taken.swap(true, Acquire) {
        std::thread::sleep(RETRY_INTERVAL);
    }
    if !lock.is_retired.load(Relaxed) {
        lock.set_alarm();
    }
}
