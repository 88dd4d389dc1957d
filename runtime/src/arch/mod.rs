//! Everything that is specific to x86-64 Linux with glibc.

mod float;
pub(crate) mod foreign;
pub(crate) mod probe;
pub(crate) mod syscall;
mod thread_pointer;
mod vfork;

pub(crate) use float::FloatState;
pub(crate) use thread_pointer::{ThreadPointer, TlsSwitch};

/// The time-stamp counter.
#[inline]
pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}
