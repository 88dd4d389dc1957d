//! `syscall(SYS_futex, ...)`, on which Rust's `std`, `parking_lot`, and libstdc++'s static
//! initialisers and futures are built.

use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicU32, Ordering};

use concord_context::wait::{self, Deadline};
use concord_context::{Current, arch};

use crate::{thread_id, unmap};

/// Declared variadic in C. On x86-64 integer arguments are passed the same way either way.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn syscall(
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
            libc::SYS_mmap
            | libc::SYS_munmap
            | libc::SYS_mremap
            | libc::SYS_shmat
            | libc::SYS_mlock
            | libc::SYS_mlock2 => unmap::system_call(number, arguments),
            _ => arch::syscall::raw(number, arguments),
        }
    })
}

/// Waits while `word` holds `expected`, as a request or as a thread. May return early.
pub(crate) fn wait_while(word: &AtomicU32, expected: u32) {
    let operation = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the word is alive, and there is no timeout.
    unsafe { futex([word.as_ptr().expose_provenance(), operation, expected as usize, 0, 0, 0]) };
}

/// Wakes every request and thread that waits on `word`, which may have been freed.
pub(crate) fn wake_all(word: *mut u32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: a wake accesses no memory.
    unsafe { futex([word.addr(), operation, i32::MAX as usize, 0, 0, 0]) };
}

unsafe fn futex(arguments: [usize; 6]) -> isize {
    let [address, operation, value, timeout, second_address, bitset] = arguments;
    let operation = operation as c_int;
    // SAFETY: the caller keeps the system call's contract.
    let kernel = || unsafe { arch::syscall::raw(libc::SYS_futex, arguments) };
    // The caller may have changed the word with a plain store, counting on the kernel's fence.
    let wake = |address, limit| wait::wake_after_store(address, limit) as isize;
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if address != 0 && address.is_multiple_of(4) => {
            Current::with_suspendable(|current| match current {
                // SAFETY: the caller passes a futex word, and a timeout or null.
                Some(current) => unsafe {
                    let word = AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(address));
                    let timeout = std::ptr::with_exposed_provenance::<libc::timespec>(timeout);
                    wait(current, word, value as u32, operation, timeout.as_ref())
                        .map_or_else(|error| -error as isize, |()| 0)
                },
                None => kernel(),
            })
        }
        command @ (libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET) => {
            // The table knows no bit sets, so a selective wake wakes all; waiters must allow for that.
            let is_selective = command == libc::FUTEX_WAKE_BITSET && bitset as u32 != u32::MAX;
            let limit = (value as c_int).max(1) as usize;
            let requests = wake(address, if is_selective { usize::MAX } else { limit });
            match kernel() {
                threads @ 0.. => (requests + threads).min(limit as isize),
                error => error,
            }
        }
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
            let result = kernel();
            wake(address, usize::MAX);
            wake(second_address, usize::MAX);
            result
        }
        _ => kernel(),
    }
}

fn wait(
    current: &Current<'_>,
    word: &AtomicU32,
    expected: u32,
    operation: c_int,
    timeout: Option<&libc::timespec>,
) -> Result<(), c_int> {
    let deadline = match timeout {
        None => Deadline::NEVER,
        Some(span) if operation & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT => {
            Deadline::after(span)?
        }
        Some(time) if operation & libc::FUTEX_CLOCK_REALTIME != 0 => {
            Deadline::at(libc::CLOCK_REALTIME, time)?
        }
        Some(time) => Deadline::at(libc::CLOCK_MONOTONIC, time)?,
    };
    let has_changed = || word.load(Ordering::Acquire) != expected;
    if has_changed() {
        return Err(libc::EAGAIN);
    }
    let is_over = |woken| (woken || has_changed()).then_some(());
    wait::retry(current, word.as_ptr().addr(), deadline, is_over).ok_or(libc::ETIMEDOUT)
}
