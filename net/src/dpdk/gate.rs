//! Keeps memif's two halves apart. When its peer goes, the driver frees the rings on DPDK's interrupt thread, with
//! no regard for a burst that is using them.
//!
//! So that thread is kept waiting in an alarm of ours, and let out for a moment now and then, while no burst can begin.
//! Whatever else it does, it does with the gate shut.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use concord_dpdk_sys as sys;

/// How long the thread is kept: while there is a peer, whose going can wait; and while there is none.
const KEPT_WHILE_UP: Duration = Duration::from_millis(250);
const KEPT_WHILE_DOWN: Duration = Duration::from_millis(1);
const LET_OUT_MICROS: u64 = 50;
const NAP: Duration = Duration::from_micros(50);

pub(super) struct Gate {
    port: u16,
    /// By a burst, or by the interrupt thread.
    is_taken: AtomicBool,
    is_retired: AtomicBool,
}

/// Holds the gate until it is dropped.
pub(super) struct Passage<'a>(&'a Gate);

impl Drop for Passage<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_taken.store(false, Release);
    }
}

impl Gate {
    /// It must be [`retire`](Self::retire)d before it is dropped.
    pub(super) fn install(port: u16) -> Arc<Self> {
        let gate = Arc::new(Self { port, is_taken: true.into(), is_retired: false.into() });
        gate.set_alarm();
        gate
    }

    /// Waits for up to `patience`. It may wait in vain, since the other thread may need a suspended request's lock.
    #[inline]
    pub(super) fn pass(&self, patience: Duration) -> Option<Passage<'_>> {
        let mut start = None;
        while self.is_taken.swap(true, Acquire) {
            rustix::thread::sched_yield();
            if start.get_or_insert_with(Instant::now).elapsed() >= patience {
                return None;
            }
        }
        Some(Passage(self))
    }

    /// Runs `close` while the interrupt thread is kept, and then lets that go for good.
    pub(super) fn retire(&self, close: impl FnOnce()) {
        let passage = self.pass(Duration::MAX);
        close();
        self.is_retired.store(true, Release);
        drop(passage);
        // SAFETY: these name the alarm. It waits for that, if it is running.
        unsafe { sys::rte_eal_alarm_cancel(keep_thread, self.as_argument()) };
    }

    fn as_argument(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    fn set_alarm(&self) {
        // SAFETY: the gate lasts until the alarm is cancelled. Setting it fails only for lack of memory.
        while unsafe { sys::rte_eal_alarm_set(LET_OUT_MICROS, keep_thread, self.as_argument()) }
            != 0
        {
            std::thread::sleep(NAP);
        }
    }
}

/// The thread has the gate on the way in and on the way out.
unsafe extern "C" fn keep_thread(gate: *mut c_void) {
    // SAFETY: it is the alarm's argument, which outlives it; and the port is not closed while this has the gate.
    let (gate, is_up) = unsafe {
        let gate = &*gate.cast::<Gate>();
        (gate, sys::concord_dpdk_is_up(gate.port))
    };
    gate.is_taken.store(false, Release);
    std::thread::sleep(if is_up { KEPT_WHILE_UP } else { KEPT_WHILE_DOWN });
    while gate.is_taken.swap(true, Acquire) {
        std::thread::sleep(NAP);
    }
    if !gate.is_retired.load(Relaxed) {
        gate.set_alarm();
    }
}
