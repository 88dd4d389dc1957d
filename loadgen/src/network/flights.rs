//! The requests that have yet to be answered, by id.

use concord_base::Nanos;

use crate::check::Ticket;
use crate::workload::Operation;

#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) id: u64,
    /// `None` for a preload request.
    pub(super) class: Option<u8>,
    pub(super) operation: Operation,
    pub(super) ticket: Ticket,
    /// `None` outside a timed run.
    pub(super) arrival: Option<Nanos>,
}

/// An id is a request's number, from 1, and then this many bits for its slot.
const SLOT_BITS: u32 = 20;

impl Flight {
    pub(super) fn number(&self) -> u64 {
        self.id >> SLOT_BITS
    }
}

/// It has all of its memory from the start.
pub(super) struct Flights {
    slots: Box<[Option<Flight>]>,
    /// A stack, so that the slots in use stay in the processor's cache.
    free: Vec<u32>,
    issued: u64,
    /// Whether an old request is given up when there is no room, and where to look for the next.
    expires: bool,
    hand: usize,
}

impl Flights {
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

    /// Returns the new flight's id, and the flight that expired to make room for it, if any.
    #[inline]
    pub(super) fn insert(&mut self, flight: impl FnOnce(u64) -> Flight) -> (u64, Option<Flight>) {
        let slot = self.free.pop().map_or_else(|| self.old_slot(), |slot| slot as usize);
        self.issued += 1;
        let id = self.issued << SLOT_BITS | slot as u64;
        (id, self.slots[slot].replace(flight(id)))
    }

    /// Only when all slots are taken, and so at least half are by requests this old.
    #[cold]
    fn old_slot(&mut self) -> usize {
        let newest = self.issued - self.slots.len() as u64 / 2;
        while self.slots[self.hand].is_some_and(|flight| flight.number() > newest) {
            self.hand = (self.hand + 1) % self.slots.len();
        }
        self.hand
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<Flight> {
        let slot = id as u32 % (1 << SLOT_BITS);
        let flight = self.slots.get_mut(slot as usize)?.take_if(|flight| flight.id == id)?;
        self.free.push(slot);
        Some(flight)
    }

    pub(super) fn has_issued(&self, id: u64) -> bool {
        (1..=self.issued).contains(&(id >> SLOT_BITS))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.slots.iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flight(id: u64) -> Flight {
        Flight {
            id,
            class: None,
            operation: Operation::ScanAll,
            ticket: Ticket::default(),
            arrival: None,
        }
    }

    #[test]
    fn a_slow_request_outlives_any_number_of_quick_ones() {
        let mut flights = Flights::new(2, false);
        let (slow, _) = flights.insert(flight);
        for _ in 0..100 {
            let (id, _) = flights.insert(flight);
            assert!(
                !flights.has_room() && flights.remove(id).is_some() && flights.remove(id).is_none()
            );
        }
        assert!(flights.remove(slow).is_some() && flights.len() == 0);
    }

    #[test]
    fn only_old_requests_expire_and_their_replies_find_nothing() {
        let mut flights = Flights::new(8, true);
        for number in 1..=100 {
            let (_, expired) = flights.insert(flight);
            assert_eq!(expired.is_some(), number > 8);
            assert!(expired.is_none_or(|old| old.number() + 4 < number && flights.remove(old.id).is_none()));
        }
        assert_eq!(flights.len(), 8);
    }
}
