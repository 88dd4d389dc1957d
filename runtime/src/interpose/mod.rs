//! Replacements for the glibc functions that lock or wait.
//!
//! The linker prefers these to glibc's, for the executable and for every library it loads. On an
//! ordinary thread each calls glibc's. In a request, a lock defers preemption while it is held, and
//! a wait parks. Every wake goes to both the wait table and glibc, since requests and ordinary
//! threads share locks.
//!
//! Each function's safety contract is that of the glibc function of the same name.

mod condvar;
mod futex;
mod glibc;
mod mutex;

use std::ffi::c_int;

pub(crate) fn errno() -> c_int {
    // SAFETY: the location is this thread's, and always valid.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(value: c_int) {
    // SAFETY: the location is this thread's, and always valid.
    unsafe { *libc::__errno_location() = value }
}
