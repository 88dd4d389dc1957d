//! Names the functions in which requests compute without reaching a probe.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use concord_context::arch::loaded::function_at;
use concord_context::{address_of_evicted, log};

use super::symbols::{Symbols, describe_file};

/// Taking a sample interrupts the thread. So each sample that finds nothing new is followed by a pause twice as long as the
/// last, from this one on.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_FUNCTIONS: usize = 16;

/// The functions that have been named.
#[derive(Default)]
pub(super) struct UnprobedLog {
    /// Where each begins. All code without unwinding tables counts as one.
    named: HashSet<Option<usize>>,
    pause: Duration,
    paused_until: Option<Instant>,
}

impl UnprobedLog {
    /// The watchdog has found `thread` computing, and has taken its core.
    pub(super) fn handle_eviction(&mut self, thread: libc::pid_t) {
        if self.named.len() == MAX_FUNCTIONS || self.paused_until > Some(Instant::now()) {
            return;
        }
        let Some(address) = address_of_evicted(thread) else { return };
        let function = function_at(address);
        if self.named.insert(function) {
            let (file, offset) = describe_file(function.unwrap_or(address));
            let place = Symbols::new().frames_at(address).and_then(|mut frames| frames.pop());
            let place =
                place.map_or(format!("the function at {offset:#x}"), |place| place.to_string());
            log::line(format_args!(
                "warning: a request cannot be preempted in {place}, in {file}. It reaches no probe there, or holds a no-preempt \
                 guard. If that code is yours, build it with concord-cc, concord-c++ or `concord cargo`"
            ));
        } else {
            self.pause = FIRST_PAUSE.max(2 * self.pause);
            self.paused_until = Some(Instant::now() + self.pause);
        }
    }
}
