//! The runtime's own descriptors, in a program that does not know of them.
//!
//! Such a program may count on getting the lowest numbers, or close all that it has not opened. So there the descriptors get
//! high numbers, and the replacements for `close` and its relatives leave them alone.

use std::ops::{Deref, RangeInclusive};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use rustix::process::{Resource, getrlimit};

/// Higher numbers would make the kernel's table larger, and leave `select` no more room.
const USUAL_LIMIT: u64 = 1_024;
/// A descriptor that gets a number from here on is not protected.
const TRACKED: usize = 1 << 16;

/// The lowest number that they get. It is `RawFd::MAX` in any other program.
static LOWEST: AtomicI32 = AtomicI32::new(RawFd::MAX);
static MEMBERS: [AtomicU64; TRACKED / 64] = [const { AtomicU64::new(0) }; _];

/// Sets aside every [`Descriptor`] that is made from now on. There will be about `count`.
pub fn enable(count: u64) {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(USUAL_LIMIT);
    LOWEST.store(limit.saturating_sub(count).max(3) as RawFd, Relaxed);
}

/// One of the runtime's descriptors.
#[derive(Debug)]
pub struct Descriptor(OwnedFd);

impl From<OwnedFd> for Descriptor {
    #[inline]
    fn from(opened: OwnedFd) -> Self {
        let lowest = Some(LOWEST.load(Relaxed)).filter(|&lowest| lowest != RawFd::MAX);
        let moved = lowest.and_then(|lowest| rustix::io::fcntl_dupfd_cloexec(&opened, lowest).ok());
        let Some(moved) = moved else { return Self(opened) };
        let number = moved.as_raw_fd() as usize;
        MEMBERS.get(number / 64).map(|word| word.fetch_or(1 << (number % 64), Relaxed));
        Self(moved)
    }
}

impl Deref for Descriptor {
    type Target = OwnedFd;

    fn deref(&self) -> &OwnedFd {
        &self.0
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if contains(self.0.as_raw_fd()) {
            remove(self.0.as_raw_fd());
        }
    }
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
