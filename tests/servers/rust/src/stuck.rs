//! Requests that can only finish if those queued behind them get a core.

use std::hint::black_box;
use std::io::{PipeReader, PipeWriter, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::dawdle;

static PIPE: LazyLock<(PipeReader, PipeWriter)> = LazyLock::new(|| std::io::pipe().unwrap());
static SHORT_REQUESTS: AtomicU64 = AtomicU64::new(0);
static WAITING: AtomicU64 = AtomicU64::new(0);
static IS_RELEASED: AtomicBool = AtomicBool::new(false);

thread_local!(static OWN: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

fn read() {
    WAITING.fetch_add(1, Ordering::Relaxed);
    // rustix makes the system call itself, so the runtime does not see it.
    assert_eq!(rustix::io::read(&PIPE.0, &mut [0]), Ok(1));
}

fn wait_for_release(pause: impl Fn()) {
    WAITING.fetch_add(1, Ordering::Relaxed);
    while !IS_RELEASED.load(Ordering::Relaxed) {
        pause();
    }
}

concord::no_probes! {
    fn spin_without_probes() {
        WAITING.fetch_add(1, Ordering::Relaxed);
        while !IS_RELEASED.load(Ordering::Relaxed) {
            std::hint::spin_loop();
        }
    }
}

fn descend(depth: u64) -> u64 {
    if depth == 0 { 0 } else { black_box(descend(black_box([depth - 1; 32])[7])) + 1 }
}

/// Each scenario answers with the request's own number.
pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    OWN.set(number);
    match scenario {
        "read" => read(),
        "blocking-read" => concord::blocking(|| {
            dawdle();
            std::thread::sleep(Duration::from_micros(10));
            read();
            assert_eq!(OWN.get(), number);
        }),
        "unprobed-spin" => spin_without_probes(),
        "guarded-spin" => {
            let _guard = concord::no_preempt();
            wait_for_release(|| ());
        }
        // Its lock never ends by itself.
        "locked-spin" => {
            let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
            // SAFETY: the mutex is a local, and stays in its place.
            unsafe {
                libc::pthread_mutex_lock(&mut mutex);
                wait_for_release(|| ());
                libc::pthread_mutex_unlock(&mut mutex);
            }
        }
        "sleep" => wait_for_release(|| {
            let _guard = concord::no_preempt();
            std::thread::sleep(Duration::from_millis(1));
        }),
        "short" => {
            while WAITING.load(Ordering::Relaxed) < 6 {
                std::thread::yield_now();
            }
            dawdle();
            SHORT_REQUESTS.fetch_add(1, Ordering::Relaxed);
        }
        "release-after" => {
            while SHORT_REQUESTS.load(Ordering::Relaxed) < number {
                std::thread::yield_now();
            }
            IS_RELEASED.store(true, Ordering::Relaxed);
            (&PIPE.1).write_all(&[0; 64]).unwrap();
        }
        // SAFETY: the child only waits for its signal.
        "terminate-child" => unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::sleep(20);
                libc::_exit(0);
            }
            libc::kill(child, libc::SIGTERM);
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, libc::SIGTERM);
        },
        "descend" => _ = descend(number),
        _ => return None,
    }
    dawdle();
    Some(OWN.get())
}
