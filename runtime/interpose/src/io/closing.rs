//! Closing a descriptor, which a parked request may be waiting for.

use std::ffi::c_int;

use concord_context::wait::descriptors;

use super::{files, glibc};
use crate::{by_caller, replace};

#[inline]
pub(crate) fn prepare_to_close(descriptor: c_int) {
    descriptors::before_closing(descriptor);
    files::forget(descriptor);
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

    fn fclose(file: *mut libc::FILE) -> c_int {
        let errno = concord_context::errno::get();
        prepare_to_close(libc::fileno(file));
        concord_context::errno::set(errno);
        crate::glibc::fclose(file)
    }
}
