//! Makes `setuid` and its relatives reach every kernel thread.
//!
//! glibc signals each thread until its handler has ticked it off, in the control block that the thread pointer leads to.
//! A thread that runs with another's storage would tick off the wrong one. [`sampling`] borrows the same signal.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use concord_abi::no_probes_section;

use crate::arch::signal::{self, Action};
use crate::arch::{ThreadPointer, TlsSwitch, probe};
use crate::current::Current;
use crate::sampling;

type Handler = extern "C" fn(c_int, *const libc::siginfo_t, *mut c_void);

static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Call once, after a thread has been started: only then has glibc installed its handler.
pub(crate) fn prepare_process() {
    let mut action = Action::of(signal::SET_ID);
    assert!(action.has_handler(), "glibc handles its own signal");
    GLIBC_HANDLER.store(action.handler, Relaxed);
    action.handler = on_signal as Handler as usize;
    // SAFETY: glibc's handler has the same signature.
    unsafe { action.install(signal::SET_ID) };
}

#[unsafe(link_section = no_probes_section!())]
extern "C" fn on_signal(_: c_int, info: *const libc::siginfo_t, interrupted: *mut c_void) {
    let was_armed = probe::disarm();
    // SAFETY: the kernel passes valid details.
    if unsafe { (*info).si_code } != libc::SI_TIMER {
        let host = Current::with(|current| current?.identity.mailbox.host());
        handle(host.unwrap_or(ThreadPointer::current()), TlsSwitch::detect(), info);
    } else if was_armed {
        // SAFETY: this is that argument.
        unsafe { sampling::handle_signal(interrupted) };
    }
    if was_armed {
        probe::arm();
    }
}

/// Runs glibc's handler for the kernel thread whose own storage is `own`. A request may be running with that storage
/// on another, so no probe must run here.
#[inline(never)]
#[unsafe(link_section = no_probes_section!())]
pub(crate) fn handle(own: ThreadPointer, switch: TlsSwitch, info: *const libc::siginfo_t) {
    let (before, handler) = (ThreadPointer::current(), GLIBC_HANDLER.load(Relaxed));
    // SAFETY: `prepare_process` has stored the handler. Of the storage it uses only atomics in the control block.
    unsafe {
        switch.set(own);
        std::mem::transmute::<usize, Handler>(handler)(signal::SET_ID, info, std::ptr::null_mut());
        switch.set(before);
    }
}
