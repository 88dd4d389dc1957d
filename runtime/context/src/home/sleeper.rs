//! What a home thread does while its context is lent out.
//!
//! It blocks every signal, and takes with `sigtimedwait` those that the context does not block. If one has a handler, it
//! is made pending again, and that handler runs where it can have the context's stack and thread-locals to itself:
//!
//! | The context | Where the handler runs |
//! |---|---|
//! | Has no body | Here, at once. A body that is about to start comes home first, and so waits for it |
//! | Has a body | At home, where the body comes at its next probe or from its wait |
//! | Has been evicted, so may reach neither | On the thread that it is stuck on |
//!
//! All of this runs with another thread's storage, so it must not use a thread-local, `errno` or the allocator.

use std::ptr::NonNull;

use concord_base::Nanos;
use libc::siginfo_t;

use super::scratch_stack;
use crate::arch::probe::ProbeBlock;
use crate::arch::signal::{self, Action, SignalSet};
use crate::arch::{ThreadPointer, syscall};
use crate::lent_stack::Boundary;
use crate::mailbox::WAKE_SIGNAL;
use crate::pool::{Coroutine, Pool, Slot};
use crate::set_id;
use crate::state::{Core, Entry};
use crate::summons::Call;

/// How often the thread looks at a context that has yet to come for a signal. Its body may end, or get stuck.
const LOOK_INTERVAL: Nanos = Nanos::from_millis(1);
/// How many instances of one real-time signal keep their order, when more are pending at once.
const MAX_ORDERED: usize = 32;

pub(super) struct Sleeper<'a, C: 'static> {
    pub(super) pool: &'a Pool<C>,
    pub(super) slot: &'a Slot<C>,
    pub(super) boundary: Boundary,
}

/// After a panic of the runtime's own, the cores would go on using a stack that is gone.
struct AbortOnDrop;

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        std::process::abort();
    }
}

impl<C: Core> Sleeper<'_, C> {
    /// Lends the thread's storage with `coroutine`, which has left home, and calls `announce`. Returns when the context has
    /// ended, or is to end.
    #[inline(always)]
    pub(super) fn lend(&self, coroutine: NonNull<Coroutine<C>>, announce: &dyn Fn()) {
        let storage = ThreadPointer::current();
        let borrowed = self.pool.hosts.get().expect("a context leaves only for cores").storage;
        let mut lend_and_wait = || {
            let abort_on_panic = AbortOnDrop;
            self.slot.lend(storage, coroutine);
            announce();
            self.until_end();
            std::mem::forget(abort_on_panic);
        };
        // SAFETY: the closure uses no thread-local, and runs no signal handler with this storage.
        unsafe { self.pool.switch.run_with(borrowed, &mut lend_and_wait) };
    }

    #[inline(always)]
    fn until_end(&self) {
        loop {
            self.boundary.check();
            match self.sleep() {
                Some(Call::Enter) => {
                    // SAFETY: a core posts this call after the context has left, and none enters it until it has returned.
                    let exit = unsafe { self.pool.resume(self.slot, Entry::Home) };
                    if exit.is_none() {
                        return;
                    }
                }
                Some(Call::End) => return,
                None if self.slot.mailbox.is_signalled() => self.deliver(),
                None => {}
            }
        }
    }

    /// Returns after a call, a signal or a timeout.
    fn sleep(&self) -> Option<Call> {
        let (mailbox, wake) = (&self.slot.mailbox, SignalSet::of(WAKE_SIGNAL));
        let (wanted, timeout) = if mailbox.is_signalled() {
            (SignalSet::of(signal::SET_ID), LOOK_INTERVAL)
        } else {
            (mailbox.listen(), Nanos::MAX)
        };
        if let Some(call) = mailbox.summons.fall_asleep() {
            return Some(call);
        }
        let taken = signal::take(wanted | wake, timeout);
        let call = mailbox.summons.wake_up();
        if taken.is_some_and(|info| info.si_signo == WAKE_SIGNAL) {
            return call;
        }
        while call.is_some() && signal::take(wake, Nanos::MAX).is_none() {}
        if let Some(info) = taken {
            scratch_stack::run(&mut || self.accept(&info));
        }
        call
    }

    fn accept(&self, info: &siginfo_t) {
        let (mailbox, number) = (&self.slot.mailbox, info.si_signo);
        if number == signal::SET_ID {
            set_id::handle(self.slot.lent_storage(), self.pool.switch, info);
        } else if !mailbox.mask().contains(number) {
            self.put_back(info);
            if Action::of(number).has_handler() {
                mailbox.announce_signal();
            } else {
                // The kernel ignores it, or stops or ends the process.
                signal::replace_mask(!SignalSet::of(number));
                signal::replace_mask(SignalSet::ALL);
            }
        } else if info.si_code >= libc::SI_USER {
            // The context has blocked it since this thread fell asleep, and it was for any thread of the process.
            // SAFETY: the call accesses no memory.
            unsafe {
                let process = syscall::process_id() as usize;
                syscall::raw(libc::SYS_kill, [process, number as usize, 0, 0, 0, 0]);
            }
        } else {
            self.put_back(info);
        }
    }

    /// Makes a signal pending again, ahead of any later ones of its kind.
    fn put_back(&self, first: &siginfo_t) {
        let same = SignalSet::of(first.si_signo);
        let mut later = std::iter::from_fn(|| signal::take(same, Nanos::ZERO)).fuse();
        let later: [_; MAX_ORDERED] = std::array::from_fn(|_| later.next());
        for info in [first].into_iter().chain(later.iter().flatten()) {
            signal::resend(self.slot.mailbox.thread_id(), info);
        }
    }

    /// The table at the top of this file.
    #[inline(never)]
    fn deliver(&self) {
        let (mailbox, storage) = (&self.slot.mailbox, self.slot.lent_storage());
        let forward = |thread| {
            mailbox.clear_signal();
            let signals = !mailbox.mask() & !SignalSet::of(signal::SET_ID);
            scratch_stack::run(&mut || signal::move_pending(signals, thread));
        };
        if !mailbox.has_body() {
            // The request that a cancellation was for has ended.
            signal::take(SignalSet::of(signal::CANCEL), Nanos::ZERO);
            let mut run_handlers = || {
                signal::replace_mask(mailbox.mask());
                signal::replace_mask(SignalSet::ALL);
            };
            // SAFETY: no body runs until the signal is cleared. A core may be inside the context meanwhile, and even run a
            // framing there. Neither may allocate or lock, so the only thread-local that they share is `errno`.
            unsafe { self.pool.switch.run_with(storage, &mut run_handlers) };
            mailbox.clear_signal();
        } else if !mailbox.eviction.forward(forward) {
            // SAFETY: the storage is this thread's own.
            unsafe { ProbeBlock::of(storage) }.hurry();
            mailbox.waiter().wake();
        }
    }
}
