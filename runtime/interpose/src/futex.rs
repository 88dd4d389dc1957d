//! `syscall(SYS_futex, ...)`, on which Rust's `std`, `parking_lot`, and libstdc++'s static
//! initialisers and futures are built.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

use concord_context::wait::{self, Deadline};
use concord_context::{Current, arch};

use crate::lock::rechecks;
use crate::{by_caller, is_interrupted};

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

pub(crate) unsafe fn futex(arguments: [usize; 6]) -> isize {
    let [address, operation, value, timeout, second_address, bitset] = arguments;
    let operation = operation as c_int;
    // SAFETY: the caller keeps the system call's contract.
    let kernel = || unsafe { arch::syscall::raw(libc::SYS_futex, arguments) };
    // The caller may have changed the word with a plain store, counting on the kernel's fence.
    let wake = |address, limit| wait::wake_after_store(address, limit) as isize;
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if address != 0 && address.is_multiple_of(4) => {
            // SAFETY: the caller passes a futex word, and a timeout or null.
            let as_request = |current: &Current<'_>| unsafe {
                let word = AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(address));
                let timeout = std::ptr::with_exposed_provenance::<libc::timespec>(timeout);
                wait(current, word, value as u32, operation, timeout.as_ref())
                    .map_or_else(|error| -error as isize, |()| 0)
            };
            by_caller(as_request, kernel)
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
        // The rest have priority inheritance, for which the kernel must know the thread.
        libc::FUTEX_LOCK_PI.. => concord_context::blocking(kernel),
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
    current.take_interruption();
    let attempt = |woken| {
        if woken || has_changed() {
            return Some(Ok(()));
        }
        is_interrupted(current, deadline.is_never()).then_some(Err(libc::EINTR))
    };
    let rechecks = rechecks(operation & libc::FUTEX_PRIVATE_FLAG != 0);
    wait::retry(current, word.as_ptr().addr(), deadline, rechecks, || 0, attempt)
        .unwrap_or(Err(libc::ETIMEDOUT))
}
