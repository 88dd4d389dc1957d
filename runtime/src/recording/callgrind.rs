//! Requests to Valgrind's Callgrind. On a real processor they do nothing.

use std::arch::asm;

/// The numbers are those of `callgrind.h`.
#[derive(Clone, Copy)]
#[repr(usize)]
pub(crate) enum ClientRequest {
    /// Writes out what has been collected, and starts from zero.
    Dump = 0x4354_0000,
    /// Turns collecting on or off, for the calling thread only.
    ToggleCollecting = 0x4354_0002,
    StartInstrumenting = 0x4354_0004,
    StopInstrumenting = 0x4354_0005,
}

impl ClientRequest {
    #[inline(always)]
    pub(crate) fn send(self) {
        let words = [self as usize, 0, 0, 0, 0, 0];
        // SAFETY: the rotations add up to 128 bits, which leaves `rdi` unchanged. Valgrind reads `words`, and
        // answers in `rdx`.
        unsafe {
            asm!(
                "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51",
                "xchg rbx, rbx",
                in("rax") words.as_ptr(),
                inout("rdx") 0_usize => _,
                options(nostack),
            );
        }
    }
}
