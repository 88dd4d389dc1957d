//! The C API, built on the public Rust one. `include/concord.h` documents each function, and states
//! its contract.

mod app;
mod classes;
mod embed;
mod fast_path;
mod framing;
mod last_error;
mod replica;
mod response;

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use clap::Parser;
use concord::{NoPreemptGuard, Options};

use crate::app::App;

/// Reads a struct that its caller may know in an older, shorter form. Missing fields are zero, and
/// so is everything if `source` is null.
unsafe fn read_sized<T>(source: *const T, size: usize) -> T {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the caller passes `size` readable bytes, and a `T` whose fields may all be zero.
    unsafe {
        if !source.is_null() {
            value.as_mut_ptr().cast::<u8>().copy_from(source.cast(), size.min(size_of::<T>()));
        }
        value.assume_init()
    }
}

/// Writes a struct that its caller may know in another form. Fields that this version lacks are zero.
unsafe fn write_sized<T>(destination: *mut T, size: usize, value: T) {
    // SAFETY: the caller passes `size` writable bytes.
    unsafe {
        destination.cast::<u8>().write_bytes(0, size);
        destination.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
    }
}

/// Null counts as empty.
unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the caller passes a C string.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

/// C passes null for no bytes.
unsafe fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller passes `len` readable bytes.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn concord_main_sized(
    app: *const App,
    size: usize,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: the caller passes its `concord_app`, and the arguments of `main`.
    let (app, arguments) = unsafe {
        let argument = |index| OsStr::from_bytes(CStr::from_ptr(*argv.add(index)).to_bytes());
        (read_sized(app, size), (0..argc as usize).map(argument).collect::<Vec<_>>())
    };
    let mut options = app.add_to(Options::parse_from(arguments));
    if app.framing.is_given() {
        options = options.tcp_framing(app.framing);
    }
    let Err(error) = concord::serve(&options, || app.set_up()) else {
        return 0;
    };
    error.report();
    error.exit_status().into()
}

#[unsafe(no_mangle)]
extern "C" fn concord_hint_service_time(nanoseconds: u64) {
    concord::hint_service_time(std::time::Duration::from_nanos(nanoseconds));
}

#[unsafe(no_mangle)]
extern "C" fn concord_preempt_disable() {
    std::mem::forget(concord::no_preempt());
}

#[unsafe(no_mangle)]
extern "C" fn concord_preempt_enable() {
    const { assert!(size_of::<NoPreemptGuard>() == 0) };
    // SAFETY: a guard has no contents, and this stands for the one that was forgotten above.
    drop(unsafe { std::mem::zeroed::<NoPreemptGuard>() });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn concord_blocking(
    work: unsafe extern "C-unwind" fn(*mut c_void),
    argument: *mut c_void,
) {
    // SAFETY: the caller passes a function and its argument.
    concord::blocking(|| unsafe { work(argument) });
}
