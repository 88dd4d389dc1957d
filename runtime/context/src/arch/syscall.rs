//! System calls that leave `errno` alone and bypass the runtime's own `syscall`.

use std::arch::asm;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use concord_base::Nanos;

const FUTEX_WAIT: usize = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
const FUTEX_WAKE: usize = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;

/// Returns the kernel's result: a negated error number on failure.
///
/// # Safety
/// Whatever system call `number` requires of its arguments.
#[inline(always)]
pub unsafe fn raw(number: libc::c_long, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention; the rest is passed on to the caller.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// The kernel's number for the thread that runs this code, which in a request `gettid` is not.
pub fn thread_id() -> libc::pid_t {
    // SAFETY: the call has no arguments.
    unsafe { raw(libc::SYS_gettid, [0; 6]) as libc::pid_t }
}

/// Lets another thread have this CPU.
pub fn yield_cpu() {
    // SAFETY: the call has no arguments.
    unsafe { raw(libc::SYS_sched_yield, [0; 6]) };
}

/// Sleeps if `word` holds `expected`, for at most `timeout`. May return early.
pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Nanos) {
    let span = Duration::from(timeout);
    let span =
        libc::timespec { tv_sec: span.as_secs() as i64, tv_nsec: span.subsec_nanos().into() };
    let span = (&raw const span).expose_provenance();
    // SAFETY: the word and the span are alive.
    unsafe {
        raw(libc::SYS_futex, [word.as_ptr() as usize, FUTEX_WAIT, expected as usize, span, 0, 0])
    };
}

/// Wakes up to `limit` threads that sleep on `word`.
pub fn futex_wake(word: &AtomicU32, limit: u32) {
    let limit = limit.min(i32::MAX as u32) as usize;
    // SAFETY: a wake accesses no memory.
    unsafe { raw(libc::SYS_futex, [word.as_ptr() as usize, FUTEX_WAKE, limit, 0, 0, 0]) };
}

/// Stores `value` in `word`, wakes those who sleep on it, and sleeps until it holds another value.
///
/// From the store until the return, this thread touches neither its thread-locals nor the stack
/// below the caller's frame, so others may use both. That is why it is one block of assembly: the
/// compiler would be free to add either, and probes read a thread-local.
pub(crate) fn announce_and_sleep(word: &AtomicU32, value: u32) {
    // SAFETY: the block accesses only `word`, atomically, and declares every register it writes.
    unsafe {
        asm!(
            "mov dword ptr [rdi], r8d",
            "mov esi, {wake}",
            "mov edx, 0x7fffffff",
            "2:",
            "mov eax, {futex}",
            "syscall",
            "mov esi, {wait}",
            "mov edx, r8d",
            "cmp dword ptr [rdi], r8d",
            "je 2b",
            futex = const libc::SYS_futex,
            wait = const FUTEX_WAIT,
            wake = const FUTEX_WAKE,
            in("rdi") word.as_ptr(),
            in("r8") value,
            in("r10") 0usize,
            out("rax") _,
            out("rcx") _,
            out("rdx") _,
            out("rsi") _,
            out("r11") _,
            options(nostack),
        );
    }
}
