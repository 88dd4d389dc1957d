//! Contexts: where requests run.
//!
//! A context is a real thread, the *lender*, that sleeps while cores borrow its stack and its
//! thread-local storage. A core enters one by switching both. To the code inside, thread-locals,
//! `errno`, panics and lock ownership therefore behave as on one thread of a pool, no matter which
//! core runs it.
//!
//! ```text
//! high   +------------------------+  <- thread pointer while a core is inside
//!        | control block, TLS     |
//!        +------------------------+
//!        | the lender's frames    |  hold the handler's `Local` and the coroutine
//!        | 32 KiB kept free       |  for glibc's own signals to the lender
//!        +------------------------+
//!        | the requests' stack    |
//!        +------------------------+
//! low    | guard page             |
//! ```

mod current;
mod cxx;
pub(crate) mod failure;
mod lender;
mod overflow;

use std::sync::Arc;

pub(crate) use self::current::{Current, Handle, Hold};
use self::lender::Lender;
pub(crate) use self::overflow::with_signal_stack;
use crate::arch::probe::ProbeBlock;
use crate::arch::{ThreadPointer, TlsSwitch, foreign};
use crate::cores::{Seat, TurnEnd};
use crate::plan::Plan;
use crate::wait::Waiters;
use crate::{Error, Handler};

/// The number of a context within its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ContextId(pub(crate) u16);

impl ContextId {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// Who enters a context.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    /// A core. The seat's lifetime is erased; it is only used until the context next leaves.
    Core(std::ptr::NonNull<Seat<'static>>),
    /// A thread for blocking calls.
    Away,
    /// The lender, to end the context for good.
    End,
}

/// Why a context leaves.
pub(crate) enum Exit {
    /// It has no task, and the seat already holds its next assignment.
    Idle,
    Turn(TurnEnd),
    /// It has been away, and wants a core again. Any seat that it was entered with is gone.
    Returning,
}

type Coroutine = corosensei::Coroutine<Entry, Exit, (), lender::LentStack>;

/// A server's contexts. They must all be idle when this is dropped.
pub(crate) struct Contexts {
    lenders: Vec<Lender>,
    switch: TlsSwitch,
    waiters: Waiters,
}

impl Contexts {
    /// Starts `count` lenders, and waits until each has run the handler's per-worker set-up.
    pub(crate) fn new<H: Handler>(
        handler: &Arc<H>,
        count: usize,
        plan: &Plan,
    ) -> Result<Self, Error> {
        static PREPARE_PROCESS: std::sync::Once = std::sync::Once::new();
        PREPARE_PROCESS.call_once(|| {
            foreign::prepare_unwinder();
            // SAFETY: the handler only writes thread-locals.
            unsafe { libc::pthread_atfork(None, None, Some(Current::forget_in_child)) };
        });
        let waiters = Waiters::reserve(count)?;
        let start =
            |index| Lender::start(handler.clone(), waiters.of(ContextId(index as u16)), plan);
        let lenders = (0..count).map(start).collect::<Result<_, _>>()?;
        Ok(Self { lenders, switch: TlsSwitch::detect(), waiters })
    }

    pub(crate) fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    #[inline]
    pub(crate) fn probe(&self, id: ContextId) -> &ProbeBlock {
        // SAFETY: the lender's thread lives until `self` is dropped.
        unsafe { ProbeBlock::of(self.lenders[id.index()].loan().thread) }
    }

    /// Runs the context on this thread until it leaves.
    ///
    /// # Safety
    /// No other thread may be inside it, and the last one's leaving must have happened before this.
    #[inline]
    pub(crate) unsafe fn enter(&self, id: ContextId, entry: Entry) -> Exit {
        // SAFETY: passed on to the caller.
        let exit = unsafe { switch_to(self.lenders[id.index()].loan(), self.switch, entry) };
        if let Exit::Returning = exit {
            self.waiters.announce_return(id);
        }
        exit
    }
}

/// What a sleeping lender has lent.
#[derive(Clone, Copy)]
struct Loan {
    thread: ThreadPointer,
    coroutine: std::ptr::NonNull<Coroutine>,
}

// SAFETY: a coroutine is not `Send` because its frames may hold what belongs to one thread. This
// one always runs with the same thread's storage and identity, so to its frames it never moves.
unsafe impl Send for Loan {}
// SAFETY: as above; `switch_to` demands exclusive use.
unsafe impl Sync for Loan {}

/// The one function that sees two threads' storage. It is never inlined and uses no thread-local,
/// so the compiler cannot carry the address of one across the switch.
///
/// # Safety
/// The lender must be asleep and nobody else inside its context.
#[inline(never)]
#[unsafe(link_section = ".text.concord_no_probes")]
unsafe fn switch_to(mut loan: Loan, switch: TlsSwitch, entry: Entry) -> Exit {
    let own = ThreadPointer::current();
    // SAFETY: the caller vouches that the storage and the coroutine are free to use, and the
    // coroutine catches every panic, so the switch back is always reached.
    unsafe {
        switch.set(loan.thread);
        let result = loan.coroutine.as_mut().resume(entry);
        switch.set(own);
        result.as_yield().expect("only its lender ends a context")
    }
}
