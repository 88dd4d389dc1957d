//! trace.h, for drivers in Rust.

use std::ffi::{CString, c_char};

unsafe extern "C" {
    safe fn trace_start();
    safe fn trace_stop();
    pub safe fn below(bound: u32) -> u32;
    fn printf(format: *const c_char, ...) -> i32;
}

/// Prints the call's arguments in Python, and then its trace.
pub fn trace<T>(arguments: String, call: impl FnOnce() -> T) {
    let arguments = arguments.replace("Some", "");
    // SAFETY: both strings end in a zero, and the format takes one string.
    unsafe { printf(c"%s".as_ptr(), CString::new(arguments).unwrap().as_ptr()) };
    trace_start();
    let result = std::hint::black_box(call());
    trace_stop();
    drop(result);
}
