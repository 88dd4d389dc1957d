//! A context's home thread. It sets the context up, lends it to the cores, and in the end tears it down.
//!
//! In between it does for the context what only its own kernel thread can: it runs the context when that comes home,
//! and it receives the signals that are sent to it.

pub(crate) mod adoption;
mod scratch_stack;
mod sleeper;

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use self::sleeper::Sleeper;
use crate::arch::{FloatState, rseq, signal};
use crate::current::PoolStack;
use crate::handoff::ContextId;
use crate::lent_stack::LentStack;
use crate::overflow;
use crate::pool::{Coroutine, Pool};
use crate::state::{self, Core, Entry};
use crate::waker::wake_dispatchers;

/// A new thread's own view of itself, until it becomes a context.
pub struct HomeThread<'a, C: 'static> {
    pub(crate) pool: &'a Pool<C>,
    pub(crate) stack_bytes: usize,
    pub(crate) has_lent: &'a Cell<bool>,
}

impl<C: Core> HomeThread<'_, C> {
    /// Makes this thread a context that runs each body with `run_body`. Returns when the [`Contexts`](crate::Contexts)
    /// are dropped. If `run_body` unwinds, the process ends.
    pub fn lend(self, run_body: impl FnMut(C::Body) -> C::Outcome) {
        let Self { pool, stack_bytes, has_lent } = self;
        let stack = LentStack::of_pool_thread();
        stack.install_signal_stack();
        overflow::install_handler();
        rseq::unregister();
        has_lent.set(true);
        let id = ContextId(pool.taken.fetch_add(1, Relaxed) as u16);
        let slot = &pool.slots[id.index()];
        slot.mailbox.adopt();
        let identity =
            pool.identity(id, Some(PoolStack { bottom: stack.bottom, bytes: stack_bytes }));
        let boundary = stack.boundary();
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
        Sleeper { pool, slot, boundary }.lend(NonNull::from(&mut coroutine), &|| {
            pool.changed.notify_all();
            wake_dispatchers();
        });
        let has_ended = coroutine.resume(Entry::End).as_return().is_some();
        assert!(has_ended, "a context ends only when it is idle");
        signal::replace_mask(slot.mailbox.mask());
    }
}
