//! Streams, and their locks. glibc takes them within itself, where a waiter cannot park and so blocks its core. Their
//! holders are therefore not preempted: after `flockfile`, and in the callbacks of `fopencookie`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use concord_context::wait::Deadline;
use concord_context::{Current, Hold, errno};
use libc::FILE;

use crate::lock::{try_lock, unlocked, wait_for};
use crate::{by_caller, glibc, io, replace};

type Transfer = unsafe extern "C-unwind" fn(*mut c_void, *mut c_char, usize) -> isize;

/// `cookie_io_functions_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Callbacks {
    read: Option<Transfer>,
    write: Option<Transfer>,
    seek: Option<unsafe extern "C-unwind" fn(*mut c_void, *mut i64, c_int) -> c_int>,
    close: Option<unsafe extern "C-unwind" fn(*mut c_void) -> c_int>,
}

/// What the application gave to `fopencookie`. glibc gets a box of this as its cookie.
struct Stream {
    cookie: *mut c_void,
    callbacks: Callbacks,
}

mod original {
    use super::*;
    crate::glibc::originals! { c"":
        fn fopencookie(cookie: *mut c_void, mode: *const c_char, callbacks: Callbacks) -> *mut FILE;
    }
}

/// Whether a read of the stream would get at least its first byte without waiting.
///
/// # Safety
/// It must be a `FILE`.
#[inline]
pub(crate) unsafe fn has_input(stream: *mut c_void) -> bool {
    // SAFETY: `getc_unlocked` compiles these two fields into programs, so they cannot move. Another thread may be changing
    // them, which only makes the answer a worse guess.
    let [next, end] = [1, 2].map(|field| unsafe {
        AtomicUsize::from_ptr(stream.cast::<usize>().add(field)).load(Ordering::Relaxed)
    });
    next < end || {
        let before = errno::get();
        // SAFETY: passed on to the caller.
        let descriptor = unsafe { libc::fileno(stream.cast()) };
        errno::set(before);
        descriptor < 0 || io::ready(descriptor, libc::POLLIN) != 0
    }
}

/// Calls `callback` with the application's cookie. glibc still holds the lock when this returns.
unsafe fn call<R>(
    stream: *mut c_void,
    callback: impl FnOnce(Callbacks, *mut c_void) -> Option<R>,
) -> Option<R> {
    struct Deferring;
    impl Drop for Deferring {
        fn drop(&mut self) {
            Current::with_body(|it| it.map(|it| it.end_hold_without_yielding(Hold::NoPreempt)));
        }
    }
    Current::with_body(|current| current.map(|current| current.begin_hold(Hold::NoPreempt)));
    let _deferring = Deferring;
    // SAFETY: the caller passes the box, which lasts until the stream is closed.
    let Stream { cookie, callbacks } = unsafe { stream.cast::<Stream>().read() };
    callback(callbacks, cookie)
}

unsafe extern "C-unwind" fn read(stream: *mut c_void, bytes: *mut c_char, len: usize) -> isize {
    // SAFETY: glibc passes its cookie, and arguments that suit the callback.
    unsafe { call(stream, |own, cookie| Some(own.read?(cookie, bytes, len))).unwrap_or(-1) }
}

unsafe extern "C-unwind" fn write(stream: *mut c_void, bytes: *mut c_char, len: usize) -> isize {
    // SAFETY: as above.
    unsafe { call(stream, |own, cookie| Some(own.write?(cookie, bytes, len))).unwrap_or(0) }
}

unsafe extern "C-unwind" fn seek(stream: *mut c_void, offset: *mut i64, whence: c_int) -> c_int {
    // SAFETY: as above.
    unsafe { call(stream, |own, cookie| Some(own.seek?(cookie, offset, whence))).unwrap_or(-1) }
}

unsafe extern "C-unwind" fn close(stream: *mut c_void) -> c_int {
    // SAFETY: as above, and this is glibc's last use of the cookie.
    unsafe {
        let status = call(stream, |own, cookie| Some(own.close?(cookie))).unwrap_or(0);
        drop(Box::from_raw(stream.cast::<Stream>()));
        status
    }
}

replace! {
    fn fopencookie(cookie: *mut c_void, mode: *const c_char, callbacks: Callbacks) -> *mut FILE {
        let stream = Box::into_raw(Box::new(Stream { cookie, callbacks }));
        let wrappers = Callbacks {
            read: callbacks.read.and(Some(read)),
            write: callbacks.write.and(Some(write)),
            seek: callbacks.seek.and(Some(seek)),
            close: Some(close),
        };
        let file = original::fopencookie(stream.cast(), mode, wrappers);
        if file.is_null() {
            drop(Box::from_raw(stream));
        }
        file
    }

    fn flockfile(file: *mut FILE) -> () {
        let attempt = || if ftrylockfile(file) == 0 { 0 } else { libc::EBUSY };
        let as_request = |current: &Current<'_>| {
            if attempt() != 0 {
                wait_for(current, file, Ok(Deadline::NEVER), || 0, attempt);
            }
        };
        let in_glibc = || {
            glibc::flockfile(file);
            0
        };
        by_caller(as_request, || _ = try_lock(Hold::NoPreempt, in_glibc));
    }

    fn ftrylockfile(file: *mut FILE) -> c_int {
        try_lock(Hold::NoPreempt, || glibc::ftrylockfile(file))
    }

    fn funlockfile(file: *mut FILE) -> () {
        glibc::funlockfile(file);
        unlocked(Hold::NoPreempt, file, 1, 0);
    }
}
