//! Closing a descriptor, which a parked request may be waiting for.

use std::ffi::{c_int, c_uint};

use concord_base::set_aside;
use concord_context::arch::syscall;
use concord_context::errno;
use concord_context::wait::descriptors;

use super::{files, glibc};
use crate::{by_caller, from_kernel, replace, with_errno};

#[inline]
pub(crate) fn prepare_to_close(descriptor: c_int) {
    descriptors::before_closing(descriptor..=descriptor);
    files::forget(descriptor);
}

/// # Safety
/// The caller must own the descriptors.
pub(crate) unsafe fn close_range_in_kernel(first: c_uint, last: c_uint, flags: c_uint) -> isize {
    let number = |descriptor: c_uint| descriptor.try_into().unwrap_or(c_int::MAX);
    // With either flag, other threads keep the descriptors.
    if flags == 0 {
        descriptors::before_closing(number(first)..=number(last));
    }
    // SAFETY: passed on to the caller.
    let close = |first: c_uint, last: c_uint| unsafe {
        syscall::raw(
            libc::SYS_close_range,
            [first as usize, last as usize, flags as usize, 0, 0, 0],
        )
    };
    let mut next = first;
    for kept in set_aside::within(number(first)..=number(last)).map(c_int::unsigned_abs) {
        if next < kept
            && let error @ ..0 = close(next, kept - 1)
        {
            return error;
        }
        next = kept + 1;
    }
    if next > first && next > last { 0 } else { close(next, last) }
}

/// Makes `call`, which closes `descriptor` or puts another file there, unless the descriptor is the runtime's.
#[inline]
fn replacing(descriptor: c_int, refusal: c_int, call: impl FnOnce() -> c_int) -> c_int {
    if set_aside::contains(descriptor) {
        return with_errno(Err(refusal));
    }
    prepare_to_close(descriptor);
    call()
}

replace! {
    fn close(descriptor: c_int) -> c_int {
        let call = || glibc::close(descriptor);
        replacing(descriptor, libc::EBADF, || by_caller(|_| call(), call))
    }

    fn dup2(from: c_int, to: c_int) -> c_int {
        replacing(to, libc::EBUSY, || glibc::dup2(from, to))
    }

    fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int {
        replacing(to, libc::EBUSY, || glibc::dup3(from, to, flags))
    }

    // glibc has had these two only since 2.34, so they do not call its own.
    fn close_range(first: c_uint, last: c_uint, flags: c_uint) -> c_int {
        from_kernel(close_range_in_kernel(first, last, flags)) as c_int
    }

    fn closefrom(first: c_int) -> () {
        let first = first.max(0);
        if close_range_in_kernel(first as c_uint, c_uint::MAX, 0) != 0 {
            (first..libc::sysconf(libc::_SC_OPEN_MAX) as c_int).for_each(|descriptor| _ = close(descriptor));
        }
    }

    fn fclose(file: *mut libc::FILE) -> c_int {
        let before = errno::get();
        prepare_to_close(libc::fileno(file));
        errno::set(before);
        crate::glibc::fclose(file)
    }
}
