//! A thread of the program's own as a home thread. Its start routine is the one body that its context ever runs.
//!
//! The body starts and ends at home, so all that glibc does before and after it is as on any thread.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Once;

use super::sleeper::Sleeper;
use crate::arch::foreign::{self, ThreadExit};
use crate::arch::rseq;
use crate::arch::signal::{self, SignalSet};
use crate::current::Current;
use crate::handoff::ContextId;
use crate::lent_stack::LentStack;
use crate::pool::{Coroutine, Pool};
use crate::state::{self, Core, Ending, Entry};
use crate::waiters::Waiter;

/// See [`Contexts::adopt_caller`](crate::Contexts::adopt_caller).
///
/// # Safety
/// No other thread may have the context.
#[inline(always)]
pub(crate) unsafe fn adopt_caller<C: Core>(
    pool: &Pool<C>,
    id: ContextId,
    waiter: Waiter,
    body: &mut dyn FnMut(),
) -> Option<ThreadExit> {
    static PREPARE_PROCESS: Once = Once::new();
    PREPARE_PROCESS.call_once(|| {
        foreign::prepare_unwinder();
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(Current::update_thread_id)) };
    });
    let slot = &pool.slots[id.index()];
    slot.mailbox.adopt();
    // A handler's frames would overwrite the context's, so this thread takes signals only while it is inside that.
    slot.mailbox.set_mask(signal::replace_mask(SignalSet::ALL));
    let ending = &Cell::new(Ending::default());
    let stack = LentStack::of_adopted_thread();
    let boundary = stack.boundary();
    // SAFETY: the coroutine borrows from this frame, and is run to its end below.
    let mut coroutine = unsafe {
        Coroutine::with_stack_unchecked(stack, move |yielder, _| {
            ending.set(state::run_thread(yielder, id, pool.identity(id, None), waiter, body));
        })
    };
    // A thread that ends without ever leaving home needs nothing more.
    if coroutine.resume(Entry::Home).as_yield().is_some() {
        rseq::unregister();
        let sleeper = Sleeper { pool, slot, boundary };
        sleeper.lend(NonNull::from(&mut coroutine), &|| waiter.announce_return());
    }
    let Ending { thread_exit, has_forked } = ending.take();
    if !has_forked {
        pool.take_back(slot);
    }
    signal::replace_mask(slot.mailbox.mask());
    thread_exit
}
