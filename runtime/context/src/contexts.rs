//! A group's contexts from the outside: starting them, and switching into one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, mpsc};

use concord_base::reactor::Registry;

use crate::arch::probe::ProbeBlock;
use crate::arch::{ThreadPointer, foreign};
use crate::current::Current;
use crate::growth::{Growth, Main, StartError};
use crate::handoff::{ContextId, CoreGuard, Lease};
use crate::os_thread::OsThread;
use crate::pool::Pool;
use crate::state::{Core, Entry, Exit};
use crate::summons::Call;
use crate::waker::Waker;
use crate::{set_id, thread_exit, wait};

const GROWTH_STACK_BYTES: usize = 512 << 10;

/// How many contexts a group has, and how large.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// How many are ready when [`Contexts::start`] returns.
    pub first: usize,
    /// How many there can be.
    pub most: usize,
    /// The stack of each.
    pub stack_bytes: usize,
}

/// The contexts for cores whose state is `C`. They must all be idle when this is dropped.
pub struct Contexts<C: 'static> {
    pool: Arc<Pool<C>>,
    _growth: OsThread,
}

impl<C: Core> Contexts<C> {
    /// Starts the first home threads. Their waits for descriptors go to `registry`. The cores' threads must block the
    /// signals that the caller does.
    pub fn start(
        sizes: Sizes,
        registry: &Arc<Registry>,
        main: Main<C>,
    ) -> Result<Self, StartError> {
        let pool = Arc::new(Pool::new(sizes.most, sizes.stack_bytes, registry.clone()));
        let (its_pool, (report, started)) = (pool.clone(), mpsc::sync_channel(1));
        let grow = move || {
            prepare_process();
            let mut growth = Growth::new(its_pool, main);
            let outcome = growth.start(sizes.first);
            let has_started = outcome.is_ok();
            if report.send(outcome).is_ok() && has_started {
                growth.follow_demand();
            }
        };
        let _growth = OsThread::spawn(c"concord-grow", GROWTH_STACK_BYTES, grow)?;
        started.recv().expect("the thread reports either way")?;
        Ok(Self { pool, _growth })
    }

    /// Has contexts set up in the background until there are that many. Each wakes the dispatchers once it is ready.
    pub fn want(&self, count: usize) {
        let count = count.min(self.pool.slots.len());
        if self.pool.wanted.fetch_max(count, Relaxed) < count {
            self.pool.changed.notify_all();
        }
    }

    /// How many contexts, counting from the first, are ready. The caller knows that of `known` already.
    pub fn ready(&self, known: usize) -> usize {
        known + self.pool.slots[known..].iter().take_while(|slot| slot.loan.get().is_some()).count()
    }

    /// The state that the context's probes read.
    #[inline]
    pub fn probe(&self, id: ContextId) -> &ProbeBlock {
        // SAFETY: the home thread lives until `self` is dropped.
        unsafe { ProbeBlock::of(self.pool.slots[id.index()].loan().storage) }
    }

    /// Whether the caller runs in one of these.
    pub fn contains_caller(&self) -> bool {
        let mut loans = self.pool.slots.iter().filter_map(|slot| slot.loan.get());
        loans.any(|loan| loan.storage == ThreadPointer::current())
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
        unsafe { self.pool.resume(&self.pool.slots[id.index()], Entry::Core(core)) }
    }

    /// Has the context's home thread run it, until it wants a core again.
    ///
    /// # Safety
    /// It must have just left this thread to go there.
    pub unsafe fn send_home(&self, id: ContextId) {
        self.pool.slots[id.index()].mailbox.call(Call::Enter);
    }

    /// Takes the core from the context that runs under `lease` on `thread`, unless it has come back.
    pub fn evict<'a>(&self, lease: Lease<'a, C>, thread: libc::pid_t) -> Option<CoreGuard<'a, C>> {
        let mailbox = &self.pool.slots[lease.context().index()].mailbox;
        mailbox.eviction.begin(thread, || lease.try_acquire())
    }
}

impl<C> Drop for Contexts<C> {
    fn drop(&mut self) {
        self.pool.is_stopping.store(true, Relaxed);
        self.pool.changed.notify_all();
    }
}

fn prepare_process() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        foreign::prepare_unwinder();
        set_id::prepare_process();
        thread_exit::prepare_process();
        for in_child in [Current::forget_in_child, Waker::forget_in_child] {
            // SAFETY: the handlers only store to thread-locals and atomics.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    });
    wait::descriptors::prepare_process();
}
