//! Notices when code may signal a condition variable through glibc, and not through the replacements.
//!
//! Such a signal leaves no trace unless a thread waits in glibc, so a waiting request can only wake up now and
//! then and let its caller look. POSIX allows that, but glibc next to never does it, and real programs rely on
//! that. So it is done only in a process where some code has a way to glibc's own functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use concord_context::{Current, replace_by_tail_call, wait};

use crate::glibc;

const SIGNALLING: [&CStr; 4] =
    [c"pthread_cond_signal", c"pthread_cond_broadcast", c"cnd_signal", c"cnd_broadcast"];

static IS_POSSIBLE: AtomicBool = AtomicBool::new(false);

/// Ask after enlisting in the wait table: a later change wakes the caller.
pub(crate) fn is_possible() -> bool {
    IS_POSSIBLE.load(Relaxed)
}

/// From now on, some code may bypass the replacements.
pub fn expect() {
    if !IS_POSSIBLE.swap(true, SeqCst) {
        wait::wake_everyone();
    }
}

extern "C" fn before_dlopen(_path: *const c_char, flags: c_int) -> *const c_void {
    if flags & libc::RTLD_DEEPBIND != 0 {
        expect();
    }
    // Loading reads files, and runs constructors under a lock whose waiters cannot park. The loader must see the real
    // caller, so there is no learning when it has finished.
    if flags & libc::RTLD_NOLOAD == 0 {
        Current::with_body(|current| current.map(Current::go_home_for_long_work));
    }
    glibc::dlopen::address()
}

/// Another namespace has a C library of its own.
extern "C" fn before_dlmopen() -> *const c_void {
    expect();
    Current::with_body(|current| current.map(Current::go_home_for_long_work));
    glibc::dlmopen::address()
}

unsafe extern "C" fn before_dlsym(library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the caller of `dlsym` passes a C string.
    if library != libc::RTLD_DEFAULT && SIGNALLING.contains(&unsafe { CStr::from_ptr(name) }) {
        expect();
    }
    glibc::dlsym::address()
}

/// The replacements have no version, so this finds glibc's own wherever it looks.
unsafe extern "C" fn before_dlvsym(_library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the caller of `dlvsym` passes a C string.
    if SIGNALLING.contains(&unsafe { CStr::from_ptr(name) }) {
        expect();
    }
    glibc::dlvsym::address()
}

replace_by_tail_call! {
    dlopen => before_dlopen,
    dlmopen => before_dlmopen,
    dlsym => before_dlsym,
    dlvsym => before_dlvsym,
}
