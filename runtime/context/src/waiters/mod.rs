//! The process's one wait table, and each group's share of it. Locks are shared by all threads, so the table must be
//! as well.

mod table;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Mutex, PoisonError};

use self::table::WaitTable;
use crate::arch::syscall;
use crate::waker::wake_dispatchers;

const WORDS: usize = 512;
const BUCKETS: usize = 256;

// SAFETY: the table consists of atomic integers.
static TABLE: WaitTable<BUCKETS, WORDS> = unsafe { std::mem::zeroed() };

/// Which of the table's words some group uses, and the process that those groups are in.
static RESERVED: Mutex<([bool; WORDS], Option<libc::pid_t>)> = Mutex::new(([false; _], None));

/// Threads whose bodies were preempted with a lock held, each above its body's waiter. A thread's place here is a hash of
/// its number. It is only a hint, so entries are overwritten and never removed.
static LOCK_HOLDERS: [AtomicU64; 1_024] = [const { AtomicU64::new(0) }; _];

/// Wakes up to `limit` requests that wait on `address`, and counts them. The caller must have changed what they wait
/// for with an atomic read-modify-write, or under a lock that they held when they enlisted.
#[inline]
pub fn wake(address: usize, limit: usize) -> usize {
    let woken = TABLE.wake(address, limit);
    if woken > 0 {
        wake_dispatchers();
    }
    woken
}

/// The same for a caller that has changed it in any other way.
pub fn wake_after_store(address: usize, limit: usize) -> usize {
    fence(Ordering::SeqCst);
    wake(address, limit)
}

/// Wakes every request that waits, whatever for.
pub fn wake_everyone() {
    TABLE.wake_everyone();
    wake_dispatchers();
}

/// One group's places in the table, numbered from zero.
#[derive(Debug)]
pub struct Waiters {
    words: Range<usize>,
}

impl Waiters {
    /// The most in one process. Each group takes its own in blocks of 64.
    pub const MAX: usize = 64 * WORDS;

    /// `None` if the process's other groups leave no room for `count`.
    pub fn reserve(count: usize) -> Option<Self> {
        let (reserved, process) = &mut *RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
        // The child of a `fork` has none of its parent's waiters, which would use up its wakes.
        if process
            .replace(syscall::process_id())
            .is_some_and(|earlier| earlier != syscall::process_id())
        {
            reserved.fill(false);
            TABLE.clear();
        }
        let len = count.div_ceil(64);
        let mut candidates = (0..=WORDS.checked_sub(len)?).map(|start| start..start + len);
        let words = candidates.find(|words| !reserved[words.clone()].contains(&true))?;
        reserved[words.clone()].fill(true);
        Some(Self { words })
    }

    /// The place with that number.
    #[inline]
    pub fn get(&self, number: usize) -> Waiter {
        debug_assert!(number < 64 * self.words.len());
        Waiter((self.words.start * 64 + number) as u32)
    }

    /// The number of a place, if it is one of these.
    pub fn number_of(&self, waiter: Waiter) -> Option<usize> {
        self.words.contains(&(waiter.index() / 64)).then(|| waiter.index() - self.words.start * 64)
    }

    /// Shows `handle` each number below `used` that was woken since the last call. Its wait may be over by now.
    #[inline]
    pub fn take_woken(&self, used: usize, mut handle: impl FnMut(usize)) {
        for (index, word) in self.words.clone().take(used.div_ceil(64)).enumerate() {
            TABLE.take_woken(word).for_each(|bit| handle(index * 64 + bit));
        }
    }

    /// The same for each whose context has run without a core, and has now left to wait for one.
    #[inline]
    pub fn take_returned(&self, used: usize, mut handle: impl FnMut(usize)) {
        for (index, word) in self.words.clone().take(used.div_ceil(64)).enumerate() {
            TABLE.take_returned(word).for_each(|bit| handle(index * 64 + bit));
        }
    }
}

impl Drop for Waiters {
    fn drop(&mut self) {
        RESERVED.lock().unwrap_or_else(PoisonError::into_inner).0[self.words.clone()].fill(false);
    }
}

/// One task's place in the table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiter(pub(crate) u32);

impl Waiter {
    /// Starts a wait. From now on a wake of `address` finds it.
    pub(crate) fn enlist(self, address: usize) {
        TABLE.enlist(self.index(), address);
    }

    /// Ends the wait, and says whether it was woken.
    pub(crate) fn withdraw(self, address: usize) -> bool {
        TABLE.withdraw(self.index(), address)
    }

    pub(crate) fn is_waiting(self) -> bool {
        TABLE.is_waiting(self.index())
    }

    /// Ends its present park, or else its next, whatever that is for.
    pub(crate) fn wake(self) {
        self.mark_woken();
        wake_dispatchers();
    }

    /// The same for its own dispatcher, which is awake.
    pub(crate) fn mark_woken(self) {
        TABLE.mark_woken(self.index());
    }

    /// Its body runs on `thread`, and is about to be preempted with a lock held.
    pub(crate) fn note_holds_lock(self, thread: libc::pid_t) {
        let entry = (thread as u64) << 32 | u64::from(self.0);
        LOCK_HOLDERS[thread as usize % LOCK_HOLDERS.len()].store(entry, Ordering::Relaxed);
    }

    /// The one that last said so for `thread`.
    pub(crate) fn of_lock_holder(thread: libc::pid_t) -> Option<Self> {
        let entry = LOCK_HOLDERS[thread as usize % LOCK_HOLDERS.len()].load(Ordering::Relaxed);
        (thread > 0 && entry >> 32 == thread as u64).then_some(Self(entry as u32))
    }

    fn index(self) -> usize {
        self.0 as usize
    }

    /// Tells its group that the task, which has been running elsewhere, is back.
    pub fn announce_return(self) {
        self.mark_returned();
        wake_dispatchers();
    }

    /// The same for a caller that notifies the dispatchers itself.
    pub fn mark_returned(self) {
        TABLE.mark_returned(self.index());
    }
}
