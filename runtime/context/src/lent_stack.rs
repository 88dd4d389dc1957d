//! The part of a home thread's stack that its context runs on.

use std::mem::MaybeUninit;

use corosensei::stack::{STACK_ALIGNMENT, Stack, StackPointer};

/// Kept free below the home thread's frames, for the signal handlers that it runs while its context is idle.
const OWN_BYTES: usize = 256 << 10;
/// The lowest part of that, where the thread handles an overflow while its context is at home.
const SIGNAL_STACK_BYTES: usize = 64 << 10;
/// What a home thread needs besides: room for its own frames.
pub(crate) const OVERHEAD_BYTES: usize = OWN_BYTES + (32 << 10);

/// The unused part of the home thread's own stack. On any other, overflow checks and
/// `pthread_getattr_np` would be wrong about where the stack is.
pub(crate) struct LentStack {
    top: usize,
    /// The lowest usable address.
    pub(crate) bottom: usize,
    guard_bytes: usize,
}

impl LentStack {
    /// The caller may use [`OWN_BYTES`] more while the result is in use.
    #[inline(never)]
    pub(crate) fn below_caller() -> Self {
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

    /// Gives this kernel thread an alternate stack for signals, for the rest of its life.
    pub(crate) fn install_signal_stack(&self) {
        let start = std::ptr::with_exposed_provenance_mut(self.top);
        let stack = libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
        // SAFETY: the range is above the lent part and far below the thread's frames. An overflow into it goes unnoticed
        // only in a signal handler that needs nearly all of `OWN_BYTES`.
        unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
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
