//! The requests that have yet to be answered, by id.

use concord_base::Nanos;

use crate::check::KeySnapshot;
use crate::workload::Operation;

#[derive(Clone, Copy, Debug)]
pub(super) struct Pending {
    pub(super) id: u64,
    /// `None` for a preload request.
    pub(super) class: Option<u8>,
    pub(super) operation: Operation,
    pub(super) snapshot: KeySnapshot,
    /// `None` outside a timed run.
    pub(super) arrival: Option<Nanos>,
}

/// An id is a request's number, from 1, and then this many bits for its slot.
const SLOT_BITS: u32 = 20;

impl Pending {
    pub(super) fn number(&self) -> u64 {
        self.id >> SLOT_BITS
    }
}

/// A table of unanswered requests. All of its memory is allocated at the start.
pub(super) struct InFlight {
    slots: Box<[Option<Pending>]>,
    /// A stack, so that the slots in use stay in the processor's cache.
    free: Vec<u32>,
    issued: u64,
    /// Whether an old request is given up when there is no room.
    expires: bool,
    /// The slot at which the next search for an old request starts.
    hand: usize,
}

impl InFlight {
    pub(super) fn new(capacity: usize, expires: bool) -> Self {
        assert!(capacity <= 1 << SLOT_BITS);
        let (slots, free) = (vec![None; capacity].into(), (0..capacity as u32).rev().collect());
        Self { slots, free, issued: 0, expires, hand: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.expires || !self.free.is_empty()
    }

    /// Returns the new request's id, and the request that expired to make room for it, if any.
    #[inline]
    pub(super) fn insert(
        &mut self,
        pending: impl FnOnce(u64) -> Pending,
    ) -> (u64, Option<Pending>) {
        let slot = self.free.pop().map_or_else(|| self.old_slot(), |slot| slot as usize);
        self.issued += 1;
        let id = self.issued << SLOT_BITS | slot as u64;
        (id, self.slots[slot].replace(pending(id)))
    }

    /// Finds a request that is not among the latest `capacity / 2`. This is called only when all
    /// slots are taken, so at least half of them hold one.
    #[cold]
    fn old_slot(&mut self) -> usize {
        let newest = self.issued - self.slots.len() as u64 / 2;
        while self.slots[self.hand].is_some_and(|pending| pending.number() > newest) {
            self.hand = (self.hand + 1) % self.slots.len();
        }
        self.hand
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<Pending> {
        let slot = id as u32 % (1 << SLOT_BITS);
        let pending = self.slots.get_mut(slot as usize)?.take_if(|pending| pending.id == id)?;
        self.free.push(slot);
        Some(pending)
    }

    pub(super) fn has_issued(&self, id: u64) -> bool {
        (1..=self.issued).contains(&(id >> SLOT_BITS))
    }

    /// Removes every request, and passes it to `visit`.
    pub(super) fn drain(&mut self, mut visit: impl FnMut(Pending)) {
        for (slot, pending) in (0..).zip(&mut self.slots) {
            if let Some(pending) = pending.take() {
                self.free.push(slot);
                visit(pending);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(id: u64) -> Pending {
        Pending {
            id,
            class: None,
            operation: Operation::ScanAll,
            snapshot: KeySnapshot::default(),
            arrival: None,
        }
    }

    #[test]
    fn a_slow_request_outlives_any_number_of_quick_ones() {
        let mut in_flight = InFlight::new(2, false);
        let (slow, _) = in_flight.insert(pending);
        for _ in 0..100 {
            let (id, _) = in_flight.insert(pending);
            assert!(
                !in_flight.has_room()
                    && in_flight.remove(id).is_some()
                    && in_flight.remove(id).is_none()
            );
        }
        assert!(in_flight.remove(slow).is_some() && in_flight.len() == 0);
    }

    #[test]
    fn only_old_requests_expire_and_their_replies_find_nothing() {
        let mut in_flight = InFlight::new(8, true);
        for number in 1..=100 {
            let (_, expired) = in_flight.insert(pending);
            assert_eq!(expired.is_some(), number > 8);
            assert!(
                expired.is_none_or(
                    |old| old.number() + 4 < number && in_flight.remove(old.id).is_none()
                )
            );
        }
        assert_eq!(in_flight.len(), 8);
    }
}
