//! A context's home thread: it sets the context up, sleeps while cores use it, and tears it down.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use concord_base::Nanos;
use concord_base::reactor::Registry;
use corosensei::stack::{STACK_ALIGNMENT, Stack, StackPointer};

use crate::arch::probe::ProbeBlock;
use crate::arch::{FloatState, ThreadPointer, syscall};
use crate::current::{Identity, Scheduled};
use crate::handoff::ContextId;
use crate::overflow;
use crate::state::{self, Core, Entry, Exit};

/// Kept free below the home thread's frames: glibc's internal signals cannot be blocked.
const OWN_STACK_BYTES: usize = 32 << 10;
/// Room for the home thread's frames, and for thread-local storage, which glibc puts on the stack.
const OVERHEAD_BYTES: usize = 2 * OWN_STACK_BYTES;

const STARTING: u32 = 0;
const ASLEEP: u32 = 1;
/// Set by the owner to end the thread, or by the thread if its set-up panics.
const ENDING: u32 = 2;

type Coroutine<C> = corosensei::Coroutine<Entry<C>, Exit<'static, C>, (), LentStack>;

/// What a home thread lends while it sleeps.
pub(crate) struct Loan<C: 'static> {
    pub(crate) storage: ThreadPointer,
    pub(crate) coroutine: NonNull<Coroutine<C>>,
}

// SAFETY: a coroutine is not `Send` because its frames may hold what belongs to one thread. This
// one always runs with the same thread's storage and identity, so to its frames it never moves.
unsafe impl<C> Send for Loan<C> {}
// SAFETY: as above; `switch_to` demands exclusive use.
unsafe impl<C> Sync for Loan<C> {}

struct Handshake<C: 'static> {
    state: AtomicU32,
    loan: OnceLock<Loan<C>>,
}

/// One side of a handshake. Dropping either ends it.
struct HandshakeEnd<C: 'static>(Arc<Handshake<C>>);

impl<C> Drop for HandshakeEnd<C> {
    fn drop(&mut self) {
        self.0.state.store(ENDING, Ordering::Release);
        syscall::futex_wake(&self.0.state, u32::MAX);
    }
}

/// The owner's view of a home thread. Dropping this ends the thread, so its context must be idle by then.
pub(crate) struct SleepingThread<C: 'static> {
    pub(crate) loan: Loan<C>,
    // Fields are dropped in order: the thread is told to end, and then joined.
    _handshake: HandshakeEnd<C>,
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // A panic in the set-up, or in the drop of what that made, has been printed already.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl<C: Core> SleepingThread<C> {
    /// Waits until the thread sleeps. `None` means that `main` ended before that.
    pub(crate) fn start(
        id: ContextId,
        stack_bytes: usize,
        registry: Arc<Registry>,
        main: Arc<dyn Fn(HomeThread<'_, C>) + Send + Sync>,
    ) -> io::Result<Option<Self>> {
        let handshake = Arc::new(Handshake { state: STARTING.into(), loan: OnceLock::new() });
        let its_end = HandshakeEnd(handshake.clone());
        let run = move || {
            let handshake = its_end;
            main(HomeThread { id, stack_bytes, registry: &registry, handshake: &handshake.0 });
        };
        let builder = std::thread::Builder::new().name("concord-context".into());
        let thread = JoinOnDrop(Some(builder.stack_size(stack_bytes + OVERHEAD_BYTES).spawn(run)?));
        while handshake.state.load(Ordering::Acquire) == STARTING {
            syscall::futex_wait(&handshake.state, STARTING, Nanos::MAX);
        }
        let Some(&Loan { storage, coroutine }) = handshake.loan.get() else { return Ok(None) };
        let loan = Loan { storage, coroutine };
        Ok(Some(Self { loan, _handshake: HandshakeEnd(handshake), _thread: thread }))
    }
}

/// A new thread's own view of itself, until it becomes a context.
pub struct HomeThread<'a, C: 'static> {
    id: ContextId,
    stack_bytes: usize,
    registry: &'a Registry,
    handshake: &'a Handshake<C>,
}

impl<C: Core> HomeThread<'_, C> {
    /// Makes this thread a context that runs each body with `run_body`, which should not unwind: the thread that serves the core would end the process. Returns when the
    /// [`Contexts`](crate::Contexts) are dropped.
    pub fn lend(self, run_body: impl FnMut(C::Body) -> C::Outcome) {
        block_signals();
        overflow::install_handler();
        let stack = LentStack::below_caller();
        let identity = Identity {
            thread_id: syscall::thread_id(),
            stack_bottom: stack.bottom,
            stack_bytes: self.stack_bytes,
            registry: self.registry,
        };
        // As inherited, or as the set-up left it.
        let float = FloatState::save();
        // SAFETY: the coroutine borrows from this frame, and is run to its end below.
        let mut coroutine = unsafe {
            Coroutine::with_stack_unchecked(stack, |yielder, entry| {
                float.restore();
                state::run(yielder, entry, self.id, identity, run_body);
            })
        };
        let storage = ThreadPointer::current();
        // The dispatcher may signal a context before any core has entered it, so this cannot wait until then.
        // SAFETY: this thread outlives its own frame.
        unsafe { ProbeBlock::of(storage) }.install::<Scheduled>();
        self.handshake
            .loan
            .get_or_init(|| Loan { storage, coroutine: NonNull::from(&mut coroutine) });
        syscall::announce_and_sleep(&self.handshake.state, ASLEEP);
        let has_ended = coroutine.resume(Entry::HomeThread).as_return().is_some();
        assert!(has_ended, "a context ends only when it is idle");
    }
}

/// A signal handler on the sleeping thread would share thread-locals with a running request.
fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

/// The unused part of the home thread's own stack. On any other, overflow checks and
/// `pthread_getattr_np` would be wrong about where the stack is.
pub(crate) struct LentStack {
    top: usize,
    /// The lowest usable address.
    bottom: usize,
    guard_bytes: usize,
}

impl LentStack {
    /// The caller may use [`OWN_STACK_BYTES`] more while the result is in use.
    #[inline(never)]
    fn below_caller() -> Self {
        let mut attributes = MaybeUninit::uninit();
        let (mut bottom, mut size, mut guard_bytes) = (std::ptr::null_mut(), 0, 0);
        // SAFETY: the first call initialises the attributes, and the last releases them.
        unsafe {
            let status = libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr());
            assert_eq!(status, 0, "cannot find this thread's stack");
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut size);
            libc::pthread_attr_getguardsize(attributes.as_ptr(), &mut guard_bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
        // Before Linux 6.7, transparent huge pages back large stacks too, 2 MiB at a time.
        // SAFETY: the range is this thread's stack, and the advice changes none of its contents.
        unsafe { libc::madvise(bottom, size, libc::MADV_NOHUGEPAGE) };
        let here = attributes.as_ptr().expose_provenance();
        let top = (here - OWN_STACK_BYTES) & !(STACK_ALIGNMENT - 1);
        assert!(
            top > bottom.addr() + OWN_STACK_BYTES,
            "thread-locals and per-worker state leave requests no stack: raise --stack-size"
        );
        Self { top, bottom: bottom.addr(), guard_bytes }
    }
}

// SAFETY: the range is aligned, larger than the minimum, and ends in the thread's guard page.
unsafe impl Stack for LentStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.top).expect("a stack is not at address zero")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.bottom - self.guard_bytes).expect("a stack is not at address zero")
    }
}
