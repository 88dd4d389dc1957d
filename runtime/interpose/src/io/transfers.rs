//! `read`, `write` and their relatives, which take any kind of descriptor.

use std::ffi::{c_int, c_void};

use concord_context::Current;
use concord_context::wait::descriptors::Side;
use libc::{iovec, off_t};

use super::blocked_call::{buffer, buffers, total_len};
use super::files::{Transfer, seems_cached_file};
use super::{call, check_room, glibc, outcome, sockets};
use crate::replace;

/// On a socket, these calls are `recv` and `send` without flags.
unsafe fn as_socket_call(socket: c_int, side: Side, buffers: &[iovec], flags: c_int) -> isize {
    // SAFETY: the caller vouches for the buffers, and a message without a name or ancillary data is all zeroes.
    unsafe {
        let mut message = libc::msghdr {
            msg_iov: buffers.as_ptr().cast_mut(),
            msg_iovlen: buffers.len(),
            ..std::mem::zeroed()
        };
        match (side, buffers) {
            (Side::Read, [only]) => glibc::recv(socket, only.iov_base, only.iov_len, flags),
            (Side::Write, [only]) => glibc::send(socket, only.iov_base, only.iov_len, flags),
            (Side::Read, _) => glibc::recvmsg(socket, &mut message, flags),
            (Side::Write, _) => glibc::sendmsg(socket, &message, flags),
        }
    }
}

/// # Safety
/// The buffers must be those that `original` uses, or `None` if the kernel will refuse them.
#[inline]
unsafe fn transfer(
    descriptor: c_int,
    side: Side,
    buffers: Option<&[iovec]>,
    offset: Option<off_t>,
    original: impl Fn(c_int) -> isize,
) -> isize {
    // SAFETY: passed on to the caller.
    let as_request = |current: &Current<'_>| unsafe {
        // Moving nothing, or from before the start, ends at once.
        let is_real = |it: &&[iovec]| total_len(it) > 0 && offset.is_none_or(|offset| offset >= 0);
        let Some(buffers) = buffers.filter(is_real) else { return outcome(original(descriptor)) };
        if offset.is_none() && !seems_cached_file(descriptor, side) {
            let as_socket = |socket, flags| as_socket_call(socket, side, buffers, flags);
            match sockets::transfer(current, descriptor, side, 0, buffers, as_socket) {
                Err(libc::ENOTSOCK) => {}
                outcome => return outcome,
            }
        }
        Transfer { descriptor, side, buffers, offset, original: &original }.run(current)
    };
    call(as_request, || original(descriptor))
}

/// A call with the flags of `preadv2` is made at home, unless they say that it must not wait.
fn with_flags(flags: c_int, original: impl FnOnce() -> isize) -> isize {
    if flags & libc::RWF_NOWAIT != 0 { original() } else { concord_context::blocking(original) }
}

replace! {
    fn read(file: c_int, start: *mut c_void, len: usize) -> isize {
        transfer(file, Side::Read, Some(&buffer(start, len)), None, |file| glibc::read(file, start, len))
    }

    fn write(file: c_int, start: *const c_void, len: usize) -> isize {
        transfer(file, Side::Write, Some(&buffer(start, len)), None, |file| glibc::write(file, start, len))
    }

    fn readv(file: c_int, all: *const iovec, count: c_int) -> isize {
        transfer(file, Side::Read, buffers(all, count as usize), None, |file| glibc::readv(file, all, count))
    }

    fn writev(file: c_int, all: *const iovec, count: c_int) -> isize {
        transfer(file, Side::Write, buffers(all, count as usize), None, |file| glibc::writev(file, all, count))
    }

    fn pread(file: c_int, start: *mut c_void, len: usize, at: off_t) -> isize {
        transfer(file, Side::Read, Some(&buffer(start, len)), Some(at), |file| glibc::pread(file, start, len, at))
    }

    fn pwrite(file: c_int, start: *const c_void, len: usize, at: off_t) -> isize {
        transfer(file, Side::Write, Some(&buffer(start, len)), Some(at), |file| glibc::pwrite(file, start, len, at))
    }

    fn preadv(file: c_int, all: *const iovec, count: c_int, at: off_t) -> isize {
        transfer(file, Side::Read, buffers(all, count as usize), Some(at), |file| glibc::preadv(file, all, count, at))
    }

    fn pwritev(file: c_int, all: *const iovec, count: c_int, at: off_t) -> isize {
        transfer(file, Side::Write, buffers(all, count as usize), Some(at), |file| glibc::pwritev(file, all, count, at))
    }

    fn preadv2(file: c_int, all: *const iovec, count: c_int, at: off_t, flags: c_int) -> isize {
        with_flags(flags, || glibc::preadv2(file, all, count, at, flags))
    }

    fn pwritev2(file: c_int, all: *const iovec, count: c_int, at: off_t, flags: c_int) -> isize {
        with_flags(flags, || glibc::pwritev2(file, all, count, at, flags))
    }

    fn eventfd_read(file: c_int, value: *mut u64) -> c_int {
        if read(file, value.cast(), size_of::<u64>()) == size_of::<u64>() as isize { 0 } else { -1 }
    }

    fn pread64(file: c_int, start: *mut c_void, len: usize, at: off_t) -> isize { pread(file, start, len, at) }
    fn pwrite64(file: c_int, start: *const c_void, len: usize, at: off_t) -> isize { pwrite(file, start, len, at) }
    fn preadv64(file: c_int, all: *const iovec, count: c_int, at: off_t) -> isize { preadv(file, all, count, at) }
    fn pwritev64(file: c_int, all: *const iovec, count: c_int, at: off_t) -> isize { pwritev(file, all, count, at) }

    fn __read_chk(file: c_int, start: *mut c_void, len: usize, room: usize) -> isize {
        check_room(len, room);
        read(file, start, len)
    }

    fn __pread_chk(file: c_int, start: *mut c_void, len: usize, at: off_t, room: usize) -> isize {
        check_room(len, room);
        pread(file, start, len, at)
    }

    fn __pread64_chk(file: c_int, start: *mut c_void, len: usize, at: off_t, room: usize) -> isize {
        __pread_chk(file, start, len, at, room)
    }
}
