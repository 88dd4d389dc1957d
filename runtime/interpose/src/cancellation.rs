//! `pthread_cancel`. glibc marks the thread and unwinds it as usual. A parked request only has to be woken for that.

use std::ffi::c_int;

use concord_context::Current;

use crate::{glibc, replace};

const ENABLE: c_int = 0;
const DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    fn pthread_testcancel();
}

fn replace_state(state: c_int) -> c_int {
    let mut previous = ENABLE;
    // SAFETY: the pointer is to a local.
    unsafe { pthread_setcancelstate(state, &mut previous) };
    previous
}

/// Runs `call`, in which no cancellation is acted on.
#[cold]
pub(crate) fn disabled<R>(call: impl FnOnce() -> R) -> R {
    let previous = replace_state(DISABLE);
    let result = call();
    replace_state(previous);
    result
}

/// Whether [`act`] would unwind.
#[inline]
pub(crate) fn is_due(current: &Current<'_>) -> bool {
    current.is_cancelled() && {
        let state = replace_state(DISABLE);
        replace_state(state);
        state == ENABLE
    }
}

/// A cancellation point.
#[inline]
pub(crate) fn act() {
    // SAFETY: every function that leads here may unwind.
    unsafe { pthread_testcancel() }
}

replace! {
    fn pthread_cancel(thread: libc::pthread_t) -> c_int {
        Current::cancel(thread, || glibc::pthread_cancel(thread))
    }
}
