//! A context's home thread. It sets the context up, lends it to the cores, and in the end tears it down.
//!
//! In between it does for the context what only its own kernel thread can: it runs the context when that comes home,
//! and it receives the signals that are sent to it.

mod sleeper;

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use self::sleeper::Sleeper;
use crate::arch::{FloatState, ThreadPointer, rseq, signal};
use crate::current::Identity;
use crate::handoff::ContextId;
use crate::lent_stack::LentStack;
use crate::overflow;
use crate::pool::{Coroutine, Loan, Pool};
use crate::state::{self, Core, Entry};
use crate::waker::wake_dispatchers;

/// A new thread's own view of itself, until it becomes a context.
pub struct HomeThread<'a, C: 'static> {
    pub(crate) pool: &'a Pool<C>,
    /// The thread-local storage that it runs with while its own is lent out, and never uses. Probes read it, and there
    /// they are never signalled.
    pub(crate) borrowed_storage: ThreadPointer,
    pub(crate) has_lent: &'a Cell<bool>,
}

impl<C: Core> HomeThread<'_, C> {
    /// Makes this thread a context that runs each body with `run_body`. Returns when the [`Contexts`](crate::Contexts)
    /// are dropped. If `run_body` unwinds, the process ends.
    pub fn lend(self, run_body: impl FnMut(C::Body) -> C::Outcome) {
        let Self { pool, borrowed_storage, has_lent } = self;
        let stack = LentStack::below_caller();
        stack.install_signal_stack();
        overflow::install_handler();
        rseq::unregister();
        has_lent.set(true);
        let id = ContextId(pool.taken.fetch_add(1, Relaxed) as u16);
        let slot = &pool.slots[id.index()];
        slot.mailbox.adopt();
        let identity = Identity {
            mailbox: &slot.mailbox,
            stack_bottom: stack.bottom,
            stack_bytes: pool.stack_bytes,
            registry: &pool.registry,
            cores_mask: pool.cores_mask,
        };
        // As inherited, or as the set-up left it.
        let float = FloatState::save();
        // SAFETY: the coroutine borrows from this frame, and is run to its end below.
        let mut coroutine = unsafe {
            Coroutine::with_stack_unchecked(stack, |yielder, _| {
                float.restore();
                state::run(yielder, id, identity, run_body);
            })
        };
        // The context starts here, at home, and blocks this thread's signals as it leaves.
        coroutine.resume(Entry::Home);
        let storage = ThreadPointer::current();
        let pointer = NonNull::from(&mut coroutine);
        let mut lend_and_wait = || {
            let abort_on_panic = AbortOnDrop;
            slot.loan.get_or_init(|| Loan { storage, coroutine: pointer });
            pool.changed.notify_all();
            wake_dispatchers();
            Sleeper { pool, slot }.until_end();
            std::mem::forget(abort_on_panic);
        };
        // SAFETY: the closure uses no thread-local, and runs no signal handler with this storage.
        unsafe { pool.switch.run_with(borrowed_storage, &mut lend_and_wait) };
        let has_ended = coroutine.resume(Entry::End).as_return().is_some();
        assert!(has_ended, "a context ends only when it is idle");
        signal::replace_mask(slot.mailbox.mask());
    }
}

/// After a panic of the runtime's own, the cores would go on using a stack that is gone.
struct AbortOnDrop;

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        std::process::abort();
    }
}
