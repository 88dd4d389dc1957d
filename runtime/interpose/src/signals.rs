//! Signal handlers, and a request's signal mask.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use concord_abi::no_probes_section;
use concord_context::{blocking, run_handler};
use libc::{sighandler_t, sigset_t};

use crate::{by_caller, glibc, replace, with_errno};

/// The application's handler for each signal.
static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; _];

#[inline(never)]
#[unsafe(link_section = no_probes_section!())]
extern "C-unwind" fn run_disarmed(signal: c_int, info: *mut c_void, frame: *mut c_void) {
    type Handler = extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);
    // SAFETY: the kernel always passes room for the details, though it fills that only if the handler has asked. A handler is
    // stored before this is installed for its signal, and may be called with all three arguments, whichever of them it uses.
    unsafe {
        let handler = std::mem::transmute::<usize, Handler>(
            HANDLERS[signal as usize].load(Ordering::Acquire),
        );
        let details = &mut *info.cast::<libc::siginfo_t>();
        run_handler(signal, details, |details| {
            handler(signal, std::ptr::from_mut(details).cast(), frame)
        });
    }
}

/// Has `install` put in the wrapper in place of `handler`, and returns the previous handler as the
/// application knows it.
fn wrap(
    signal: c_int,
    handler: Option<sighandler_t>,
    install: impl FnOnce(Option<sighandler_t>) -> sighandler_t,
) -> sighandler_t {
    let wrapper = run_disarmed as *const () as sighandler_t;
    let Some(stored) = HANDLERS.get(signal as usize) else { return install(handler) };
    let is_function =
        |handler: &_| ![libc::SIG_DFL, libc::SIG_IGN, libc::SIG_ERR, wrapper].contains(handler);
    let (known, installed) = match handler.filter(is_function) {
        Some(function) => (stored.swap(function, Ordering::AcqRel), install(Some(wrapper))),
        None => (stored.load(Ordering::Acquire), install(handler)),
    };
    if installed == wrapper { known } else { installed }
}

/// Runs `change`, which changes the kernel thread's signal mask. In a request, the result follows the context.
pub(crate) fn change_mask<R>(change: impl Fn() -> R) -> R {
    by_caller(|current| current.change_signal_mask(&change), &change)
}

/// Runs `send`, which sends `signal` to the calling kernel thread. If the request blocks it, it must stay pending for
/// that request alone.
fn send_to_self(signal: c_int, send: impl Fn() -> c_int) -> c_int {
    by_caller(|current| if current.blocks(signal) { blocking(&send) } else { send() }, &send)
}

replace! {
    fn pthread_sigmask(how: c_int, set: *const sigset_t, previous: *mut sigset_t) -> c_int {
        let call = || glibc::pthread_sigmask(how, set, previous);
        if set.is_null() { call() } else { change_mask(call) }
    }

    fn sigprocmask(how: c_int, set: *const sigset_t, previous: *mut sigset_t) -> c_int {
        let status = pthread_sigmask(how, set, previous);
        with_errno(if status == 0 { Ok(()) } else { Err(status) })
    }

    fn raise(signal: c_int) -> c_int {
        send_to_self(signal, || glibc::raise(signal))
    }

    fn pthread_kill(thread: libc::pthread_t, signal: c_int) -> c_int {
        let send = || glibc::pthread_kill(thread, signal);
        if thread == libc::pthread_self() { send_to_self(signal, send) } else { send() }
    }

    fn sigaction(signal: c_int, action: *const libc::sigaction, previous: *mut libc::sigaction) -> c_int {
        let (action, mut old, mut status) = (action.as_ref().copied(), std::mem::zeroed::<libc::sigaction>(), 0);
        old.sa_sigaction = wrap(signal, action.map(|action| action.sa_sigaction), |handler| {
            let action = action.zip(handler).map(|(action, sa_sigaction)| libc::sigaction { sa_sigaction, ..action });
            status = glibc::sigaction(signal, action.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), &mut old);
            old.sa_sigaction
        });
        if status == 0 && !previous.is_null() {
            previous.write(old);
        }
        status
    }

    fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        wrap(signal, Some(handler), |chosen| glibc::signal(signal, chosen.unwrap_or(handler)))
    }

    // What `signal` means under a strict C standard.
    fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        wrap(signal, Some(handler), |chosen| glibc::__sysv_signal(signal, chosen.unwrap_or(handler)))
    }
}
