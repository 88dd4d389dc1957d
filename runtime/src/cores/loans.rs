//! How a group whose cores are all busy has a new request served by a group with an idle one.
//!
//! The request stays in the lender's buffers, and the lender replies. Only its body travels, and its answer comes back.
//!
//! | A task's `Loan` belongs to | From |
//! |---|---|
//! | The lender | The start, and from when it has taken the borrower's announcement of the return |
//! | The borrower | When it has found the loan's number in one of its slots, which the lender put there last of all |

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, UnsafeCell};

const EMPTY: u32 = u32::MAX;
/// The group is stopping.
const CLOSED: u32 = u32::MAX - 1;
/// The most loans that wait for one group. With its count of spare cores, they fill a cache line.
const SLOTS: usize = 15;

/// One group's part in the loans of a server. `L` is what a loan consists of.
pub(crate) struct Loans<L> {
    groups: Arc<[Member<L>]>,
    own: usize,
    /// The group that was last lent to.
    borrower: usize,
}

struct Member<L> {
    inbox: CachePadded<Inbox>,
    /// Indexed by task.
    loans: Box<[UnsafeCell<Option<L>>]>,
}

struct Inbox {
    /// How many of the slots may be filled. It is only a hint.
    spare_cores: AtomicU32,
    slots: [AtomicU32; SLOTS],
}

// SAFETY: a loan has one owner at a time, as the table above says.
unsafe impl<L: Send> Sync for Member<L> {}

/// A loan that has been taken, and not yet given back.
#[derive(Debug)]
pub(crate) struct Borrowed {
    lender: u16,
    task: u16,
}

impl<L> Loans<L> {
    /// One for each of that many groups, which each have that many tasks.
    pub(crate) fn for_groups(count: usize, tasks: usize) -> impl Iterator<Item = Self> {
        let group = |_| Member {
            inbox: Inbox {
                spare_cores: AtomicU32::new(0),
                slots: [(); _].map(|()| AtomicU32::new(EMPTY)),
            }
            .into(),
            loans: (0..tasks).map(|_| UnsafeCell::new(None)).collect(),
        };
        let groups: Arc<[_]> = (0..count).map(group).collect();
        (0..count).map(move |own| Self { groups: groups.clone(), own, borrower: own })
    }

    #[inline]
    pub(crate) fn show_spare_cores(&self, count: usize) {
        let (shown, count) = (&self.groups[self.own].inbox.spare_cores, count.min(SLOTS) as u32);
        if shown.load(Relaxed) != count {
            shown.store(count, Relaxed);
        }
    }

    /// Says whether some group has taken it. That group must then be notified.
    ///
    /// # Safety
    /// The task must not be on loan already.
    pub(crate) unsafe fn lend(&mut self, task: usize, loan: L) -> bool {
        // SAFETY: passed on to the caller.
        self.groups[self.own].loans[task].with_mut(|place| unsafe { *place = Some(loan) });
        let number = (self.own << u16::BITS | task) as u32;
        let takes_it = |&group: &usize| {
            let Inbox { spare_cores, slots } = &*self.groups[group].inbox;
            let fill =
                |slot: &AtomicU32| slot.compare_exchange(EMPTY, number, Release, Relaxed).is_ok();
            slots[..spare_cores.load(Relaxed) as usize].iter().any(fill)
        };
        let in_turn =
            (1..=self.groups.len()).map(|step| (self.borrower + step) % self.groups.len());
        let borrower = in_turn.filter(|&group| group != self.own).find(takes_it);
        borrower.map(|group| self.borrower = group).is_some()
    }

    /// Whether [`borrow`](Self::borrow) would find a loan.
    pub(crate) fn has_offer(&self) -> bool {
        self.groups[self.own].inbox.slots.iter().any(|slot| slot.load(Relaxed) < CLOSED)
    }

    #[inline]
    pub(crate) fn borrow(&mut self) -> Option<Borrowed> {
        self.groups[self.own].inbox.slots.iter().find_map(|slot| {
            let number = Some(slot.load(Acquire)).filter(|&number| number < CLOSED)?;
            slot.store(EMPTY, Relaxed);
            Some(Borrowed { lender: (number >> u16::BITS) as u16, task: number as u16 })
        })
    }

    /// Lets the borrower read or change the loan.
    ///
    /// # Safety
    /// Its return must not have been announced.
    pub(crate) unsafe fn with_borrowed<R>(
        &self,
        borrowed: &Borrowed,
        access: impl FnOnce(&mut L) -> R,
    ) -> R {
        let place = &self.groups[usize::from(borrowed.lender)].loans[usize::from(borrowed.task)];
        // SAFETY: passed on to the caller.
        place.with_mut(|loan| access(unsafe { (*loan).as_mut() }.expect("it has been lent")))
    }

    /// # Safety
    /// The task's return must have been announced, and the lender must have taken that announcement.
    pub(crate) unsafe fn take_back(&mut self, task: usize) -> L {
        // SAFETY: passed on to the caller.
        self.groups[self.own].loans[task]
            .with_mut(|loan| unsafe { (*loan).take() }.expect("it has been lent"))
    }

    /// Takes no more loans. Says whether none is waiting either, without which it must be called again.
    pub(crate) fn close(&self) -> bool {
        let close = |slot: &&AtomicU32| {
            slot.compare_exchange(EMPTY, CLOSED, Relaxed, Relaxed).is_err_and(|was| was != CLOSED)
        };
        self.groups[self.own].inbox.slots.iter().filter(close).count() == 0
    }
}
