//! The mappings that may be unmapped lazily, and those that are waiting for it.
//!
//! The table has no lock, because allocators and signal handlers map memory. A call waits only if a range
//! that it needs is being unmapped. Each slot is one word. It goes from free to *mapped*, then *released*
//! (the application has called `munmap`), then *unmapping*, and back to free. While a slot is unmapping, only
//! the thread that unmaps it may change it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use concord_context::arch::syscall;

pub(super) const SLOTS: usize = 2_048;
/// A mapping's address selects a set of this many slots, which fill one cache line.
const WAYS: usize = 8;

const PAGE_BITS: u32 = 12;
/// From its lowest bit up, a slot holds a state, a number of pages, and the first page's number. That page
/// must be below 128 TiB.
const STATE_BITS: u32 = 2;
const COUNT_BITS: u32 = 27;
const FIRST_BITS: u32 = u64::BITS - STATE_BITS - COUNT_BITS;

const FREE: u64 = 0;
const MAPPED: u64 = 1;
const RELEASED: u64 = 2;
const UNMAPPING: u64 = 3;

/// A range of page numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pages {
    first: usize,
    end: usize,
}

impl Pages {
    pub(super) fn covering(address: usize, bytes: usize) -> Self {
        Self {
            first: address >> PAGE_BITS,
            end: address.saturating_add(bytes).div_ceil(1 << PAGE_BITS),
        }
    }

    /// Like [`covering`](Self::covering), but `None` unless `address` starts a page and the range fits in a
    /// slot.
    pub(super) fn exactly(address: usize, bytes: usize) -> Option<Self> {
        let pages = Self::covering(address, bytes);
        let fits = pages.first < 1 << FIRST_BITS
            && (1..1 << COUNT_BITS).contains(&(pages.end - pages.first));
        (fits && pages.address() == address).then_some(pages)
    }

    pub(super) fn address(self) -> usize {
        self.first << PAGE_BITS
    }

    pub(super) fn bytes(self) -> usize {
        (self.end - self.first) << PAGE_BITS
    }

    fn overlaps(self, other: Self) -> bool {
        self.first < other.end && other.first < self.end
    }

    fn in_state(self, state: u64) -> u64 {
        ((self.first << COUNT_BITS | (self.end - self.first)) as u64) << STATE_BITS | state
    }

    fn with_state(word: u64) -> (Self, u64) {
        let range = (word >> STATE_BITS) as usize;
        let first = range >> COUNT_BITS;
        (Self { first, end: first + range % (1 << COUNT_BITS) }, word % (1 << STATE_BITS))
    }
}

/// A range that is being unmapped, and its slot.
pub(super) type Taken = (Pages, usize);

#[repr(C, align(64))]
pub(super) struct MappingTable {
    slots: [AtomicU64; SLOTS],
    /// The total size of the mappings that are released or being unmapped.
    held_bytes: AtomicUsize,
}

fn change(slot: &AtomicU64, from: u64, to: u64) -> bool {
    slot.load(SeqCst) == from && slot.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
}

impl MappingTable {
    pub(super) const fn new() -> Self {
        Self { slots: [const { AtomicU64::new(FREE) }; _], held_bytes: AtomicUsize::new(0) }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes.load(SeqCst)
    }

    fn ways(&self, pages: Pages) -> impl Iterator<Item = &AtomicU64> {
        let hash = pages.first.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        self.slots[hash % (SLOTS / WAYS) * WAYS..][..WAYS].iter()
    }

    /// Notes a new mapping. It is remembered if it `may_be_held` and a slot is free.
    pub(super) fn note_mapped(&self, pages: Pages, may_be_held: bool) {
        // Forget any earlier mapping of this range. It was unmapped by a call that the runtime did not see.
        self.ways(pages).any(|slot| change(slot, pages.in_state(MAPPED), FREE));
        if may_be_held {
            self.ways(pages).any(|slot| change(slot, FREE, pages.in_state(MAPPED)));
        }
    }

    /// Marks `pages` as released, if they are a whole remembered mapping and holding them stays within
    /// `limit`. Returns whether it did.
    pub(super) fn release(&self, pages: Pages, limit: usize) -> bool {
        let add = |held| Some(held + pages.bytes()).filter(|&held| held <= limit);
        if self.held_bytes.fetch_update(SeqCst, SeqCst, add).is_err() {
            return false;
        }
        let is_held = self
            .ways(pages)
            .any(|slot| change(slot, pages.in_state(MAPPED), pages.in_state(RELEASED)));
        if !is_held {
            self.held_bytes.fetch_sub(pages.bytes(), SeqCst);
        }
        is_held
    }

    /// Removes every mapping that overlaps `range` from the table. It passes released ones to `unmap`, and
    /// waits for any that another thread is unmapping.
    pub(super) fn settle(&self, range: Pages, unmap: impl Fn(Pages) -> bool) {
        self.clear(|pages, _| pages.overlaps(range), unmap);
    }

    /// Like [`settle`](Self::settle), but for every held mapping, wherever it is.
    pub(super) fn settle_released(&self, unmap: impl Fn(Pages) -> bool) {
        self.clear(|_, state| state >= RELEASED, unmap);
    }

    fn clear(&self, is_wanted: impl Fn(Pages, u64) -> bool, unmap: impl Fn(Pages) -> bool) {
        for slot in &self.slots {
            while let word @ 1.. = slot.load(SeqCst)
                && let (pages, state) = Pages::with_state(word)
                && is_wanted(pages, state)
            {
                match state {
                    MAPPED => _ = change(slot, word, FREE),
                    RELEASED if change(slot, word, pages.in_state(UNMAPPING)) => {
                        // The slot is freed even if unmapping fails, since the range is about to be used.
                        unmap(pages);
                        self.free(slot, pages);
                    }
                    _ => syscall::yield_cpu(),
                }
            }
        }
    }

    /// Passes released mappings to `unmap`, with adjacent ones joined. It takes as many as fit in `room` and
    /// in `max_bytes`. Those that `unmap` fails on stay released, for the next call.
    pub(super) fn unmap_released(
        &self,
        room: &mut [Taken],
        mut max_bytes: usize,
        unmap: impl Fn(Pages) -> bool,
    ) {
        let taken = self.slots.iter().enumerate().filter_map(|(index, slot)| {
            let word = slot.load(Relaxed);
            let (pages, state) = Pages::with_state(word);
            let is_taken = state == RELEASED
                && pages.bytes() <= max_bytes
                && change(slot, word, pages.in_state(UNMAPPING));
            is_taken.then(|| {
                max_bytes -= pages.bytes();
                (pages, index)
            })
        });
        // `room` comes first in the `zip`, so that no slot is taken once `room` is full.
        let count = room.iter_mut().zip(taken).map(|(place, range)| *place = range).count();
        let batch = &mut room[..count];
        batch.sort_unstable();
        for run in batch.chunk_by(|(lower, _), (upper, _)| lower.end == upper.first) {
            let is_done = unmap(Pages { first: run[0].0.first, end: run[run.len() - 1].0.end });
            for &(pages, index) in run {
                match is_done {
                    true => self.free(&self.slots[index], pages),
                    false => self.slots[index].store(pages.in_state(RELEASED), SeqCst),
                }
            }
        }
    }

    fn free(&self, slot: &AtomicU64, pages: Pages) {
        slot.store(FREE, SeqCst);
        self.held_bytes.fetch_sub(pages.bytes(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const NO_LIMIT: usize = usize::MAX;

    fn pages(first: usize, end: usize) -> Pages {
        Pages { first, end }
    }

    fn unmapped_by(action: impl FnOnce(&dyn Fn(Pages) -> bool)) -> Vec<Pages> {
        let unmapped = RefCell::new(Vec::new());
        action(&|pages| {
            unmapped.borrow_mut().push(pages);
            true
        });
        unmapped.into_inner()
    }

    fn with_mappings(mappings: &[Pages]) -> Box<MappingTable> {
        let table = Box::new(MappingTable::new());
        mappings.iter().for_each(|&mapping| table.note_mapped(mapping, true));
        table
    }

    #[test]
    fn a_batch_joins_neighbours_and_tries_again_after_a_failure() {
        let mappings = [pages(14, 20), pages(30, 31), pages(10, 14), pages(20, 30)];
        let table = with_mappings(&mappings);
        assert!(mappings[..3].iter().all(|&mapping| table.release(mapping, NO_LIMIT)));
        table.unmap_released(&mut [Taken::default(); 9], NO_LIMIT, |_| false);
        assert_eq!(table.held_bytes(), 11 << PAGE_BITS);
        assert_eq!(
            unmapped_by(|unmap| table.unmap_released(&mut [Taken::default(); 9], NO_LIMIT, unmap)),
            [pages(10, 20), pages(30, 31)]
        );
        assert_eq!(table.held_bytes(), 0);
    }

    #[test]
    fn a_batch_takes_no_more_than_it_may() {
        let mappings = [pages(10, 11), pages(20, 21), pages(30, 31), pages(40, 50)];
        let table = with_mappings(&mappings);
        assert!(mappings.iter().all(|&mapping| table.release(mapping, NO_LIMIT)));
        for expected in [2, 1, 0] {
            let batch = unmapped_by(|unmap| {
                table.unmap_released(&mut [Taken::default(); 2], 9 << PAGE_BITS, unmap)
            });
            assert_eq!(batch.len(), expected);
        }
        assert_eq!(table.held_bytes(), 10 << PAGE_BITS);
    }

    #[test]
    fn only_an_untouched_whole_mapping_is_held_and_only_within_the_limit() {
        let (whole, cut, replaced) = (pages(10, 20), pages(20, 30), pages(30, 40));
        let table = with_mappings(&[whole, cut, replaced]);
        table.settle(pages(25, 26), |_| unreachable!());
        table.note_mapped(replaced, false);
        assert!(
            ![pages(10, 19), cut, replaced].iter().any(|&range| table.release(range, NO_LIMIT))
        );
        assert!(!table.release(whole, whole.bytes() - 1));
        assert!(table.release(whole, whole.bytes()));
        assert!(!table.release(whole, NO_LIMIT));
        assert_eq!(unmapped_by(|unmap| table.settle(pages(19, 21), unmap)), [whole]);
        assert_eq!(table.held_bytes(), 0);
    }
}
