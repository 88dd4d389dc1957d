//! A group's contexts from the outside: starting them, and switching into one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, mpsc};

use concord_base::reactor::Registry;

use crate::arch::foreign::{self, ThreadExit};
use crate::arch::probe::ProbeBlock;
use crate::arch::{ThreadPointer, signal};
use crate::current::Current;
use crate::growth::{Growth, Main, StartError};
use crate::handoff::{ContextId, CoreGuard, Lease};
use crate::home::adoption;
use crate::os_thread::OsThread;
use crate::pool::Pool;
use crate::state::{Core, Entry, Exit};
use crate::summons::Call;
use crate::waiters::Waiter;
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

/// Where a context's body is.
#[derive(Clone, Debug)]
pub enum Whereabouts {
    /// Its return addresses, from the innermost on.
    Stack(Vec<usize>),
    /// It has not answered. If it runs without a core, it does so on this thread.
    OnThread(libc::pid_t),
}

/// The contexts for cores whose state is `C`. They must all be idle when this is dropped.
pub struct Contexts<C: 'static> {
    pool: Arc<Pool<C>>,
    /// `None` if its home threads are adopted.
    _growth: Option<OsThread>,
}

impl<C: Core> Contexts<C> {
    /// Starts the first home threads. Their waits for descriptors go to `registry`. The cores' threads must block the
    /// signals that the caller does.
    pub fn start(
        sizes: Sizes,
        registry: &Arc<Registry>,
        main: Main<C>,
    ) -> Result<Self, StartError> {
        let pool = Arc::new(Pool::new(sizes.most, signal::mask()));
        let registry = registry.clone();
        let (its_pool, (report, started)) = (pool.clone(), mpsc::sync_channel(1));
        let grow = move || {
            prepare_process();
            its_pool.open(registry);
            let mut growth = Growth::new(its_pool, main, sizes.stack_bytes);
            let outcome = growth.start(sizes.first);
            let has_started = outcome.is_ok();
            if report.send(outcome).is_ok() && has_started {
                growth.follow_demand();
            }
        };
        let _growth = Some(OsThread::spawn(c"concord-grow", GROWTH_STACK_BYTES, grow)?);
        started.recv().expect("the thread reports either way")?;
        Ok(Self { pool, _growth })
    }

    /// Room for that many [adopted](Self::adopt_caller) threads. It starts no thread and opens no descriptor. The cores'
    /// threads must be started [without signals](crate::without_signals).
    pub fn for_threads(most: usize) -> Self {
        Self { pool: Arc::new(Pool::new(most, signal::asynchronous())), _growth: None }
    }

    /// Lets the adopted threads leave home. The calling thread must outlive them, and be scheduled as the cores are.
    pub fn open(&self, registry: &Arc<Registry>) {
        prepare_process();
        self.pool.open(registry.clone());
    }

    /// Runs `body` as context `id`, with the calling thread as its home. Its task starts and ends away, and announces its
    /// first return through `waiter`. If `body` ends the thread, the caller must resume the result.
    ///
    /// # Safety
    /// No other thread may have that context.
    #[inline(always)]
    pub unsafe fn adopt_caller(
        &self,
        id: ContextId,
        waiter: Waiter,
        body: &mut dyn FnMut(),
    ) -> Option<ThreadExit> {
        self.pool.taken.fetch_max(id.index() + 1, Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { adoption::adopt_caller(&self.pool, id, waiter, body) }
    }

    /// Every context that has ever had a thread is below this number.
    #[inline]
    pub fn used(&self) -> usize {
        self.pool.taken.load(Relaxed)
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
        known + self.pool.slots[known..].iter().take_while(|slot| slot.storage().is_some()).count()
    }

    /// Shows `look` the state that the context's probes read, unless its thread has ended.
    #[inline]
    pub fn with_probe<R>(&self, id: ContextId, look: impl FnOnce(&ProbeBlock) -> R) -> Option<R> {
        self.pool.visit(&self.pool.slots[id.index()], look)
    }

    /// Has the context record its call stack at its next probe, or at once if it waits.
    pub fn ask_whereabouts(&self, id: ContextId) {
        let mailbox = &self.pool.slots[id.index()].mailbox;
        mailbox.ask_for_call_stack();
        self.with_probe(id, ProbeBlock::hurry);
        mailbox.waiter().wake();
    }

    /// What has come of that so far.
    pub fn whereabouts(&self, id: ContextId) -> Whereabouts {
        let mailbox = &self.pool.slots[id.index()].mailbox;
        let thread =
            || Whereabouts::OnThread(mailbox.eviction.thread().unwrap_or(mailbox.thread_id()));
        mailbox.call_stack().map_or_else(thread, Whereabouts::Stack)
    }

    /// Whether the caller runs in one of these.
    pub fn contains_caller(&self) -> bool {
        self.pool.slots.iter().any(|slot| slot.storage() == Some(ThreadPointer::current()))
    }

    /// Runs the context on this thread, with the core, until it leaves.
    ///
    /// # Safety
    /// No other thread may be inside it, and the last one's leaving must have happened before this.
    #[inline]
    pub unsafe fn enter<'a>(&self, id: ContextId, core: CoreGuard<'a, C>) -> Exit<'a, C> {
        // SAFETY: the context gives up the guard, or its lease, before it leaves. So it keeps neither beyond this call.
        let core = unsafe { std::mem::transmute::<CoreGuard<'a, C>, CoreGuard<'static, C>>(core) };
        let slot = &self.pool.slots[id.index()];
        // SAFETY: passed on to the caller.
        let exit = unsafe { self.pool.resume(slot, Entry::Core(core)) };
        if let Some(Exit::Suspended(..)) = exit {
            // This comes before the core's report, since only after that can a signal be meant for the next turn.
            // SAFETY: the thread cannot end before the core has reported, or has sent it home.
            unsafe { ProbeBlock::of(slot.lent_storage()) }.clear();
        }
        exit.expect("a context ends only at home")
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
