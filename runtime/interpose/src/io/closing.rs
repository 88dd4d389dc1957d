//! Closing a descriptor, which a parked request may be waiting for.

use std::ffi::{c_int, c_uint};

use concord_context::arch::syscall;
use concord_context::errno;
use concord_context::wait::descriptors;

use super::{files, glibc};
use crate::{by_caller, from_kernel, replace};

#[inline]
pub(crate) fn prepare_to_close(descriptor: c_int) {
    descriptors::before_closing(descriptor..=descriptor);
    files::forget(descriptor);
}

/// # Safety
/// The caller must own the descriptors.
pub(crate) unsafe fn close_range_in_kernel(first: c_uint, last: c_uint, flags: c_uint) -> isize {
    // With either flag, other threads keep the descriptors.
    if flags == 0 {
        let number = |descriptor: c_uint| descriptor.try_into().unwrap_or(c_int::MAX);
        descriptors::before_closing(number(first)..=number(last));
    }
    // SAFETY: passed on to the caller.
    unsafe {
        syscall::raw(
            libc::SYS_close_range,
            [first as usize, last as usize, flags as usize, 0, 0, 0],
        )
    }
}

replace! {
    fn close(descriptor: c_int) -> c_int {
        prepare_to_close(descriptor);
        let call = || glibc::close(descriptor);
        by_caller(|_| call(), call)
    }

    fn dup2(from: c_int, to: c_int) -> c_int {
        prepare_to_close(to);
        glibc::dup2(from, to)
    }

    fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int {
        prepare_to_close(to);
        glibc::dup3(from, to, flags)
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
