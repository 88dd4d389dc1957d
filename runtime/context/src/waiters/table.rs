//! Who waits on which address.
//!
//! Any thread may wake, even from a signal handler, and a core must never wait for a thread that
//! the kernel has put aside. So there are no locks: waiters are numbered, and each bucket of
//! addresses has a bit for each of them.
//!
//! A waiter enlists and *then* checks its condition; a waker changes the condition and *then* looks
//! here. With a fence inside each pair, at least one of them sees the other.

use crossbeam_utils::CachePadded;

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, fence, fence_after_read_modify_write};

/// Holds up to `64 * WORDS` waiters, where `WORDS` is at most 512. All zeroes is an empty table.
pub(super) struct WaitTable<const BUCKETS: usize, const WORDS: usize> {
    pub(super) buckets: [CachePadded<Bucket<WORDS>>; BUCKETS],
    pub(super) entries: [[Entry; 64]; WORDS],
    /// Waiters that were woken since their dispatcher last looked.
    pub(super) woken: CachePadded<[AtomicU64; WORDS]>,
    /// The same for those whose contexts have run without a core, and now want one.
    pub(super) returned: CachePadded<[AtomicU64; WORDS]>,
}

#[repr(C)]
pub(super) struct Bucket<const WORDS: usize> {
    /// How many bits are set. Nearly every wake reads a zero here and is done.
    pub(super) population: AtomicU64,
    pub(super) tickets: AtomicU64,
    /// A bit for each cache line of `members` that has ever had a bit set. A group uses its lowest numbers first, so
    /// there are few.
    pub(super) used_lines: AtomicU64,
    pub(super) members: [AtomicU64; WORDS],
}

const WORDS_PER_LINE: usize = 8;

pub(super) struct Entry {
    /// Zero unless waiting. Whoever zeroes it decides whether the wait ended by a wake.
    pub(super) address: AtomicU64,
    /// The place in line.
    pub(super) ticket: AtomicU64,
}

impl<const BUCKETS: usize, const WORDS: usize> WaitTable<BUCKETS, WORDS> {
    #[inline]
    fn bucket(&self, address: usize) -> &Bucket<WORDS> {
        // Fibonacci hashing: locks are aligned, so their low bits say little.
        &self.buckets[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % BUCKETS]
    }

    fn entry(&self, waiter: usize) -> &Entry {
        &self.entries[waiter / 64][waiter % 64]
    }

    pub(super) fn enlist(&self, waiter: usize, address: usize) {
        let (bucket, entry) = (self.bucket(address), self.entry(waiter));
        entry.ticket.store(bucket.tickets.fetch_add(1, Relaxed), Relaxed);
        entry.address.store(address as u64, Relaxed);
        let line = 1 << (waiter / 64 / WORDS_PER_LINE);
        if bucket.used_lines.load(Relaxed) & line == 0 {
            bucket.used_lines.fetch_or(line, Relaxed);
        }
        bucket.members[waiter / 64].fetch_or(1 << (waiter % 64), Release);
        bucket.population.fetch_add(1, Release);
        fence(SeqCst);
    }

    /// Undoes `enlist`, and says whether the waiter was woken in between.
    pub(super) fn withdraw(&self, waiter: usize, address: usize) -> bool {
        let bucket = self.bucket(address);
        let woken = self.entry(waiter).address.swap(0, Acquire) == 0;
        bucket.members[waiter / 64].fetch_and(!(1 << (waiter % 64)), Relaxed);
        bucket.population.fetch_sub(1, Relaxed);
        woken
    }

    pub(super) fn is_waiting(&self, waiter: usize) -> bool {
        self.entry(waiter).address.load(Acquire) != 0
    }

    /// Wakes up to `limit` waiters on `address`, longest waiting first, and counts them. The caller
    /// must have changed what they wait for with a read-modify-write, or have passed a fence since.
    #[inline]
    pub(super) fn wake(&self, address: usize, limit: usize) -> usize {
        fence_after_read_modify_write();
        match self.bucket(address).population.load(Acquire) {
            0 => 0,
            _ => self.wake_members(address, limit),
        }
    }

    #[cold]
    fn wake_members(&self, address: usize, limit: usize) -> usize {
        let waiting = || {
            let bucket = self.bucket(address);
            ones(bucket.used_lines.load(Relaxed))
                .flat_map(|line| {
                    let words = bucket.members.iter().enumerate();
                    words.skip(line * WORDS_PER_LINE).take(WORDS_PER_LINE)
                })
                .flat_map(|(word, bits)| ones(bits.load(Acquire)).map(move |bit| word * 64 + bit))
                .filter(|&waiter| self.entry(waiter).address.load(Relaxed) == address as u64)
        };
        if limit >= 64 * WORDS {
            return waiting().filter(|&waiter| self.try_wake(waiter, address)).count();
        }
        let mut count = 0;
        while count < limit
            && let Some(first) =
                waiting().min_by_key(|&waiter| self.entry(waiter).ticket.load(Relaxed))
        {
            count += usize::from(self.try_wake(first, address));
        }
        count
    }

    /// Wakes every waiter, whatever its address.
    pub(super) fn wake_everyone(&self) {
        fence(SeqCst);
        for waiter in 0..64 * WORDS {
            if let address @ 1.. = self.entry(waiter).address.load(Relaxed) {
                self.try_wake(waiter, address as usize);
            }
        }
    }

    /// Nobody may be waiting, or have been woken, but in the process that this one was forked from.
    pub(super) fn clear(&self) {
        let buckets = self.buckets.iter().filter(|bucket| bucket.used_lines.load(Relaxed) != 0);
        let counts = buckets.flat_map(|bucket| bucket.members.iter().chain([&bucket.population]));
        let addresses = self.entries.as_flattened().iter().map(|entry| &entry.address);
        let words = counts.chain(addresses).chain(&*self.woken).chain(&*self.returned);
        // Writing only what is set leaves most pages untouched.
        words.filter(|word| word.load(Relaxed) != 0).for_each(|word| word.store(0, Relaxed));
    }

    fn try_wake(&self, waiter: usize, address: usize) -> bool {
        let won = self
            .entry(waiter)
            .address
            .compare_exchange(address as u64, 0, Release, Relaxed)
            .is_ok();
        if won {
            self.mark_woken(waiter);
        }
        won
    }

    pub(super) fn mark_woken(&self, waiter: usize) {
        self.woken[waiter / 64].fetch_or(1 << (waiter % 64), Release);
    }

    pub(super) fn mark_returned(&self, waiter: usize) {
        self.returned[waiter / 64].fetch_or(1 << (waiter % 64), Release);
    }

    /// Which of waiters `64 * word..` were woken since the last call.
    #[inline]
    pub(super) fn take_woken(
        &self,
        word: usize,
    ) -> impl Iterator<Item = usize> + use<BUCKETS, WORDS> {
        take_ones(&self.woken[word])
    }

    /// Which of them have returned since the last call.
    #[inline]
    pub(super) fn take_returned(
        &self,
        word: usize,
    ) -> impl Iterator<Item = usize> + use<BUCKETS, WORDS> {
        take_ones(&self.returned[word])
    }
}

#[inline]
fn take_ones(bits: &AtomicU64) -> impl Iterator<Item = usize> + use<> {
    // Reading first keeps the cache line shared while nothing happens.
    ones(if bits.load(Relaxed) == 0 { 0 } else { bits.swap(0, Acquire) })
}

/// The positions of the set bits.
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}
