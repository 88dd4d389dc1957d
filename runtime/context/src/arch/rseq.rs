//! Restartable sequences, which a context cannot have.
//!
//! The kernel keeps a thread's CPU number in its thread-local storage, and restarts the sequences that are announced
//! there. It would do both for the sleeping home thread, and not for the core that runs the code. Without them,
//! `sched_getcpu` asks the kernel, and per-CPU allocators use their fallbacks.

use super::ThreadPointer;
use super::foreign::weak_address;
use super::syscall::raw;

const UNREGISTER: usize = 1;
const SIGNATURE: usize = 0x5305_3053;
const LEAST_BYTES: usize = 32;
/// The CPU number that tells libraries not to register again.
const REGISTRATION_FAILED: i32 = -2;

/// Undoes what glibc 2.35 and later do for each new thread.
pub(crate) fn unregister() {
    let (offset, size) = (weak_address!("__rseq_offset"), weak_address!("__rseq_size"));
    // SAFETY: glibc defines these constants with these types, or not at all. They describe the thread's own area, whose
    // second word is the CPU number.
    unsafe {
        let offset = offset.cast::<isize>().as_ref();
        let Some((&offset, &size)) = offset.zip(size.cast::<u32>().as_ref()) else {
            return;
        };
        let area = ThreadPointer::current().0.wrapping_add_signed(offset);
        let len = LEAST_BYTES.max(size as usize);
        if raw(libc::SYS_rseq, [area, len, UNREGISTER, SIGNATURE, 0, 0]) == 0 {
            std::ptr::with_exposed_provenance_mut::<i32>(area).add(1).write(REGISTRATION_FAILED);
        }
    }
}
