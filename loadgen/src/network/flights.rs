//! The requests that have yet to be answered, by id.

use concord_dispatcher::Nanos;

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

/// A ring, in which an id's low bits are its place. It has all of its memory from the start.
pub(super) struct Flights {
    slots: Box<[Option<Flight>]>,
    /// Zero is for refusals that are not of any request.
    last_id: u64,
    len: usize,
    /// Whether a request is given up when the ring comes round to it. If not, its id's place is skipped.
    expires: bool,
}

impl Flights {
    /// `capacity` is a power of two.
    pub(super) fn new(capacity: usize, expires: bool) -> Self {
        Self { slots: vec![None; capacity].into(), last_id: 0, len: 0, expires }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Half of the places stay free, so that few are skipped.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.expires || self.len < self.slots.len() / 2
    }

    /// Returns the new flight's id, and the flight that expired to make room for it, if any.
    #[inline]
    pub(super) fn insert(&mut self, flight: impl FnOnce(u64) -> Flight) -> (u64, Option<Flight>) {
        self.last_id += 1;
        while !self.expires && self.slot(self.last_id).is_some() {
            self.last_id += 1;
        }
        let id = self.last_id;
        let expired = self.slot(id).replace(flight(id));
        self.len += usize::from(expired.is_none());
        (id, expired)
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<Flight> {
        let flight = self.slot(id).take_if(|flight| flight.id == id)?;
        self.len -= 1;
        Some(flight)
    }

    pub(super) fn has_issued(&self, id: u64) -> bool {
        (1..=self.last_id).contains(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.slots.iter().flatten()
    }

    #[inline]
    fn slot(&mut self, id: u64) -> &mut Option<Flight> {
        &mut self.slots[id as usize & (self.slots.len() - 1)]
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
    fn a_slow_request_outlives_the_ring_unless_requests_expire() {
        for expires in [false, true] {
            let (mut flights, mut expired) = (Flights::new(8, expires), Vec::new());
            let (slow, _) = flights.insert(flight);
            for _ in 0..100 {
                let (id, old) = flights.insert(flight);
                expired.extend(old.map(|old| old.id));
                assert!(
                    flights.has_room()
                        && flights.remove(id).is_some()
                        && flights.remove(id).is_none()
                );
            }
            assert_eq!(expired, Vec::from_iter(expires.then_some(slow)));
            assert_eq!(flights.remove(slow).is_none(), expires);
            assert_eq!(flights.len(), 0);
        }
    }
}
