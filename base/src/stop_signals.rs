//! SIGINT and SIGTERM: the first asks the program to finish, and a later one ends it at once.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;

/// The signals that ask a program to stop.
pub const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// Signals this soon after the first count as the same request. GNU `timeout` signals its child and then
/// the child's group, and wrappers pass on a Ctrl-C that the terminal has already delivered. The sender
/// may lose its CPU in between, for a period of 100 ms if it is under a quota.
const SAME_REQUEST: Duration = Duration::from_millis(250);

/// The process that last called [`handle`]. A forked child inherits the handlers, but has nothing to finish.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Sets `is_stopping` on the first request to stop, and ends the process on the second.
pub fn handle(is_stopping: &Arc<AtomicBool>) -> io::Result<()> {
    OWNER.store(std::process::id(), SeqCst);
    let start = Instant::now();
    let first_micros = Arc::new(AtomicU64::new(u64::MAX));
    for signal in SIGNALS {
        let (is_stopping, first_micros) = (is_stopping.clone(), first_micros.clone());
        let on_signal = move || {
            let now = start.elapsed().as_micros() as u64;
            let since_first = now.saturating_sub(first_micros.fetch_min(now, SeqCst));
            let is_child = OWNER.load(SeqCst) != std::process::id();
            if is_child || Duration::from_micros(since_first) > SAME_REQUEST {
                let _ = low_level::emulate_default_handler(signal);
            }
            is_stopping.store(true, SeqCst);
        };
        // SAFETY: reading the clock, `getpid`, atomics and `emulate_default_handler` are all async-signal-safe.
        unsafe { low_level::register(signal, on_signal)? };
    }
    Ok(())
}
