//! Says so when a request overflows its stack, which would otherwise be a bare segmentation fault.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::log;

/// A large frame can step this far over the guard page, and still be taken for an overflow.
const OVERSHOOT_BYTES: usize = 64 << 10;
const SIGNAL_STACK_BYTES: usize = 64 << 10;

thread_local! {
    /// The lowest usable address of a context's stack, and the size that was asked for.
    static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Called by each lender.
pub(super) fn watch_stack(lowest: usize, size_setting: usize) {
    STACK.set(Some((lowest, size_setting)));
    // SAFETY: all zeroes is a valid `sigaction`, and the handler has the signature for its flags.
    PREVIOUS.get_or_init(|| unsafe {
        let (mut action, mut previous): (libc::sigaction, _) = (zeroed(), zeroed());
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, &mut previous);
        previous
    });
}

/// Runs `body` with somewhere for this kernel thread to handle an overflow.
pub(crate) fn with_signal_stack(body: impl FnOnce()) {
    let mut memory = std::mem::MaybeUninit::<[u8; SIGNAL_STACK_BYTES]>::uninit();
    let stack = libc::stack_t {
        ss_sp: memory.as_mut_ptr().cast(),
        ss_flags: 0,
        ss_size: SIGNAL_STACK_BYTES,
    };
    let mut previous = stack;
    // SAFETY: the memory outlives its use. If `body` panics, its caller ends the process.
    unsafe { libc::sigaltstack(&stack, &mut previous) };
    body();
    // SAFETY: this is what the thread had before.
    unsafe { libc::sigaltstack(&previous, null_mut()) };
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, frame: *mut c_void) {
    // SAFETY: the kernel passes the details of a fault.
    let address = unsafe { (*info).si_addr() }.addr();
    if let Some((lowest, size)) = STACK.get()
        && (lowest - OVERSHOOT_BYTES..lowest).contains(&address)
    {
        log::line(format_args!(
            "error: a request overflowed its stack of {} KiB: raise --stack-size",
            size >> 10
        ));
        std::process::abort();
    }
    let previous = PREVIOUS.get().map_or(libc::SIG_DFL, |previous| previous.sa_sigaction);
    // SAFETY: a handler may be called with all three arguments, whichever of them it uses.
    unsafe {
        if let libc::SIG_DFL | libc::SIG_IGN = previous {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        } else {
            std::mem::transmute::<usize, extern "C" fn(c_int, _, _)>(previous)(signal, info, frame);
        }
    }
}
