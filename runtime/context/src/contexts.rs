//! A group's contexts from the outside: starting them, and switching into one.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use concord_abi::no_probes_section;
use concord_base::reactor::Registry;

use crate::arch::probe::ProbeBlock;
use crate::arch::{ThreadPointer, TlsSwitch, foreign};
use crate::current::Current;
use crate::handoff::{ContextId, CoreGuard};
use crate::home::{HomeThread, Loan, SleepingThread};
use crate::state::{Core, Entry, Exit};
use crate::waker::Waker;

/// Why contexts could not be started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The system refused a thread.
    #[error(transparent)]
    Spawn(#[from] io::Error),
    /// The panic hook has printed the cause.
    #[error("the per-worker set-up panicked")]
    SetUp,
}

/// A fixed number of contexts, for cores whose state is `C`. They must all be idle when this is dropped.
pub struct Contexts<C: 'static> {
    threads: Vec<SleepingThread<C>>,
    switch: TlsSwitch,
    /// Whether a thread is inside each. Only debug builds keep track.
    is_entered: Box<[AtomicBool]>,
}

impl<C: Core> Contexts<C> {
    /// Starts `count` home threads, one after another. Each runs `main`, which does its own set-up and then calls
    /// [`HomeThread::lend`]. Their waits for descriptors go to `registry`.
    pub fn start(
        count: usize,
        stack_bytes: usize,
        registry: &Arc<Registry>,
        main: Arc<dyn Fn(HomeThread<'_, C>) + Send + Sync>,
    ) -> Result<Self, StartError> {
        static PREPARE_PROCESS: Once = Once::new();
        PREPARE_PROCESS.call_once(|| {
            foreign::prepare_unwinder();
            for in_child in [Current::forget_in_child, Waker::forget_in_child] {
                // SAFETY: the handlers only store to thread-locals and atomics.
                unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            }
        });
        let start = |index| {
            let id = ContextId(index as u16);
            SleepingThread::start(id, stack_bytes, registry.clone(), main.clone())?
                .ok_or(StartError::SetUp)
        };
        Ok(Self {
            threads: (0..count).map(start).collect::<Result<_, _>>()?,
            switch: TlsSwitch::detect(),
            is_entered: (0..count).map(|_| AtomicBool::new(false)).collect(),
        })
    }

    /// The state that the context's probes read.
    #[inline]
    pub fn probe(&self, id: ContextId) -> &ProbeBlock {
        // SAFETY: the home thread lives until `self` is dropped.
        unsafe { ProbeBlock::of(self.threads[id.index()].loan.storage) }
    }

    /// Whether the caller runs in one of these.
    pub fn contains_caller(&self) -> bool {
        self.threads.iter().any(|thread| thread.loan.storage == ThreadPointer::current())
    }

    /// Runs the context on this thread, with the core, until it leaves.
    ///
    /// # Safety
    /// No other thread may be inside it, and the last one's leaving must have happened before this.
    #[inline]
    pub unsafe fn enter<'a>(&self, id: ContextId, core: CoreGuard<'a, C>) -> Exit<'a, C> {
        // SAFETY: the context gives up the guard, or its lease, before it leaves. So it keeps neither beyond this call.
        let core = unsafe { std::mem::transmute::<CoreGuard<'a, C>, CoreGuard<'static, C>>(core) };
        // SAFETY: passed on to the caller.
        unsafe { self.resume(id, Entry::Core(core)) }
    }

    /// Runs a context that left with [`Suspension::Blocking`](crate::Suspension::Blocking), until it wants a core.
    ///
    /// # Safety
    /// As for [`enter`](Self::enter).
    pub unsafe fn enter_for_blocking_call(&self, id: ContextId) {
        // SAFETY: passed on to the caller.
        let exit = unsafe { self.resume(id, Entry::BlockingThread) };
        debug_assert!(matches!(exit, Exit::Returned(_)));
    }

    #[inline]
    unsafe fn resume(&self, id: ContextId, entry: Entry<C>) -> Exit<'static, C> {
        debug_assert!(
            !self.is_entered[id.index()].swap(true, Relaxed),
            "{id:?} is running already"
        );
        // SAFETY: passed on to the caller.
        let exit = unsafe { switch_to(&self.threads[id.index()].loan, self.switch, entry) };
        debug_assert!(self.is_entered[id.index()].swap(false, Relaxed));
        // Only now that this thread has left the context may a core enter it.
        if let Exit::Returned(waiter) = exit {
            waiter.announce_return();
        }
        exit
    }
}

/// Sees two threads' storage. It is never inlined and uses no thread-local, so the compiler cannot carry the address of
/// one across the switch.
///
/// # Safety
/// The home thread must be asleep, and nobody else inside its context.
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
