//! A context's signal mask, which follows it from one kernel thread to the next.
//!
//! Nearly every context keeps the mask that the cores have, and then a switch costs no system call.

use std::cell::Cell;

use crate::arch::signal::{self, Action, SignalSet};
use crate::mailbox::Mailbox;

/// What the signal handlers that have run ask of the call that they have interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interruption {
    /// All have `SA_RESTART`.
    Restart,
    /// It must fail with `EINTR`.
    Fail,
}

pub(crate) struct SignalMask<'a> {
    mailbox: &'a Mailbox,
    of_cores: SignalSet,
    interruption: Cell<Option<Interruption>>,
}

impl<'a> SignalMask<'a> {
    pub(crate) fn new(mailbox: &'a Mailbox, of_cores: SignalSet) -> Self {
        Self { mailbox, of_cores, interruption: Cell::new(None) }
    }

    #[inline]
    pub(crate) fn enter_core(&self) {
        if self.mailbox.mask() != self.of_cores {
            std::hint::cold_path();
            signal::replace_mask(self.mailbox.mask());
        }
    }

    #[inline]
    pub(crate) fn leave_core(&self) {
        if self.mailbox.mask() != self.of_cores {
            std::hint::cold_path();
            // A failed write leaves one of these pending on the kernel thread, and no other context must get it. Taking
            // any other might take one that was sent to the process.
            let from_writes = SignalSet::of(libc::SIGPIPE) | SignalSet::of(libc::SIGXFSZ);
            let unblocked = self.mailbox.mask() & !self.of_cores & from_writes;
            if unblocked != SignalSet::EMPTY {
                signal::move_pending(unblocked, self.mailbox.thread_id());
            }
            signal::replace_mask(self.of_cores);
        }
    }

    /// Runs the handlers of the signals that have waited for the context. They may unwind, or never return.
    pub(crate) fn enter_home(&self) {
        let mask = self.mailbox.mask();
        if self.mailbox.is_signalled() {
            self.mailbox.clear_signal();
            let actions = (signal::pending() & !mask).signals().map(Action::of);
            let asked = actions.filter(|action| action.has_handler()).map(|action| {
                if action.restarts_calls() { Interruption::Restart } else { Interruption::Fail }
            });
            self.interruption.set(asked.max().max(self.interruption.get()));
        }
        signal::replace_mask(mask);
    }

    /// The home thread blocks every signal while its context is away, since a handler would share its thread-locals.
    pub(crate) fn leave_home(&self) {
        self.mailbox.set_mask(signal::replace_mask(SignalSet::ALL));
    }

    pub(crate) fn take_interruption(&self) -> Option<Interruption> {
        self.interruption.take()
    }
}
