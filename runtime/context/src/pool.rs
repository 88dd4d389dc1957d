//! A group's contexts, as cores and home threads share them.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use concord_abi::no_probes_section;
use concord_base::reactor::Registry;

use crate::arch::signal::{self, SignalSet};
use crate::arch::{ThreadPointer, TlsSwitch};
use crate::event_count::EventCount;
use crate::lent_stack::LentStack;
use crate::mailbox::Mailbox;
use crate::state::{Core, Entry, Exit};

pub(crate) type Coroutine<C> = corosensei::Coroutine<Entry<C>, Exit<'static, C>, (), LentStack>;

/// What a home thread lends.
pub(crate) struct Loan<C: 'static> {
    pub(crate) storage: ThreadPointer,
    pub(crate) coroutine: NonNull<Coroutine<C>>,
}

// SAFETY: a coroutine is not `Send` because its frames may hold what belongs to one thread. This
// one always runs with the same thread's storage and identity, so to its frames it never moves.
unsafe impl<C> Send for Loan<C> {}
// SAFETY: as above; `Pool::resume` demands exclusive use.
unsafe impl<C> Sync for Loan<C> {}

// Aligned so that two cores never share a cache line.
#[repr(align(128))]
pub(crate) struct Slot<C: 'static> {
    pub(crate) mailbox: Mailbox,
    /// Empty until the context is set up.
    pub(crate) loan: OnceLock<Loan<C>>,
    /// Whether a thread is inside. Only debug builds keep track.
    is_entered: AtomicBool,
}

impl<C> Slot<C> {
    #[inline]
    pub(crate) fn loan(&self) -> &Loan<C> {
        self.loan.get().expect("only a context that is ready is used")
    }
}

pub(crate) struct Pool<C: 'static> {
    pub(crate) slots: Box<[Slot<C>]>,
    pub(crate) switch: TlsSwitch,
    pub(crate) stack_bytes: usize,
    /// Where the contexts' waits for descriptors go.
    pub(crate) registry: Arc<Registry>,
    /// The signals that the cores' threads block.
    pub(crate) cores_mask: SignalSet,
    /// How many slots home threads have taken. Each takes the next once its set-up has succeeded.
    pub(crate) taken: AtomicUsize,
    /// How many set-ups have failed.
    pub(crate) failed: AtomicUsize,
    /// How many contexts there should be.
    pub(crate) wanted: AtomicUsize,
    pub(crate) is_stopping: AtomicBool,
    /// Notified when a slot is filled, and when one of the three fields above changes.
    pub(crate) changed: EventCount,
}

impl<C: Core> Pool<C> {
    pub(crate) fn new(most: usize, stack_bytes: usize, registry: Arc<Registry>) -> Self {
        let empty = |_| Slot {
            mailbox: Mailbox::default(),
            loan: OnceLock::new(),
            is_entered: false.into(),
        };
        Self {
            slots: (0..most).map(empty).collect(),
            switch: TlsSwitch::detect(),
            stack_bytes,
            registry,
            cores_mask: signal::mask(),
            taken: 0.into(),
            failed: 0.into(),
            wanted: 0.into(),
            is_stopping: false.into(),
            changed: EventCount::default(),
        }
    }

    /// Runs the context on this thread until it leaves.
    ///
    /// # Safety
    /// No other thread may be inside it, and the last one's leaving must have happened before this.
    #[inline]
    pub(crate) unsafe fn resume(&self, slot: &Slot<C>, entry: Entry<C>) -> Exit<'static, C> {
        debug_assert!(!slot.is_entered.swap(true, Relaxed), "the context is running already");
        slot.mailbox.set_host(ThreadPointer::current());
        // SAFETY: passed on to the caller.
        let exit = unsafe { switch_to(slot.loan(), self.switch, entry) };
        debug_assert!(slot.is_entered.swap(false, Relaxed));
        // Only now that this thread has left the context may a core enter it.
        if let Exit::Returned = exit {
            slot.mailbox.waiter().announce_return();
        }
        exit
    }
}

/// Sees two threads' storage. It is never inlined and uses no thread-local, so the compiler cannot carry the address of
/// one across the switch.
///
/// # Safety
/// Nobody else may be inside the context.
#[inline(never)]
#[unsafe(link_section = no_probes_section!())]
unsafe fn switch_to<C: Core>(
    loan: &Loan<C>,
    switch: TlsSwitch,
    entry: Entry<C>,
) -> Exit<'static, C> {
    let own = ThreadPointer::current();
    // SAFETY: the caller vouches that the storage and the coroutine are free to use. Bodies do not unwind, and a panic
    // of the runtime's own ends the process, so nothing else runs before the switch back.
    unsafe {
        switch.set(loan.storage);
        let result = (*loan.coroutine.as_ptr()).resume(entry);
        switch.set(own);
        result.as_yield().expect("only its home thread ends a context")
    }
}
