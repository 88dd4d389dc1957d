//! Calls a home thread, which sleeps in `sigtimedwait` and so can be woken only by a signal.
//!
//! That signal must never be left over, since it would interrupt or kill what the thread does next. So it is sent only
//! to a thread that has said it is asleep, and such a thread then always takes it.

use crate::sync::AtomicU32;
use crate::sync::Ordering::{AcqRel, Acquire};

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;

/// What a home thread is called for. There is one call at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    /// Its context has left a core, and waits for it.
    Enter = 2,
    /// Its context is idle, and will not be used again.
    End = 3,
}

#[derive(Default)]
pub(crate) struct Summons(AtomicU32);

impl Summons {
    /// Says whether the caller must send the signal.
    pub(crate) fn post(&self, call: Call) -> bool {
        self.0.swap(call as u32, AcqRel) == ASLEEP
    }

    /// For the home thread. If there is a call already, returns it, and no signal will come.
    pub(crate) fn fall_asleep(&self) -> Option<Call> {
        self.0.compare_exchange(AWAKE, ASLEEP, Acquire, Acquire).err().and_then(|_| self.wake_up())
    }

    /// For the home thread, after any sleep. If there is a call, its signal has come or soon will.
    pub(crate) fn wake_up(&self) -> Option<Call> {
        let posted = self.0.swap(AWAKE, Acquire);
        [Call::Enter, Call::End].into_iter().find(|&call| call as u32 == posted)
    }
}
