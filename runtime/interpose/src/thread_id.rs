//! `gettid`, which gives a request the id of its context's home thread.
//!
//! Code tells threads apart by it: libc++abi to detect a static initialiser that enters itself, and many
//! recursive locks to recognise their owner. The id of a core's thread would be shared by all its requests.

use std::ffi::{c_int, c_long};

use concord_context::Current;
use concord_context::arch::syscall;
use libc::pid_t;

use crate::{from_kernel, replace};

pub(crate) fn of_caller() -> pid_t {
    Current::with(|current| current.map_or_else(syscall::thread_id, Current::thread_id))
}

/// Makes a system call that sends a signal to the thread in argument `target`. A context's home thread sleeps with
/// signals blocked, so a request's signal to itself goes to the thread that runs it.
pub(crate) unsafe fn send_signal(
    number: c_long,
    mut arguments: [usize; 6],
    target: usize,
) -> isize {
    let _stay_on_this_thread = concord_context::no_preempt();
    if Current::with(|current| {
        current.is_some_and(|it| it.thread_id() == arguments[target] as pid_t)
    }) {
        arguments[target] = syscall::thread_id() as usize;
    }
    // SAFETY: the caller keeps the system call's contract.
    unsafe { syscall::raw(number, arguments) }
}

#[unsafe(no_mangle)]
extern "C" fn gettid() -> pid_t {
    of_caller()
}

replace! {
    fn tgkill(process: pid_t, thread: pid_t, signal: c_int) -> c_int {
        let arguments = [process as usize, thread as usize, signal as usize, 0, 0, 0];
        from_kernel(send_signal(libc::SYS_tgkill, arguments, 1)) as c_int
    }
}
