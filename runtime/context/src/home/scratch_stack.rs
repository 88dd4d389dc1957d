//! A stack for the rare moments when a home thread needs more than it has kept for itself.

use concord_base::Nanos;
use corosensei::stack::{Stack, StackPointer};

use crate::arch::syscall;

const BYTES: usize = 256 << 10;
const GUARD_BYTES: usize = 4 << 10;
const PAUSE_AFTER_FAILURE: Nanos = Nanos::from_millis(10);

/// Its lowest address.
struct ScratchStack(usize);

/// Runs `action` on a stack that is mapped for the purpose. It uses no thread-local, and waits while there is no memory.
#[inline(never)]
pub(super) fn run(action: &mut dyn FnMut()) {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK) as usize;
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    // SAFETY: the mapping is new, and nothing refers to it once `action` has returned.
    unsafe {
        let start = loop {
            match syscall::raw(libc::SYS_mmap, [0, BYTES, access, flags, usize::MAX, 0]) {
                start @ 1.. => break start as usize,
                _ => syscall::futex_wait(&0.into(), 0, PAUSE_AFTER_FAILURE),
            }
        };
        syscall::raw(libc::SYS_mprotect, [start, GUARD_BYTES, libc::PROT_NONE as usize, 0, 0, 0]);
        corosensei::on_stack(ScratchStack(start), action);
        syscall::raw(libc::SYS_munmap, [start, BYTES, 0, 0, 0, 0]);
    }
}

// SAFETY: the range is aligned, larger than the minimum, and ends in a guard page.
unsafe impl Stack for ScratchStack {
    fn base(&self) -> StackPointer {
        self.limit().saturating_add(BYTES)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0).expect("a stack is not at address zero")
    }
}
