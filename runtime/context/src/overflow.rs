//! Says so when a request overflows its stack, which would otherwise be a bare segmentation fault.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::{Once, OnceLock};

use crate::current::{Current, PoolStack};
use crate::log;

/// A large frame can step this far over the guard page, and still be taken for an overflow.
const OVERSHOOT_BYTES: usize = 64 << 10;
const SIGNAL_STACK_BYTES: usize = 64 << 10;

/// What the application had asked for before.
static PREVIOUS: OnceLock<libc::sighandler_t> = OnceLock::new();

/// Puts a check for overflows in front of the present handler, once for the process.
pub(crate) fn install_handler() {
    static INSTALL: Once = Once::new();
    // SAFETY: all zeroes is a valid `sigaction`, and the handler has the signature for its flags.
    INSTALL.call_once(|| unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGSEGV, null(), &mut action);
        PREVIOUS.get_or_init(|| action.sa_sigaction);
        // The mask and the flags stay, so the kernel still does what they ask, such as calling it only once.
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, null_mut());
    });
}

/// Runs `body` with somewhere for this kernel thread to handle an overflow.
pub fn with_signal_stack(body: impl FnOnce()) {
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

/// The application's handler may throw, as with `-fnon-call-exceptions`.
extern "C-unwind" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, frame: *mut c_void) {
    // SAFETY: the kernel passes the details, which hold an address unless a process sent the signal.
    let address =
        unsafe { info.as_ref().filter(|info| info.si_code > 0).map(|info| info.si_addr()) };
    let stack = Current::with(|current| current?.identity.pool_stack);
    if let Some((address, PoolStack { bottom, bytes })) = address.zip(stack)
        && (bottom - OVERSHOOT_BYTES..bottom).contains(&address.addr())
    {
        log::line(format_args!(
            "error: a request overflowed its stack of {} KiB: raise --stack-size",
            bytes >> 10
        ));
        std::process::abort();
    }
    type Handler = extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    match PREVIOUS.get().copied().unwrap_or(libc::SIG_DFL) {
        libc::SIG_IGN if address.is_none() => {}
        // SAFETY: both calls are async-signal-safe.
        libc::SIG_DFL | libc::SIG_IGN => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
        // SAFETY: a handler may be called with all three arguments, whichever of them it uses.
        handler => unsafe { std::mem::transmute::<usize, Handler>(handler)(signal, info, frame) },
    }
}
