//! Lets a server clean up before Ctrl-C ends this process.

use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Holds SIGINT and SIGTERM back from this thread. They take their usual effect when it is dropped.
pub(super) struct HeldSignals {
    previous_mask: SigSet,
    queue: SignalFd,
    received: Option<Signal>,
}

impl HeldSignals {
    pub(super) fn new() -> nix::Result<Self> {
        let held = Signal::SIGINT | Signal::SIGTERM;
        let queue = SignalFd::with_flags(&held, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let previous_mask = held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { previous_mask, queue, received: None })
    }

    pub(super) fn any_received(&mut self) -> bool {
        if let Ok(Some(info)) = self.queue.read_signal() {
            self.received = Signal::try_from(info.ssi_signo as i32).ok();
        }
        self.received.is_some()
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // Neither call can fail: the mask and the signal both came from the kernel.
        let _ = self.previous_mask.thread_set_mask();
        let _ = self.received.map(raise);
    }
}
