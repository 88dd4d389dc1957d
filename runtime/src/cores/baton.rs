//! Who dispatches.
//!
//! A group's state is behind a lock that is held only for a round, and that only a core without a task waits for. One core
//! also has the *role* of dispatcher: it looks for news without the lock, and shows each time that it is alive. So a stall of
//! that core nearly always leaves the lock free, and another core can take the role.
//!
//! | Field | Written by | Read by |
//! |---|---|---|
//! | `is_held` | Anyone sets it, by compare-and-swap, which makes a [`Held`]. Only that clears it | Anyone |
//! | `state` | The `Held` | The `Held` |
//! | `dispatcher` | The `Held` | Anyone. Without the lock it is a hint |
//! | `alive_at` | Whoever believes that it has the role | Anyone. A stale write can only cause a needless takeover |

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use concord_base::Nanos;
use concord_dispatcher::CoreId;
use crossbeam_utils::CachePadded;

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, UnsafeCell};

const NOBODY: u32 = u32::MAX;

pub(crate) struct Baton<T> {
    /// Every core reads this after every turn, so it is apart from what the dispatcher keeps writing.
    dispatcher: CachePadded<AtomicU32>,
    busy: CachePadded<Busy>,
    state: UnsafeCell<T>,
    takeover_after: Nanos,
}

struct Busy {
    is_held: AtomicBool,
    alive_at: AtomicU64,
}

// SAFETY: this is a mutex around the state.
unsafe impl<T: Send> Sync for Baton<T> {}

/// What came of [`Held::take_role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Succession {
    /// The caller had the role already.
    Kept,
    /// Another core has it, and is alive.
    Refused,
    /// It was vacant, or the caller has insisted.
    Taken,
    TakenFromStalled(CoreId),
}

impl<T> Baton<T> {
    /// The role is vacant at first. A dispatcher loses it by being silent for `takeover_after`.
    pub(crate) fn new(state: T, takeover_after: Nanos) -> Self {
        let busy = Busy { is_held: AtomicBool::new(false), alive_at: AtomicU64::new(0) };
        Self {
            dispatcher: AtomicU32::new(NOBODY).into(),
            busy: busy.into(),
            state: UnsafeCell::new(state),
            takeover_after,
        }
    }

    /// `None` while the role is vacant, because its last holder sleeps.
    #[inline]
    pub(crate) fn dispatcher(&self) -> Option<CoreId> {
        let core = self.dispatcher.load(Relaxed);
        (core != NOBODY).then_some(CoreId(core as usize))
    }

    #[inline]
    pub(crate) fn show_alive(&self, now: Nanos) {
        // The caller may have been stalled since it read the clock.
        if now > self.alive_at() {
            self.busy.alive_at.store(now.0, Relaxed);
        }
    }

    /// When the dispatcher last showed that it was alive.
    #[inline]
    pub(crate) fn alive_at(&self) -> Nanos {
        Nanos(self.busy.alive_at.load(Relaxed))
    }

    /// When the dispatcher will count as stalled, unless it shows itself before.
    #[inline]
    pub(crate) fn overdue_at(&self) -> Nanos {
        self.alive_at() + self.takeover_after
    }

    /// `None` if another core is in a round.
    #[inline]
    pub(crate) fn try_hold(&self) -> Option<Held<'_, T>> {
        let is_held = &self.busy.is_held;
        // Reading first leaves the cache line with the holder.
        let is_won = !is_held.load(Relaxed)
            && is_held.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        is_won.then(|| Held { baton: self, exclusive: PhantomData })
    }
}

/// The ownership of a group's state.
pub(crate) struct Held<'a, T> {
    baton: &'a Baton<T>,
    exclusive: PhantomData<&'a mut T>,
}

impl<T> Held<'_, T> {
    /// Gives `core` the role if that is vacant, if its holder is overdue, or if the core `insists`.
    #[inline]
    pub(crate) fn take_role(&mut self, core: CoreId, now: Nanos, insists: bool) -> Succession {
        let succession = match self.baton.dispatcher() {
            Some(dispatcher) if dispatcher == core => return Succession::Kept,
            Some(dispatcher) if now >= self.baton.overdue_at() => {
                Succession::TakenFromStalled(dispatcher)
            }
            Some(_) if !insists => return Succession::Refused,
            _ => Succession::Taken,
        };
        self.baton.dispatcher.store(core.0 as u32, Relaxed);
        self.baton.show_alive(now);
        succession
    }

    /// Leaves the role vacant.
    pub(crate) fn resign(&mut self) {
        self.baton.dispatcher.store(NOBODY, Relaxed);
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.baton.busy.is_held.store(false, Release);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only `Held`, and the reference cannot outlive it.
        self.baton.state.with(|state| unsafe { &*state })
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only `Held`, and the reference borrows it exclusively.
        self.baton.state.with_mut(|state| unsafe { &mut *state })
    }
}
