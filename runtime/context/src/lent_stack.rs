//! The part of a home thread's stack that its context runs on.

use std::mem::MaybeUninit;

use corosensei::stack::{STACK_ALIGNMENT, Stack, StackPointer};

use crate::arch;

/// Kept free below the home thread's frames, for the signal handlers that it runs while its context is idle.
const OWN_BYTES: usize = 256 << 10;
/// The lowest part of that, where the thread handles an overflow while its context is at home.
const SIGNAL_STACK_BYTES: usize = 64 << 10;
/// What a home thread needs besides: room for its own frames.
pub(crate) const OVERHEAD_BYTES: usize = OWN_BYTES + (32 << 10);

/// What an adopted thread keeps for its own frames. It is never idle, so it runs no handler there. Any more would cost
/// most threads a page, where an idle one has only two or three.
const ADOPTED_OWN_BYTES: usize = if cfg!(debug_assertions) { 16 << 10 } else { 1 << 10 };
const CANARY: [u64; 8] = [0x5afe_c0de_5afe_c0de; _];

/// The unused part of the home thread's own stack. On any other, overflow checks and
/// `pthread_getattr_np` would be wrong about where the stack is.
pub(crate) struct LentStack {
    top: usize,
    /// The lowest usable address.
    pub(crate) bottom: usize,
    guard_bytes: usize,
}

impl LentStack {
    /// The caller may use [`ADOPTED_OWN_BYTES`] more while the result is in use. Asking glibc where the stack ends would
    /// allocate, and nothing needs to know.
    #[inline(always)]
    pub(crate) fn of_adopted_thread() -> Self {
        let top = (arch::stack_pointer() - ADOPTED_OWN_BYTES) & !(STACK_ALIGNMENT - 1);
        Self { top, bottom: STACK_ALIGNMENT, guard_bytes: 0 }
    }

    /// The caller may use [`OWN_BYTES`] more while the result is in use.
    #[inline(never)]
    pub(crate) fn of_pool_thread() -> Self {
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
        let top = (here - OWN_BYTES) & !(STACK_ALIGNMENT - 1);
        assert!(
            top > bottom.addr() + (32 << 10),
            "per-worker state leaves requests no stack: raise --stack-size"
        );
        Self { top, bottom: bottom.addr(), guard_bytes }
    }

    /// Marks where the thread's own frames must end.
    #[inline(always)]
    pub(crate) fn boundary(&self) -> Boundary {
        let canary =
            std::ptr::with_exposed_provenance_mut::<[u64; 8]>(self.top - size_of_val(&CANARY));
        // SAFETY: these bytes are in the thread's stack, below its frames and above `base`.
        unsafe { canary.write_volatile(CANARY) };
        Boundary(canary)
    }

    /// Gives this kernel thread an alternate stack for signals, for the rest of its life.
    pub(crate) fn install_signal_stack(&self) {
        let start = std::ptr::with_exposed_provenance_mut(self.top);
        let stack = libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
        // SAFETY: the range is above the lent part and far below the thread's frames. An overflow into it goes unnoticed
        // only in a signal handler that needs nearly all of `OWN_BYTES`.
        unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    }
}

/// The bytes between a home thread's own frames and its context's. No guard page fits there.
#[derive(Clone, Copy)]
pub(crate) struct Boundary(*const [u64; 8]);

impl Boundary {
    /// # Panics
    /// If the thread's own frames have reached it.
    #[inline(always)]
    pub(crate) fn check(self) {
        // SAFETY: the bytes are in this thread's stack, and nothing else uses them.
        let is_intact = unsafe { *self.0 == CANARY };
        assert!(is_intact, "a home thread has outgrown its part of the stack");
    }
}

// SAFETY: the range is aligned, larger than the minimum, and ends in the thread's guard page.
unsafe impl Stack for LentStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.top - size_of_val(&CANARY)).expect("a stack is not at address zero")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.bottom - self.guard_bytes).expect("a stack is not at address zero")
    }
}
