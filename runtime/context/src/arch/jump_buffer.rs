//! glibc's `jmp_buf`.

use std::arch::asm;
use std::ffi::c_int;

use super::signal::SignalSet;

const STACK_POINTER: usize = 6;
/// glibc stores a pointer xored with the word at this offset of the control block, and then rotated left.
const POINTER_GUARD: usize = 0x30;
const ROTATION: u32 = 17;

/// Where a `longjmp` leads.
#[repr(C)]
pub struct JumpBuffer {
    registers: [usize; 8],
    has_mask: c_int,
    mask: std::mem::MaybeUninit<SignalSet>,
}

impl JumpBuffer {
    pub(crate) fn stack_pointer(&self) -> usize {
        let guard: usize;
        // SAFETY: the word is in this thread's control block, and is the same in each.
        unsafe {
            asm!("mov {}, fs:[{}]", out(reg) guard, const POINTER_GUARD, options(nostack, readonly, preserves_flags))
        };
        self.registers[STACK_POINTER].rotate_right(ROTATION) ^ guard
    }

    /// The signal mask that the jump restores, if any.
    pub(crate) fn mask(&self) -> Option<SignalSet> {
        // SAFETY: `sigsetjmp` sets the two together.
        (self.has_mask != 0).then(|| unsafe { self.mask.assume_init() })
    }
}
