//! What is specific to x86-64 Linux with glibc.

pub(crate) mod context_slot;
mod float;
pub(crate) mod foreign;
mod jump_buffer;
pub mod loaded;
pub mod probe;
pub(crate) mod rseq;
pub(crate) mod signal;
pub mod syscall;
mod tail_call;
mod thread_pointer;

use std::arch::asm;

pub(crate) use float::FloatState;
pub use jump_buffer::JumpBuffer;
pub use thread_pointer::{ThreadPointer, TlsSwitch};

/// The time-stamp counter.
#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Where the caller's frame ends.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

/// Starts to fetch the cache line at `address`, so that a later read need not wait for another core.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: it is only a hint, and any address will do.
    unsafe { asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// The same for a write.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: as above. Processors without the instruction ignore it.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}
