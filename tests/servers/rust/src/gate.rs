//! Requests that stay in progress until another lets them go.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

static IS_OPEN: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    let (is_open, opened) = &IS_OPEN;
    match scenario {
        "gate-wait" => drop(opened.wait_while(is_open.lock().unwrap(), |is_open| !*is_open)),
        "gate-open" => {
            *is_open.lock().unwrap() = true;
            opened.notify_all();
        }
        "nap" => std::thread::sleep(Duration::from_millis(number)),
        "meet" => return Some(meet(Duration::from_millis(number)).into()),
        _ => return None,
    }
    Some(number)
}

/// Keeps its core for that long. Says whether another request was doing the same.
fn meet(span: Duration) -> bool {
    static PRESENT: AtomicU32 = AtomicU32::new(0);
    let (start, has_met) = (Instant::now(), PRESENT.fetch_add(1, SeqCst) > 0);
    while start.elapsed() < span {}
    PRESENT.fetch_sub(1, SeqCst);
    has_met
}
