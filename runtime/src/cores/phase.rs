//! Whether a server is serving, asleep or stopped. The dispatcher alone decides, for all its
//! threads, so that a worker with a CPU of its own never has to be woken for a task.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::Nanos;

use crate::arch::syscall;
use crate::bell::Bell;

const SERVING: u32 = 0;
const ASLEEP: u32 = 1;
const STOPPED: u32 = 2;

pub(crate) struct Phase {
    current: AtomicU32,
    /// For the watchdog, which has no need to hear of anything else.
    stopping: Bell,
}

impl Phase {
    pub(super) fn new() -> Self {
        Self { current: AtomicU32::new(SERVING), stopping: Bell::new() }
    }

    pub(super) fn fall_asleep(&self) {
        self.current.store(ASLEEP, Relaxed);
    }

    pub(super) fn wake_up(&self) {
        self.announce(SERVING);
    }

    pub(super) fn stop(&self) {
        self.announce(STOPPED);
        self.stopping.ring(1);
    }

    fn announce(&self, phase: u32) {
        self.current.store(phase, Relaxed);
        syscall::futex_wake(&self.current, u32::MAX);
    }

    /// For an idle worker: sleeps while the server does, and says whether to go on.
    #[inline]
    pub(super) fn follow(&self) -> bool {
        let phase = self.current.load(Relaxed);
        if phase == ASLEEP {
            syscall::futex_wait(&self.current, ASLEEP, Nanos::MAX);
        }
        phase != STOPPED
    }

    /// For the watchdog: sleeps for about `period`, and says whether to go on.
    pub(super) fn watch(&self, period: Nanos) -> bool {
        let is_stopped = || self.current.load(Relaxed) == STOPPED;
        self.stopping.sleep(|| if is_stopped() { Nanos::ZERO } else { period });
        !is_stopped()
    }
}
