//! The calling thread's `errno`.

use std::ffi::c_int;

/// Reads it.
#[inline]
pub fn get() -> c_int {
    // SAFETY: the location is this thread's, and always valid.
    unsafe { *libc::__errno_location() }
}

/// Replaces it.
#[inline]
pub fn set(value: c_int) {
    // SAFETY: the location is this thread's, and always valid.
    unsafe { *libc::__errno_location() = value }
}
