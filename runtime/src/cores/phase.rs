//! Whether a group is serving, asleep or stopped. The dispatcher decides for all its threads, so that a worker with a
//! CPU of its own never has to be woken for a task.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::Nanos;
use concord_context::arch::syscall;

const SERVING: u32 = 0;
const ASLEEP: u32 = 1;
const STOPPED: u32 = 2;

#[derive(Default)]
pub(super) struct Phase {
    current: AtomicU32,
}

impl Phase {
    pub(super) fn fall_asleep(&self) {
        self.current.store(ASLEEP, Relaxed);
    }

    pub(super) fn wake_up(&self) {
        self.announce(SERVING);
    }

    pub(super) fn stop(&self) {
        self.announce(STOPPED);
    }

    fn announce(&self, phase: u32) {
        self.current.store(phase, Relaxed);
        syscall::futex_wake(&self.current, u32::MAX);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.current.load(Relaxed) == STOPPED
    }

    /// For an idle worker. Says whether to go on.
    #[inline]
    pub(super) fn wait_while_asleep(&self) -> bool {
        let phase = self.current.load(Relaxed);
        if phase == ASLEEP {
            syscall::futex_wait(&self.current, ASLEEP, Nanos::MAX);
        }
        phase != STOPPED
    }

    pub(super) fn is_asleep(&self) -> bool {
        self.current.load(Relaxed) == ASLEEP
    }
}
