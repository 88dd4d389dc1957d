//! Rust's locks and waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant};

use crate::dawdle;

static COUNTER: AtomicU64 = AtomicU64::new(0);

/// Loses updates unless its callers exclude each other.
fn increment() -> u64 {
    let value = COUNTER.load(Relaxed) + 1;
    dawdle();
    COUNTER.store(value, Relaxed);
    value
}

fn increment_holding<G>(guard: G) -> u64 {
    let value = increment();
    drop(guard);
    value
}

pub(crate) struct SpinLock(AtomicBool);

impl SpinLock {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn with<R>(&self, action: impl FnOnce() -> R) -> R {
        while self.0.swap(true, Acquire) {
            std::hint::spin_loop();
        }
        let result = action();
        self.0.store(false, Release);
        result
    }
}

/// Requests numbered from 1 up get, between them, each of those numbers as an answer.
pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    static STD: Mutex<u64> = Mutex::new(0);
    static CHANGED: Condvar = Condvar::new();
    static RW: RwLock<()> = RwLock::new(());
    static PARKING_LOT: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    static SPIN: SpinLock = SpinLock::new();
    static ONCE: OnceLock<u64> = OnceLock::new();
    Some(match scenario {
        "std-mutex" => increment_holding(STD.lock().unwrap()),
        "std-rwlock" => {
            drop(RW.read().map(|_guard| dawdle()));
            increment_holding(RW.write().unwrap())
        }
        "parking-lot" => increment_holding(PARKING_LOT.lock()),
        "spin-lock" => SPIN.with(increment),
        // On one core, deferring preemption is as good as a lock.
        "guard" => increment_holding(concord::no_preempt()),
        "once-lock" => number * ONCE.get_or_init(increment),
        // They are sent in falling order, so each waits for one that is queued behind it.
        "condvar-by-request" => {
            *CHANGED.wait_while(STD.lock().unwrap(), |turn| *turn != number - 1).unwrap() = number;
            CHANGED.notify_all();
            number
        }
        "condvar-by-thread" => {
            let done = std::sync::Arc::new((Mutex::new(0), Condvar::new()));
            let theirs = done.clone();
            // No thread signals until the last request has had a core, so the others must give theirs up.
            static LAST_HAS_COME: std::sync::Once = std::sync::Once::new();
            if number == 1 {
                LAST_HAS_COME.call_once(|| ());
            }
            std::thread::spawn(move || {
                LAST_HAS_COME.wait();
                std::thread::sleep(Duration::from_millis(2));
                *theirs.0.lock().unwrap() = number;
                theirs.1.notify_one();
            });
            *done.1.wait_while(done.0.lock().unwrap(), |value| *value == 0).unwrap()
        }
        "condvar-timeout" => {
            let (start, limit, never) = (Instant::now(), Duration::from_millis(3), Condvar::new());
            let mutex = Mutex::new(());
            assert!(
                never
                    .wait_timeout_while(mutex.lock().unwrap(), limit, |_| true)
                    .unwrap()
                    .1
                    .timed_out()
            );
            assert!(start.elapsed() >= limit);
            number
        }
        _ => return None,
    })
}
