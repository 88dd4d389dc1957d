//! Asking the kernel to run a thread soon after it wakes.

use crate::Nanos;

const SLICE: Nanos = Nanos::from_micros(100);

/// Asks for the shortest time slice, with which Linux 6.12 and later let the calling thread run as soon as it wakes. Its
/// share of the CPU stays the same. A thread under another policy than the usual one is left alone.
pub fn prefer_short() {
    // SAFETY: the structure consists of integers.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attributes);
    // SAFETY: the call writes only that structure, within its size.
    let status = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) };
    // A child must not inherit the slice. The flag for that would also take a raised priority from it.
    if status != 0
        || attributes.sched_policy != libc::SCHED_OTHER as u32
        || attributes.sched_nice < 0
    {
        return;
    }
    attributes.sched_runtime = SLICE.0;
    attributes.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
    // SAFETY: the call accesses only that structure, which holds its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut attributes, 0) };
}
