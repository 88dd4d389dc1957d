//! The runtime's own descriptors, in a program that does not know of them.
//!
//! Such a program may count on getting the lowest numbers, or close all that it has not opened. So there the descriptors get
//! high numbers, and the replacements for `close` and its relatives leave them alone.

use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

/// Higher numbers would make the kernel's table larger, and leave `select` no more room.
const USUAL_LIMIT: u64 = 1_024;
/// A descriptor that gets a number from here on is not protected.
const TRACKED: usize = 1 << 16;

/// The lowest number that they get. It is `RawFd::MAX` in any other program.
static LOWEST: AtomicI32 = AtomicI32::new(RawFd::MAX);
static MEMBERS: [AtomicU64; TRACKED / 64] = [const { AtomicU64::new(0) }; _];

/// Sets aside every descriptor that is [`add`]ed from now on. There will be about `count`.
pub fn enable(count: u64) {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(USUAL_LIMIT);
    LOWEST.store(limit.saturating_sub(count).max(3) as RawFd, Relaxed);
}

/// Returns the descriptor that the runtime should use in place of one that it has just opened.
pub fn add(descriptor: OwnedFd) -> OwnedFd {
    let lowest = LOWEST.load(Relaxed);
    if lowest == RawFd::MAX {
        return descriptor;
    }
    let Ok(moved) = rustix::io::fcntl_dupfd_cloexec(&descriptor, lowest) else { return descriptor };
    let number = moved.as_raw_fd() as usize;
    MEMBERS.get(number / 64).map(|word| word.fetch_or(1 << (number % 64), Relaxed));
    moved
}

/// Makes a descriptor one like any other.
pub fn remove(descriptor: RawFd) {
    let number = descriptor as usize;
    MEMBERS.get(number / 64).map(|word| word.fetch_and(!(1 << (number % 64)), Relaxed));
}

/// Whether the program must not close this one.
#[inline]
pub fn contains(descriptor: RawFd) -> bool {
    let number = descriptor as usize;
    descriptor >= LOWEST.load(Relaxed)
        && MEMBERS.get(number / 64).is_some_and(|word| word.load(Relaxed) >> (number % 64) & 1 != 0)
}

/// Those in `range`, in order.
pub fn within(range: RangeInclusive<RawFd>) -> impl Iterator<Item = RawFd> {
    let (first, last) = range.into_inner();
    let words = LOWEST.load(Relaxed).max(first) as usize / 64..TRACKED / 64;
    let used = words.filter(|&word| MEMBERS[word].load(Relaxed) != 0);
    let numbers = used.flat_map(|word| word as RawFd * 64..(word as RawFd + 1) * 64);
    numbers.filter(move |&number| (first..=last).contains(&number) && contains(number))
}
