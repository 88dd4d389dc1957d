//! Names the functions in which requests compute without reaching a probe.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use concord_context::arch::loaded::file_at;
use concord_context::{address_of_evicted, log};

use super::stack::Symbols;

/// Looking a name up takes milliseconds. So each look-up that finds nothing new is followed by a pause twice as long as the
/// last, from this one on.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_FUNCTIONS: usize = 16;

/// The functions that have been named.
#[derive(Default)]
pub(super) struct UnprobedLog {
    named: HashSet<String>,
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
        let object = match file_at(address) {
            Some(file) if file.is_empty() => "the executable".into(),
            file => file.unwrap_or("generated code".into()),
        };
        // The symbols take an address for that of a return, and look just before it.
        let place = Symbols::default().describe_function(address + 1);
        let is_new = self
            .named
            .insert(format!("{} in {object}", place.as_ref().map_or("", |place| &place.function)));
        if is_new {
            let place =
                place.map_or("a function without a symbol".into(), |place| place.to_string());
            log::line(format_args!(
                "warning: a request cannot be preempted in {place}, in {object}. Unless it holds a no-preempt guard there, that \
                 code has no probes: build it with concord-cc, concord-c++ or `concord cargo`"
            ));
        } else {
            self.pause = FIRST_PAUSE.max(2 * self.pause);
            self.paused_until = Some(Instant::now() + self.pause);
        }
    }
}
