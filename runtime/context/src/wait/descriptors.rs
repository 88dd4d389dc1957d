//! Which request waits for which descriptor.
//!
//! Each descriptor has room for one request that waits to read and one that waits to write. Any more wait at home, where
//! the kernel wakes them one at a time. Nothing is remembered about a descriptor while nobody waits for it, so it does
//! not matter how it is opened, changed or closed then.
//!
//! A thread that waits in the kernel keeps its file open, even if another closes the descriptor. So whoever closes one
//! first gives each waiting request a copy. That also keeps the file in the reactor, under its old number.

use std::ops::RangeInclusive;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU64};

use concord_base::reactor::{EventFlags, WaiterWatch};

use crate::arch::syscall;
use crate::current::Current;
use crate::waiters::Waiter;

/// Requests wait at home for descriptors from this number on.
pub const TRACKED: usize = 1 << 16;

/// For each descriptor and side: zero, or an [`Occupant`].
static ENTRIES: [[AtomicU64; 2]; TRACKED] = [const { [const { AtomicU64::new(0) }; 2] }; _];

/// The highest descriptor that a request has ever waited for.
static HIGHEST: AtomicI32 = AtomicI32::new(-1);

/// The process that the entries are for. The child of a `fork` or a `vfork` sees them too, but has its own descriptors.
static PROCESS: AtomicI32 = AtomicI32::new(0);

/// In the child of a `fork`, forgets who waited in the parent.
pub(crate) fn prepare_process() {
    let process = syscall::process_id();
    if ![0, process].contains(&PROCESS.swap(process, Relaxed)) {
        let used = &ENTRIES[..(HIGHEST.swap(-1, Relaxed) + 1) as usize];
        used.as_flattened().iter().for_each(|entry| entry.store(0, Relaxed));
    }
}

/// What a request waits to do with a descriptor. Errors and hang-ups end a wait for either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// To read, or to accept.
    Read,
    /// To write.
    Write,
}

#[derive(Clone, Copy)]
struct Occupant {
    waiter: Waiter,
    /// The descriptor itself until that is closed, and then its copy. It is negative if none could be made.
    file: RawFd,
}

impl Occupant {
    fn pack(self) -> u64 {
        u64::from(self.waiter.0 + 1) << 32 | u64::from(self.file as u32)
    }

    fn unpack(bits: u64) -> Option<Self> {
        Some(Self { waiter: Waiter(((bits >> 32) as u32).checked_sub(1)?), file: bits as RawFd })
    }
}

/// While this lives, each event on a descriptor ends a request's park, or else its next.
pub struct Interest<'a> {
    entry: &'static AtomicU64,
    descriptor: RawFd,
    _watch: WaiterWatch<'a>,
}

impl<'a> Interest<'a> {
    /// `None` if the request cannot park for it. An event may have come just before, so look once more before parking.
    pub fn register(current: &Current<'a>, descriptor: RawFd, side: Side) -> Option<Self> {
        let entry = &ENTRIES.get(descriptor as usize)?[side as usize];
        // SAFETY: it is not -1, and one that is not open only makes the call fail.
        let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let _watch = current.identity.hosts.get()?.registry.watch_for_waiter(borrowed).ok()?;
        if descriptor > HIGHEST.load(Relaxed) {
            HIGHEST.fetch_max(descriptor, SeqCst);
        }
        let own = Occupant { waiter: current.waiter(), file: descriptor };
        entry.compare_exchange(0, own.pack(), SeqCst, Relaxed).ok()?;
        Some(Self { entry, descriptor, _watch })
    }

    /// The descriptor that leads to the file now.
    pub fn descriptor(&self) -> RawFd {
        self.entry.load(SeqCst) as RawFd
    }
}

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        let file = self.entry.swap(0, SeqCst) as RawFd;
        if file != self.descriptor {
            close(file);
        }
    }
}

/// What a reactor calls when `descriptor` has an event. The reactor of each waiting request's own group does so.
pub fn wake(descriptor: RawFd, events: EventFlags) {
    let ends_read = events != EventFlags::OUT;
    let ends_write = events.intersects(EventFlags::OUT | EventFlags::ERR | EventFlags::HUP);
    for (entry, is_over) in ENTRIES[descriptor as usize].iter().zip([ends_read, ends_write]) {
        if let Some(entry) = Occupant::unpack(entry.load(SeqCst)).filter(|_| is_over) {
            entry.waiter.mark_woken();
        }
    }
}

/// Call before these descriptors are closed or replaced. It is async-signal-safe.
#[inline]
pub fn before_closing(descriptors: RangeInclusive<RawFd>) {
    let (first, last) = descriptors.into_inner();
    // A program that closes a standard stream may count on getting its number next.
    let lowest_copy = if first == last { 3 } else { last.saturating_add(1).max(3) };
    for descriptor in first.max(0)..=last.min(HIGHEST.load(Relaxed)) {
        for entry in &ENTRIES[descriptor as usize] {
            let occupant = Occupant::unpack(entry.load(SeqCst));
            if let Some(seen) = occupant.filter(|it| it.file == descriptor) {
                give_copy(entry, seen, lowest_copy);
            }
        }
    }
}

#[cold]
fn give_copy(entry: &AtomicU64, seen: Occupant, lowest: RawFd) {
    if PROCESS.load(Relaxed) != syscall::process_id() {
        return;
    }
    let arguments = [seen.file as usize, libc::F_DUPFD_CLOEXEC as usize, lowest as usize, 0, 0, 0];
    // SAFETY: the call accesses no memory.
    let file = unsafe { syscall::raw(libc::SYS_fcntl, arguments) } as RawFd;
    if entry
        .compare_exchange(seen.pack(), Occupant { file, ..seen }.pack(), SeqCst, Relaxed)
        .is_err()
    {
        close(file);
    } else if file < 0 {
        seen.waiter.wake();
    }
}

fn close(copy: RawFd) {
    // SAFETY: nobody else knows this descriptor, and a negative one only makes the call fail.
    unsafe { syscall::raw(libc::SYS_close, [copy as usize, 0, 0, 0, 0, 0]) };
}
