//! `gettid`, which gives a request the id of its context's home thread, and the calls that take such an id.
//!
//! Code tells threads apart by it: libc++abi to detect a static initialiser that enters itself, and many
//! recursive locks to recognise their owner. The id of a core's thread would be shared by all its requests.

use std::ffi::{c_int, c_long, c_void};

use concord_context::Current;
use concord_context::arch::syscall;
use libc::pid_t;

use crate::{from_kernel, glibc, replace};

pub(crate) fn of_caller() -> pid_t {
    Current::with(|current| current.map_or_else(syscall::thread_id, Current::thread_id))
}

/// What a thread id means, where zero stands for the caller.
pub(crate) fn or_caller(thread: pid_t) -> pid_t {
    Current::with(|current| current.filter(|_| thread == 0).map_or(thread, Current::thread_id))
}

/// Makes a system call that sends the signal after argument `target` to the thread in that argument. A thread handles a
/// signal to itself before the call returns, so a request's goes to the thread that runs it.
pub(crate) unsafe fn send_signal(
    number: c_long,
    mut arguments: [usize; 6],
    target: usize,
) -> isize {
    let _stay_on_this_thread = concord_context::no_preempt();
    if Current::with(|current| {
        current.is_some_and(|it| {
            it.thread_id() == arguments[target] as pid_t
                && !it.blocks(arguments[target + 1] as c_int)
        })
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
    // Libraries size their thread pools by this, and a core's thread has just one CPU.
    fn sched_getaffinity(thread: pid_t, size: usize, set: *mut c_void) -> c_int {
        glibc::sched_getaffinity(or_caller(thread), size, set)
    }

    fn tgkill(process: pid_t, thread: pid_t, signal: c_int) -> c_int {
        let arguments = [process as usize, thread as usize, signal as usize, 0, 0, 0];
        from_kernel(send_signal(libc::SYS_tgkill, arguments, 1)) as c_int
    }
}
