//! The kernel's own calls for signals. Unlike glibc's, they leave `errno` alone and reach glibc's internal signals.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::{BitAnd, BitOr, Not};

use concord_base::Nanos;
use libc::{pid_t, siginfo_t};

use super::syscall::{self, raw};

/// glibc's signal for cancelling a thread that is in a system call.
pub(crate) const CANCEL: c_int = 32;
/// glibc's signal for making every thread repeat a `setuid` or one of its relatives.
pub(crate) const SET_ID: c_int = 33;

const SET_BYTES: usize = size_of::<SignalSet>();

/// A bit for each signal, as the kernel has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct SignalSet(pub(crate) u64);

impl SignalSet {
    pub(crate) const EMPTY: Self = Self(0);
    pub(crate) const ALL: Self = Self(u64::MAX);

    pub(crate) fn of(signal: c_int) -> Self {
        Self(1 << (signal - 1))
    }

    pub(crate) fn contains(self, signal: c_int) -> bool {
        (1..=64).contains(&signal) && self & Self::of(signal) != Self::EMPTY
    }

    pub(crate) fn signals(self) -> impl Iterator<Item = c_int> {
        (1..=64).filter(move |&signal| self.contains(signal))
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// Every signal but glibc's own, and those that a thread brings on itself by a fault or a failed write.
pub(crate) fn asynchronous() -> SignalSet {
    use libc::*;
    let others = [SIGKILL, SIGSTOP, CANCEL, SET_ID, SIGPIPE, SIGXFSZ];
    let faults = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS];
    others
        .into_iter()
        .chain(faults)
        .fold(SignalSet::ALL, |set, signal| set & !SignalSet::of(signal))
}

fn address<T>(pointer: *const T) -> usize {
    pointer.expose_provenance()
}

fn change_mask(how: c_int, set: SignalSet) -> SignalSet {
    /// The handlers that this lets run may unwind, which they cannot do out of inline assembly.
    #[unsafe(naked)]
    extern "C-unwind" fn sigprocmask(how: c_int, set: &SignalSet, old: &mut SignalSet) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov r10d, {set_bytes}",
            "mov eax, {number}",
            "syscall",
            "ret",
            ".cfi_endproc",
            set_bytes = const SET_BYTES,
            number = const libc::SYS_rt_sigprocmask,
        )
    }
    let mut old = SignalSet::EMPTY;
    sigprocmask(how, &set, &mut old);
    old
}

/// What this kernel thread blocks.
pub(crate) fn mask() -> SignalSet {
    change_mask(libc::SIG_BLOCK, SignalSet::EMPTY)
}

/// Returns the old mask. The handlers of pending signals that this unblocks run first.
pub(crate) fn replace_mask(mask: SignalSet) -> SignalSet {
    change_mask(libc::SIG_SETMASK, mask)
}

/// The blocked signals that wait for this kernel thread, or for the process.
pub(crate) fn pending() -> SignalSet {
    let mut set = SignalSet::EMPTY;
    // SAFETY: the set is a local.
    unsafe { raw(libc::SYS_rt_sigpending, [address(&raw mut set), SET_BYTES, 0, 0, 0, 0]) };
    set
}

/// Takes one of those signals in place of handling it. Waits for at most `timeout`, and may return early.
pub(crate) fn take(set: SignalSet, timeout: Nanos) -> Option<siginfo_t> {
    let (mut info, span) = (MaybeUninit::uninit(), syscall::timespec(timeout));
    let span = if timeout == Nanos::MAX { 0 } else { address(&span) };
    let arguments = [address(&set), address(info.as_mut_ptr()), span, SET_BYTES, 0, 0];
    // SAFETY: all three are locals, and the kernel fills in the details when it returns a signal.
    unsafe { (raw(libc::SYS_rt_sigtimedwait, arguments) > 0).then(|| info.assume_init()) }
}

/// Sends a signal to a thread of this process.
pub(crate) fn send(thread: pid_t, signal: c_int) {
    let process = syscall::process_id() as usize;
    // SAFETY: the call accesses no memory.
    unsafe { raw(libc::SYS_tgkill, [process, thread as usize, signal as usize, 0, 0, 0]) };
}

/// Passes a signal on to a thread of this process. The kernel keeps its details, unless the thread is another and they
/// say that it came from the kernel or from `kill`.
pub(crate) fn resend(thread: pid_t, info: &siginfo_t) {
    let process = syscall::process_id() as usize;
    let arguments = [process, thread as usize, info.si_signo as usize, address(info), 0, 0];
    // SAFETY: the kernel only reads the details.
    if unsafe { raw(libc::SYS_rt_tgsigqueueinfo, arguments) } != 0 {
        send(thread, info.si_signo);
    }
}

/// Passes each pending signal in `set` from this thread on to another.
pub(crate) fn move_pending(set: SignalSet, thread: pid_t) {
    while let Some(info) = take(set, Nanos::ZERO) {
        resend(thread, &info);
    }
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Action {
    pub(crate) handler: libc::sighandler_t,
    flags: u64,
    restorer: usize,
    mask: SignalSet,
}

impl Action {
    pub(crate) fn of(signal: c_int) -> Self {
        let mut action = Self { handler: 0, flags: 0, restorer: 0, mask: SignalSet::EMPTY };
        let arguments = [signal as usize, 0, address(&raw mut action), SET_BYTES, 0, 0];
        // SAFETY: the action is a local.
        unsafe { raw(libc::SYS_rt_sigaction, arguments) };
        action
    }

    /// # Safety
    /// The handler must suit the flags.
    pub(crate) unsafe fn install(self, signal: c_int) {
        // SAFETY: the action is a local, and the rest is passed on to the caller.
        unsafe {
            raw(libc::SYS_rt_sigaction, [signal as usize, address(&self), 0, SET_BYTES, 0, 0])
        };
    }

    pub(crate) fn has_handler(self) -> bool {
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&self.handler)
    }

    pub(crate) fn takes_details(self) -> bool {
        self.flags & libc::SA_SIGINFO as u64 != 0
    }

    pub(crate) fn restarts_calls(self) -> bool {
        self.flags & libc::SA_RESTART as u64 != 0
    }
}
