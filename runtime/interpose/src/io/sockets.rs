//! Sending, receiving and accepting.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::Nanos;
use concord_context::wait::Deadline;
use concord_context::wait::descriptors::Side;
use concord_context::{Current, blocking};
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, iovec, msghdr, sockaddr, socklen_t};

use super::blocked_call::{BlockedCall, Mode, buffer, buffers, total_len};
use super::{Outcome, call, check_room, glibc, is_nonblocking, outcome, ready};
use crate::replace;

/// The flags with which a call that may not wait does the same as one that may, up to where that would wait.
const ORDINARY_FLAGS: c_int = MSG_PEEK
    | MSG_WAITALL
    | libc::MSG_TRUNC
    | libc::MSG_CMSG_CLOEXEC
    | libc::MSG_NOSIGNAL
    | libc::MSG_MORE
    | libc::MSG_DONTROUTE
    | libc::MSG_CONFIRM;

/// Whether the process has ever set `SO_RCVLOWAT`, which a call that may not wait ignores.
static USES_LOW_WATER_MARKS: AtomicBool = AtomicBool::new(false);

/// All zeroes if the descriptor has no such option.
fn option<T: Copy>(socket: c_int, name: c_int) -> T {
    let (mut value, mut len) = (std::mem::MaybeUninit::<T>::zeroed(), size_of::<T>() as socklen_t);
    // SAFETY: both are locals, and the options here are integers and `timeval`s.
    unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut len);
        value.assume_init()
    }
}

fn time_limit(socket: c_int, side: Side) -> Deadline {
    let name = if side == Side::Read { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
    match option::<libc::timeval>(socket, name) {
        libc::timeval { tv_sec: 0, tv_usec: 0 } => Deadline::NEVER,
        span => Deadline::from_now(
            Nanos::from_millis(1_000) * span.tv_sec as u64
                + Nanos::from_micros(span.tv_usec as u64),
        ),
    }
}

fn can_imitate(socket: c_int, side: Side, flags: c_int) -> bool {
    let has_mark =
        || USES_LOW_WATER_MARKS.load(Relaxed) && option::<c_int>(socket, libc::SO_RCVLOWAT) > 1;
    flags & !ORDINARY_FLAGS == 0
        && flags & (MSG_PEEK | MSG_WAITALL) != MSG_PEEK | MSG_WAITALL
        && !(side == Side::Read && has_mark())
}

/// Makes a call that sends or receives `buffers`. `original` is glibc's, and takes the descriptor and the flags.
///
/// # Safety
/// The buffers must be those that `original` uses.
pub(super) unsafe fn transfer(
    current: &Current<'_>,
    socket: c_int,
    side: Side,
    flags: c_int,
    buffers: &[iovec],
    original: impl Fn(c_int, c_int) -> isize,
) -> Outcome {
    if !can_imitate(socket, side, flags) {
        let call = || outcome(original(socket, flags));
        return if flags & MSG_DONTWAIT != 0 || is_nonblocking(socket) {
            call()
        } else {
            blocking(call)
        };
    }
    let flags_for = |mode| if mode == Mode::Try { flags | MSG_DONTWAIT } else { flags };
    let mut wait = BlockedCall::new(current, socket, side, time_limit);
    let done = wait.until_ready(|socket, mode| outcome(original(socket, flags_for(mode))))?;
    let is_stream = || option::<c_int>(wait.descriptor(), libc::SO_TYPE) == libc::SOCK_STREAM;
    let wants_all = || side == Side::Write || flags & MSG_WAITALL != 0 && is_stream();
    if !((1..total_len(buffers)).contains(&done) && wants_all()) {
        return Ok(done);
    }
    Ok(wait.finish(buffers, done, |socket, iovec { iov_base, iov_len }, mode| {
        // After a short count, the kernel leaves an error for the next call, and raises no SIGPIPE.
        if ready(socket, 0) == libc::POLLERR | libc::POLLHUP {
            return Ok(0);
        }
        // SAFETY: the piece is part of the caller's buffers.
        outcome(unsafe {
            match side {
                Side::Read => glibc::recv(socket, iov_base, iov_len, flags_for(mode)),
                Side::Write => {
                    glibc::send(socket, iov_base, iov_len, flags_for(mode) | libc::MSG_NOSIGNAL)
                }
            }
        })
    }))
}

/// The same for any caller.
#[inline]
unsafe fn transfer_by_caller(
    socket: c_int,
    side: Side,
    flags: c_int,
    buffers: &[iovec],
    original: impl Fn(c_int, c_int) -> isize,
) -> isize {
    // SAFETY: passed on to the caller.
    let as_request = |current: &Current<'_>| unsafe {
        transfer(current, socket, side, flags, buffers, &original)
    };
    call(as_request, || original(socket, flags))
}

/// The same for a call that takes a `msghdr`.
unsafe fn transfer_message(
    socket: c_int,
    side: Side,
    flags: c_int,
    message: *const msghdr,
    original: impl Fn(c_int, c_int) -> isize,
) -> isize {
    // SAFETY: the caller passes a message or null, and it is copied since `original` may write to it.
    let as_request = |current: &Current<'_>| unsafe {
        // Where a stream with ancillary data ends a read is for the kernel to say.
        let is_plain = |it: &msghdr| flags & MSG_WAITALL == 0 || it.msg_controllen == 0;
        match message
            .as_ref()
            .copied()
            .filter(is_plain)
            .and_then(|it| buffers(it.msg_iov, it.msg_iovlen))
        {
            Some(buffers) => transfer(current, socket, side, flags, buffers, &original),
            None => blocking(|| outcome(original(socket, flags))),
        }
    };
    call(as_request, || original(socket, flags))
}

/// No form of `accept` only tries. So this calls it when a connection is there. If another thread is quicker, the call
/// blocks its core until the watchdog acts.
fn accept_with(socket: c_int, original: impl Fn(c_int) -> c_int) -> c_int {
    let attempt = |socket, mode| {
        let would_wait = || {
            ready(socket, libc::POLLIN) == 0 && option::<c_int>(socket, libc::SO_ACCEPTCONN) != 0
        };
        if mode == Mode::Try && would_wait() {
            Err(libc::EAGAIN)
        } else {
            outcome(original(socket))
        }
    };
    let as_request = |current: &Current<'_>| {
        BlockedCall::new(current, socket, Side::Read, time_limit).until_ready(attempt)
    };
    call(as_request, || original(socket) as isize) as c_int
}

replace! {
    fn recv(socket: c_int, start: *mut c_void, len: usize, flags: c_int) -> isize {
        let original = |socket, flags| glibc::recv(socket, start, len, flags);
        transfer_by_caller(socket, Side::Read, flags, &buffer(start, len), original)
    }

    fn send(socket: c_int, start: *const c_void, len: usize, flags: c_int) -> isize {
        let original = |socket, flags| glibc::send(socket, start, len, flags);
        transfer_by_caller(socket, Side::Write, flags, &buffer(start, len), original)
    }

    fn recvfrom(socket: c_int, start: *mut c_void, len: usize, flags: c_int, from: *mut sockaddr, from_len: *mut socklen_t) -> isize {
        let original = |socket, flags| glibc::recvfrom(socket, start, len, flags, from, from_len);
        transfer_by_caller(socket, Side::Read, flags, &buffer(start, len), original)
    }

    fn sendto(socket: c_int, start: *const c_void, len: usize, flags: c_int, to: *const sockaddr, to_len: socklen_t) -> isize {
        let original = |socket, flags| glibc::sendto(socket, start, len, flags, to, to_len);
        transfer_by_caller(socket, Side::Write, flags, &buffer(start, len), original)
    }

    fn recvmsg(socket: c_int, message: *mut msghdr, flags: c_int) -> isize {
        transfer_message(socket, Side::Read, flags, message, |socket, flags| glibc::recvmsg(socket, message, flags))
    }

    fn sendmsg(socket: c_int, message: *const msghdr, flags: c_int) -> isize {
        transfer_message(socket, Side::Write, flags, message, |socket, flags| glibc::sendmsg(socket, message, flags))
    }

    fn __recv_chk(socket: c_int, start: *mut c_void, len: usize, room: usize, flags: c_int) -> isize {
        check_room(len, room);
        recv(socket, start, len, flags)
    }

    fn __recvfrom_chk(socket: c_int, start: *mut c_void, len: usize, room: usize, flags: c_int, from: *mut sockaddr, from_len: *mut socklen_t) -> isize {
        check_room(len, room);
        recvfrom(socket, start, len, flags, from, from_len)
    }

    fn accept(socket: c_int, peer: *mut sockaddr, peer_len: *mut socklen_t) -> c_int {
        accept_with(socket, |socket| glibc::accept(socket, peer, peer_len))
    }

    fn accept4(socket: c_int, peer: *mut sockaddr, peer_len: *mut socklen_t, flags: c_int) -> c_int {
        accept_with(socket, |socket| glibc::accept4(socket, peer, peer_len, flags))
    }

    fn setsockopt(socket: c_int, level: c_int, name: c_int, value: *const c_void, len: socklen_t) -> c_int {
        if (level, name) == (libc::SOL_SOCKET, libc::SO_RCVLOWAT) {
            USES_LOW_WATER_MARKS.store(true, Relaxed);
        }
        glibc::setsockopt(socket, level, name, value, len)
    }
}
