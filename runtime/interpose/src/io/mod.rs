//! Reading, writing and waiting for descriptors.
//!
//! A request tries each call in a form that cannot wait, and parks in the reactor between tries. It never changes the
//! descriptor's flags, which other threads and processes share. What it finally gets is the kernel's own result.

mod blocked_call;
mod closing;
mod files;
mod glibc;
mod polling;
mod sockets;
mod transfers;

use std::ffi::c_int;

use concord_context::arch::syscall;
use concord_context::{Current, errno};

pub(crate) use self::closing::{close_range_in_kernel, prepare_to_close};
use crate::by_caller;

/// A count, or an error number.
type Outcome = Result<usize, c_int>;

/// From glibc's convention of returning -1 and setting `errno`.
fn outcome(result: impl TryInto<usize>) -> Outcome {
    result.try_into().map_err(|_| errno::get())
}

/// Like [`by_caller`], for a call with that convention. Tries that failed leave no trace in `errno`.
#[inline]
fn call(
    request: impl FnOnce(&Current<'_>) -> Outcome,
    ordinary_thread: impl FnOnce() -> isize,
) -> isize {
    let as_request = |current: &Current<'_>| {
        let before = errno::get();
        current.take_interruption();
        let outcome = request(current);
        errno::set(outcome.err().unwrap_or(before));
        outcome.map_or(-1, |count| count as isize)
    };
    by_caller(as_request, ordinary_thread)
}

/// The flags of `F_GETFL`. They are all set if the descriptor is not open, which makes callers ask the kernel directly.
fn flags(descriptor: c_int) -> c_int {
    let arguments = [descriptor as usize, libc::F_GETFL as usize, 0, 0, 0, 0];
    // SAFETY: the call accesses no memory.
    (unsafe { syscall::raw(libc::SYS_fcntl, arguments) } as c_int).max(-1)
}

pub(crate) fn is_nonblocking(descriptor: c_int) -> bool {
    flags(descriptor) & libc::O_NONBLOCK != 0
}

/// Which of `events` the descriptor has now, with any error or hang-up.
pub(crate) fn ready(descriptor: c_int, events: i16) -> i16 {
    let mut entry = libc::pollfd { fd: descriptor, events, revents: 0 };
    // SAFETY: the entry is a local.
    unsafe { glibc::poll(&mut entry, 1, 0) };
    entry.revents
}

/// What the fortified functions do first. `room` is the size of the buffer, as the compiler knew it.
fn check_room(len: usize, room: usize) {
    unsafe extern "C" {
        safe fn __chk_fail() -> !;
    }
    if len > room {
        __chk_fail();
    }
}
