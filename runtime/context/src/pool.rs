//! A group's contexts, as cores and home threads share them.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, OnceLock};

use concord_abi::no_probes_section;
use concord_base::reactor::Registry;
use crossbeam_utils::CachePadded;

use crate::arch::probe::ProbeBlock;
use crate::arch::signal::SignalSet;
use crate::arch::{ThreadPointer, TlsSwitch, syscall};
use crate::current::{Hosts, Identity, PoolStack};
use crate::event_count::EventCount;
use crate::handoff::ContextId;
use crate::lent_stack::LentStack;
use crate::mailbox::Mailbox;
use crate::state::{Core, Entry, Exit};
use crate::visitors::Visitors;

/// It is not `Send`, because its frames may hold what belongs to one thread. But it always runs with the same thread's
/// storage and identity, so to its frames it never moves.
pub(crate) type Coroutine<C> = corosensei::Coroutine<Entry<C>, Exit<'static, C>, (), LentStack>;

// Aligned so that two cores never share a cache line.
#[repr(align(128))]
pub(crate) struct Slot<C: 'static> {
    pub(crate) mailbox: Mailbox,
    /// What the home thread lends. `storage` is zero while it lends nothing.
    storage: AtomicUsize,
    coroutine: AtomicPtr<Coroutine<C>>,
    /// Whether a thread is inside. Only debug builds keep track.
    is_entered: AtomicBool,
}

impl<C> Slot<C> {
    /// For the home thread, once it has stopped using `storage`.
    pub(crate) fn lend(&self, storage: ThreadPointer, coroutine: NonNull<Coroutine<C>>) {
        self.coroutine.store(coroutine.as_ptr(), Relaxed);
        self.storage.store(storage.0, Release);
    }

    /// `None` unless the context is lent.
    #[inline]
    pub(crate) fn storage(&self) -> Option<ThreadPointer> {
        Some(ThreadPointer(self.storage.load(Acquire))).filter(|storage| storage.0 != 0)
    }

    #[inline]
    pub(crate) fn lent_storage(&self) -> ThreadPointer {
        self.storage().expect("only a context that is lent is used")
    }
}

pub(crate) struct Pool<C: 'static> {
    pub(crate) slots: Box<[Slot<C>]>,
    pub(crate) switch: TlsSwitch,
    /// Empty until there are cores.
    pub(crate) hosts: OnceLock<Hosts>,
    /// The signals that the cores' threads block.
    pub(crate) cores_mask: SignalSet,
    /// Those who look at a context's storage without having entered it.
    visitors: CachePadded<Visitors>,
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
    pub(crate) fn new(most: usize, cores_mask: SignalSet) -> Self {
        let empty = |_| Slot {
            mailbox: Mailbox::default(),
            storage: 0.into(),
            coroutine: AtomicPtr::default(),
            is_entered: false.into(),
        };
        Self {
            slots: (0..most).map(empty).collect(),
            switch: TlsSwitch::detect(),
            hosts: OnceLock::new(),
            cores_mask,
            visitors: CachePadded::default(),
            taken: 0.into(),
            failed: 0.into(),
            wanted: 0.into(),
            is_stopping: false.into(),
            changed: EventCount::default(),
        }
    }

    /// Lets contexts leave home. The calling thread must live for as long as any does.
    pub(crate) fn open(&self, registry: Arc<Registry>) {
        let (thread, storage) = (syscall::thread_id(), ThreadPointer::current());
        self.hosts.get_or_init(|| Hosts { registry, thread, storage });
    }

    pub(crate) fn identity(&self, id: ContextId, stack: Option<PoolStack>) -> Identity<'_> {
        let mailbox = &self.slots[id.index()].mailbox;
        Identity { mailbox, pool_stack: stack, hosts: &self.hosts, cores_mask: self.cores_mask }
    }

    /// Shows `look` what the context's probes read, unless its thread has ended.
    #[inline]
    pub(crate) fn visit<R>(
        &self,
        slot: &Slot<C>,
        look: impl FnOnce(&ProbeBlock) -> R,
    ) -> Option<R> {
        // SAFETY: a home thread takes its storage back before it ends, and that waits for this visit.
        self.visitors
            .visit(|| slot.storage().map(|storage| look(unsafe { ProbeBlock::of(storage) })))
    }

    /// For a home thread whose context has ended.
    pub(crate) fn take_back(&self, slot: &Slot<C>) {
        slot.storage.store(0, Relaxed);
        self.visitors.see_off();
    }

    /// Runs the context on this thread until it leaves. `None` means that it has ended, which it does only at home.
    ///
    /// # Safety
    /// No other thread may be inside it, and the last one's leaving must have happened before this.
    #[inline]
    pub(crate) unsafe fn resume(
        &self,
        slot: &Slot<C>,
        entry: Entry<C>,
    ) -> Option<Exit<'static, C>> {
        debug_assert!(!slot.is_entered.swap(true, Relaxed), "the context is running already");
        slot.mailbox.set_host(ThreadPointer::current());
        // SAFETY: passed on to the caller.
        let exit = unsafe { switch_to(slot, self.switch, entry) };
        debug_assert!(slot.is_entered.swap(false, Relaxed));
        // Only now that this thread has left the context may a core enter it.
        if let Some(Exit::Returned) = exit {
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
    slot: &Slot<C>,
    switch: TlsSwitch,
    entry: Entry<C>,
) -> Option<Exit<'static, C>> {
    let own = ThreadPointer::current();
    // SAFETY: the caller vouches that the storage and the coroutine are free to use. Bodies do not unwind, and a panic
    // of the runtime's own ends the process, so nothing else runs before the switch back.
    unsafe {
        switch.set(slot.lent_storage());
        let result = (*slot.coroutine.load(Relaxed)).resume(entry);
        switch.set(own);
        result.as_yield()
    }
}
