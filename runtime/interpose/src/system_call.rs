//! `syscall`, through which programs reach what the other replacements cover.

use std::ffi::{c_int, c_long};

use concord_base::set_aside;
use concord_context::arch;

use crate::futex::futex;
use crate::{io, own_thread, signals, thread_id, unmap};

/// Declared variadic in C. On x86-64 integer arguments are passed the same way either way.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: the caller keeps the system call's contract.
    crate::from_kernel(unsafe {
        match number {
            libc::SYS_futex => futex(arguments),
            libc::SYS_gettid => thread_id::of_caller() as isize,
            libc::SYS_tkill => thread_id::send_signal(number, arguments, 0),
            libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => {
                thread_id::send_signal(number, arguments, 1)
            }
            libc::SYS_sched_getaffinity => {
                let thread = thread_id::or_caller(a as libc::pid_t) as usize;
                arch::syscall::raw(number, [thread, b, c, d, e, f])
            }
            libc::SYS_rt_sigprocmask => {
                signals::change_mask(|| arch::syscall::raw(number, arguments))
            }
            libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_io_getevents => {
                concord_context::blocking(|| arch::syscall::raw(number, arguments))
            }
            libc::SYS_close_range => io::close_range_in_kernel(a as _, b as _, c as _),
            libc::SYS_close if set_aside::contains(a as c_int) => -libc::EBADF as isize,
            libc::SYS_close => {
                io::prepare_to_close(a as c_int);
                arch::syscall::raw(number, arguments)
            }
            libc::SYS_mmap
            | libc::SYS_munmap
            | libc::SYS_mremap
            | libc::SYS_shmat
            | libc::SYS_mlock
            | libc::SYS_mlock2 => unmap::system_call(number, arguments),
            _ => own_thread::system_call(number, arguments),
        }
    })
}
