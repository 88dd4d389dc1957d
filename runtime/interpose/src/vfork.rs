//! `vfork` from a request.

use std::ffi::c_void;

use concord_context::{Current, replace_by_tail_call};

/// The child of a real `vfork` would run on the request's stack with its probes armed, and could be
/// moved to one of the parent's threads. POSIX lets `fork` stand in for it.
extern "C" fn choose_vfork() -> *const c_void {
    unsafe extern "C" {
        fn __vfork() -> libc::pid_t;
    }
    if Current::with(|current| current.is_some()) {
        crate::at_home::fork as _
    } else {
        __vfork as _
    }
}

replace_by_tail_call! {
    vfork => choose_vfork,
}
