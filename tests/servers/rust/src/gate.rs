//! Requests that stay in progress, without a core, until another lets them go.

use std::sync::{Condvar, Mutex};

static IS_OPEN: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    let (is_open, opened) = &IS_OPEN;
    match scenario {
        "gate-wait" => drop(opened.wait_while(is_open.lock().unwrap(), |is_open| !*is_open)),
        "gate-open" => {
            *is_open.lock().unwrap() = true;
            opened.notify_all();
        }
        "nap" => std::thread::sleep(std::time::Duration::from_millis(number)),
        _ => return None,
    }
    Some(number)
}
