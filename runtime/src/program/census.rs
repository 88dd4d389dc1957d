//! Counts the threads that the cores are there for. When the last has ended the cores stop, so that the process can end.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use concord_context::waker::wake_dispatchers;

/// The adopted threads, and the process's first in any case.
static THREADS: AtomicUsize = AtomicUsize::new(0);
/// Set when the last has ended, or the cores could not start.
pub(super) static IS_OVER: AtomicBool = AtomicBool::new(false);

/// A counted thread has a value for this key. Unlike a thread-local's destructor, the key's runs for the first thread too.
fn key() -> libc::pthread_key_t {
    extern "C" fn destroy(_: *mut c_void) {
        count_out();
    }
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the pointer is to a local.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
        assert_eq!(status, 0, "no key is left");
        key
    })
}

/// For the only thread of a new process.
pub(super) fn begin() {
    THREADS.store(1, Relaxed);
    IS_OVER.store(false, Relaxed);
    count_out_at_exit();
}

/// For a thread that is about to be created. Says whether the cores are still there for it.
pub(super) fn count_in() -> bool {
    !IS_OVER.load(Relaxed)
        && THREADS.fetch_update(AcqRel, Acquire, |count| (count > 0).then_some(count + 1)).is_ok()
}

pub(super) fn count_out() {
    if THREADS.fetch_sub(1, AcqRel) == 1 {
        IS_OVER.store(true, Relaxed);
        wake_dispatchers();
    }
}

/// For a thread that has been counted in.
pub(super) fn count_out_at_exit() {
    // SAFETY: the key exists, and its value is never read through.
    unsafe { libc::pthread_setspecific(key(), NonNull::dangling().as_ptr()) };
}

/// For a thread that is about to end without its destructors.
pub fn end_thread() {
    // SAFETY: the key exists.
    unsafe {
        if !libc::pthread_getspecific(key()).is_null() {
            libc::pthread_setspecific(key(), ptr::null());
            count_out();
        }
    }
}

pub(super) fn threads() -> usize {
    THREADS.load(Relaxed)
}
