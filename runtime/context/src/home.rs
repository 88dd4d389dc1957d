//! The thread behind a context: it sets the context up, sleeps, and tears it down.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use concord_base::Nanos;
use corosensei::stack::{STACK_ALIGNMENT, Stack, StackPointer};

use super::{Coroutine, Current, Entry, Handle, Loan, overflow};
use crate::arch::probe::ProbeBlock;
use crate::arch::{FloatState, ThreadPointer, syscall};
use crate::plan::Plan;
use crate::recording::Recording;
use crate::thread::{self, ThreadId};
use crate::wait::Waiter;
use crate::{Error, Handler};

/// Kept free below the lender's frames: glibc's internal signals cannot be blocked.
const LENDER_STACK_BYTES: usize = 32 << 10;
/// Room for the lender's frames, and for thread-local storage, which glibc puts on the stack.
const OVERHEAD_BYTES: usize = 2 * LENDER_STACK_BYTES;

const STARTING: u32 = 0;
const ASLEEP: u32 = 1;
/// Set by the owner to end the thread, or by the thread if its set-up panics.
const ENDING: u32 = 2;

#[derive(Default)]
struct Handshake {
    state: AtomicU32,
    loan: OnceLock<Loan>,
}

impl Handshake {
    fn end(&self) {
        self.state.store(ENDING, Ordering::Release);
        syscall::futex_wake(&self.state, u32::MAX);
    }
}

/// A sleeping thread. Dropping this ends it, so its context must be idle by then.
pub(super) struct Lender {
    loan: Loan,
    handshake: Arc<Handshake>,
    thread: Option<JoinHandle<()>>,
}

impl Lender {
    pub(super) fn start<H: Handler>(
        handler: Arc<H>,
        waiter: Waiter,
        plan: &Plan,
    ) -> Result<Self, Error> {
        let (stack_bytes, recording) = (plan.stack_bytes, plan.recording.clone());
        let handshake = Arc::new(Handshake::default());
        let ends = EndOnDrop(handshake.clone());
        let thread = std::thread::Builder::new()
            .name("concord-context".into())
            .stack_size(stack_bytes + OVERHEAD_BYTES)
            .spawn(move || lend(&*handler, recording.as_deref(), waiter, stack_bytes, &ends.0))
            .map_err(Error::system("start a thread for each of --contexts"))?;
        while handshake.state.load(Ordering::Acquire) == STARTING {
            syscall::futex_wait(&handshake.state, STARTING, Nanos::MAX);
        }
        let Some(&loan) = handshake.loan.get() else {
            // The panic hook has already printed the cause.
            let _ = thread.join();
            return Err(Error::setup("the per-worker set-up panicked"));
        };
        Ok(Self { loan, handshake, thread: Some(thread) })
    }

    #[inline]
    pub(super) fn loan(&self) -> Loan {
        self.loan
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        self.handshake.end();
        // A panic in the drop of the handler's `Local` has been printed, and harms nothing now.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct EndOnDrop(Arc<Handshake>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

fn lend<H: Handler>(
    handler: &H,
    recording: Option<&Recording>,
    waiter: Waiter,
    stack_bytes: usize,
    handshake: &Handshake,
) {
    let mut local = handler.setup_worker();
    let mut handle = |request: &[u8], response: &mut crate::Response<'_>| {
        handler.handle(&mut local, request, response);
    };
    let handle: Handle<'_> = match recording {
        Some(recording) => &mut move |request, response| {
            recording.serve(
                &mut handle,
                &|request, fields| handler.describe(request, fields),
                request,
                response,
            )
        },
        None => &mut handle,
    };
    block_signals();
    // As inherited, or as the set-up left it.
    let float = FloatState::save();
    let lender = LenderThread::describe_caller(stack_bytes);
    overflow::install_handler();
    // SAFETY: the coroutine borrows from this frame, and is run to its end below.
    let mut coroutine = unsafe {
        Coroutine::with_stack_unchecked(LentStack::below_caller(lender), |yielder, entry| {
            Current::serve(yielder, entry, waiter, lender, float, handle);
        })
    };
    let loan = Loan { thread: ThreadPointer::current(), coroutine: NonNull::from(&mut coroutine) };
    // Now, since the dispatcher may signal a context before any core has entered it.
    // SAFETY: this thread outlives its own frame.
    unsafe { ProbeBlock::of(loan.thread) }.install::<Current<'_>>();
    handshake.loan.get_or_init(|| loan);
    syscall::announce_and_sleep(&handshake.state, ASLEEP);
    assert!(coroutine.resume(Entry::End).as_return().is_some(), "a context ends only when idle");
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

/// What a request needs to know of its context's thread.
#[derive(Clone, Copy)]
pub(crate) struct LenderThread {
    pub(crate) id: ThreadId,
    /// The lowest usable address of its stack, just above the guard.
    pub(super) stack_bottom: usize,
    guard_bytes: usize,
    /// `--stack-size`.
    pub(super) stack_setting: usize,
}

impl LenderThread {
    fn describe_caller(stack_setting: usize) -> Self {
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
        Self { id: thread::id(), stack_bottom: bottom.addr(), guard_bytes, stack_setting }
    }
}

/// The unused part of the lender's own stack. On any other, overflow checks and
/// `pthread_getattr_np` would be wrong about where the stack is.
pub(super) struct LentStack {
    base: StackPointer,
    limit: StackPointer,
}

impl LentStack {
    /// The caller may use [`LENDER_STACK_BYTES`] more while the result is in use.
    #[inline(never)]
    fn below_caller(lender: LenderThread) -> Self {
        let marker = 0_u8;
        let here = std::hint::black_box(&raw const marker).expose_provenance();
        let base = (here - LENDER_STACK_BYTES) & !(STACK_ALIGNMENT - 1);
        assert!(
            base > lender.stack_bottom + LENDER_STACK_BYTES,
            "thread-locals and per-worker state leave requests no stack: raise --stack-size"
        );
        let pointer = |address| StackPointer::new(address).expect("a stack is not at address zero");
        Self { base: pointer(base), limit: pointer(lender.stack_bottom - lender.guard_bytes) }
    }
}

// SAFETY: the range is aligned, larger than the minimum, and ends in the thread's guard page.
unsafe impl Stack for LentStack {
    fn base(&self) -> StackPointer {
        self.base
    }

    fn limit(&self) -> StackPointer {
        self.limit
    }
}
