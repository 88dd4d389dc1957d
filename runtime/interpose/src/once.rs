//! `pthread_once`, which is also C++'s `std::call_once`.
//!
//! glibc has no call that only tries, and its losers sleep in the kernel. So this is a whole implementation,
//! on the replaced futex. The word holds what glibc's would, since code that bypasses the replacements may
//! share it.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use concord_context::{Current, Hold};
use libc::pthread_once_t;

use crate::{futex, replace};

const UNUSED: u32 = 0;
const RUNNING: u32 = 1;
const DONE: u32 = 2;

/// Counts forks, above the two flags. A routine that another thread was running at a `fork` never ends in the
/// child, which therefore starts it again.
static FORK_GENERATION: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static COUNT_FORKS: extern "C" fn() = {
    extern "C" fn in_child() {
        FORK_GENERATION.fetch_add(4, Relaxed);
    }
    extern "C" fn register() {
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    register
};

/// One run of a routine. If that throws or is cancelled, the next caller gets to try.
struct Run<'a> {
    state: &'a AtomicU32,
    outcome: u32,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        let address = self.state.as_ptr();
        self.state.store(self.outcome, Release);
        futex::wake_all(address);
        Current::with_body(|current| current.map(|current| current.end_hold(Hold::Lock)));
    }
}

#[cold]
fn run_or_wait(state: &AtomicU32, routine: extern "C-unwind" fn()) {
    loop {
        let running = FORK_GENERATION.load(Relaxed) | RUNNING;
        let try_start = |seen| (seen != DONE && seen != running).then_some(running);
        match state.fetch_update(Acquire, Acquire, try_start) {
            Ok(_) => break,
            Err(DONE) => return,
            Err(_) => futex::wait_while(state, running),
        }
    }
    Current::with_body(|current| current.map(|current| current.begin_hold(Hold::Lock)));
    let mut run = Run { state, outcome: UNUSED };
    routine();
    run.outcome = DONE;
    drop(run);
}

replace! {
    fn pthread_once(once: *mut pthread_once_t, routine: extern "C-unwind" fn()) -> c_int {
        let state = AtomicU32::from_ptr(once.cast());
        if state.load(Acquire) != DONE {
            run_or_wait(state, routine);
        }
        0
    }
}
