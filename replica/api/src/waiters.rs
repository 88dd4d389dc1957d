//! The requests that wait for the sidecar.
//!
//! Under load, most of a request's cost would be in waking: it wakes the sidecar, and the applier wakes it. So both happen once
//! for a batch. While a write is with the sidecar, later ones are held back until the applier next runs, and likewise reads.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::error::Error;
use crate::link::{self, Ticket, ToSidecar};
use crate::lock;

pub(crate) type Outcome = Result<Vec<u8>, Error>;

/// No more bytes than this are held back.
const MAX_HELD: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Read,
    Write,
}

pub(crate) struct Waiters {
    last_ticket: Ticket,
    by_ticket: HashMap<Ticket, (Kind, Arc<Slot>)>,
    /// How many there are of each kind.
    counts: [usize; 2],
    held: Vec<u8>,
}

impl Waiters {
    pub(crate) fn new(last_ticket: Ticket) -> Self {
        Self { last_ticket, by_ticket: HashMap::new(), counts: [0; 2], held: Vec::new() }
    }

    /// Adds a read, or a write of `request`. Also returns the messages that are to be sent now.
    pub(crate) fn add(&mut self, request: Option<&[u8]>, slot: Arc<Slot>) -> (Ticket, Vec<u8>) {
        let ticket = self.last_ticket.wrapping_add(1);
        self.last_ticket = ticket;
        let (kind, message) = match request {
            None => (Kind::Read, ToSidecar::Read(ticket)),
            Some(request) => (Kind::Write, ToSidecar::Write(ticket, request)),
        };
        link::encode(&message, &mut self.held);
        self.by_ticket.insert(ticket, (kind, slot));
        self.counts[kind as usize] += 1;
        let is_due = self.counts[kind as usize] == 1 || self.held.len() > MAX_HELD;
        (ticket, if is_due { self.take_held() } else { Vec::new() })
    }

    pub(crate) fn take_held(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    /// `None` for another node's ticket, and for a request that has given up.
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Arc<Slot>> {
        let (kind, slot) = self.by_ticket.remove(&ticket)?;
        self.counts[kind as usize] -= 1;
        Some(slot)
    }
}

/// Where one request waits.
#[derive(Default)]
pub(crate) struct Slot {
    delivery: Mutex<Option<(Outcome, Deliveries)>>,
    is_filled: Condvar,
}

impl Slot {
    pub(crate) fn wait(&self, limit: Duration) -> Option<Outcome> {
        let waited =
            self.is_filled.wait_timeout_while(lock(&self.delivery), limit, |it| it.is_none());
        let delivery = waited.unwrap_or_else(PoisonError::into_inner).0.take();
        delivery.map(|(outcome, _others)| outcome)
    }

    fn fill(&self, outcome: Outcome, others: Deliveries) {
        *lock(&self.delivery) = Some((outcome, others));
        self.is_filled.notify_one();
    }
}

/// Outcomes that are delivered when this is dropped. So they are not lost with a request that has just given up.
#[derive(Default)]
pub(crate) struct Deliveries(pub(crate) Vec<(Arc<Slot>, Outcome)>);

impl Deliveries {
    /// Wakes one request, which wakes the others. If the applier woke each, a core that shares its CPU would preempt it each time.
    pub(crate) fn delegate(mut self) {
        if let Some((slot, outcome)) = self.0.pop() {
            slot.fill(outcome, self);
        }
    }
}

impl Drop for Deliveries {
    fn drop(&mut self) {
        for (slot, outcome) in self.0.drain(..) {
            slot.fill(outcome, Self::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_held_back_only_behind_one_of_its_own_kind() {
        let mut waiters = Waiters::new(Ticket::MAX);
        let mut is_sent = |request| !waiters.add(request, Arc::default()).1.is_empty();
        assert_eq!(
            [Some(&b"a"[..]), Some(b"b"), None, None].map(&mut is_sent),
            [true, false, true, false]
        );
        assert!(is_sent(Some(&[0; MAX_HELD])));
    }

    #[test]
    fn a_batch_is_delivered_even_if_its_delegate_has_given_up() {
        let (waiting, gone) = (Arc::<Slot>::default(), Arc::default());
        Deliveries(vec![(waiting.clone(), Ok(vec![1])), (gone, Ok(vec![2]))]).delegate();
        assert_eq!(waiting.wait(Duration::ZERO), Some(Ok(vec![1])));
    }
}
