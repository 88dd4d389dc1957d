//! Carries closures through the runtime. A request is the address of one.

use std::cell::Cell;
use std::sync::Arc;

use async_lock::{Semaphore, SemaphoreGuardArc};
use concord_base::Nanos;
use concord_net::{Incoming, Reply, ServerFacts, Token, Transport};

use super::inbox::Inbox;
use crate::bell::DOORBELL;
use crate::{Handler, Response};

/// Says whether it succeeded.
pub(super) type Work = Box<dyn FnOnce() -> bool + Send>;

thread_local! {
    /// In a context of an embedded runtime, the address of that runtime's queue.
    static OWNER: Cell<usize> = const { Cell::new(0) };
}

struct Parcel(Work, SemaphoreGuardArc);

pub(super) struct Queue {
    inbox: Inbox,
    /// One permit for each slot of the inbox.
    pub(super) places: Arc<Semaphore>,
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { inbox: Inbox::new(capacity), places: Arc::new(Semaphore::new(capacity)) }
    }

    /// Drops `work` if the queue is closed.
    pub(super) fn submit(&self, work: Work, place: SemaphoreGuardArc) {
        let parcel = Box::into_raw(Box::new(Parcel(work, place)));
        let guard = crate::no_preempt();
        let is_accepted = self.inbox.push(parcel.expose_provenance() as u64);
        DOORBELL.ring(u32::MAX);
        drop(guard);
        if !is_accepted {
            // SAFETY: nothing else has seen the pointer.
            drop(unsafe { Box::from_raw(parcel) });
        }
    }

    /// Whether the caller is one of this queue's own jobs.
    pub(super) fn is_running_caller(&self) -> bool {
        OWNER.get() == std::ptr::from_ref(self).addr()
    }

    pub(super) fn close(&self) {
        self.inbox.close();
        DOORBELL.ring(u32::MAX);
    }
}

/// The dispatcher's end of a queue.
pub(super) struct Receiver {
    queue: Arc<Queue>,
    taken: u64,
}

impl Receiver {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        Self { queue, taken: 0 }
    }
}

impl Transport for Receiver {
    fn open(&mut self, _: &ServerFacts) {}

    fn receive(&mut self, now: Nanos, room: &mut [u8]) -> Option<Incoming> {
        let address = self.queue.inbox.take(self.taken)?.to_ne_bytes();
        self.taken += 1;
        Some(Incoming::copy(Token::default(), &address, room, now))
    }

    /// The work has delivered its own result, as that may allocate and wake an executor.
    fn reply(&mut self, _: Token, _: &Reply<'_>, _: Nanos) {}

    fn drain(&mut self, _: Nanos) {
        self.queue.inbox.close();
    }

    fn is_exhausted(&self) -> bool {
        self.queue.inbox.is_drained(self.taken)
    }
}

/// The handler for a [`Receiver`]'s requests, and for no others.
pub(super) struct Runner(pub(super) Arc<Queue>);

impl Handler for Runner {
    type Local = ();

    fn setup_worker(&self) {
        OWNER.set(Arc::as_ptr(&self.0).addr());
    }

    fn handle(&self, _: &mut (), request: &[u8], _: &mut Response<'_>) {
        let address = usize::from_ne_bytes(request.try_into().expect("a request is an address"));
        // SAFETY: `submit` made this box, and each request is handled once.
        let Parcel(work, place) =
            *unsafe { Box::from_raw(std::ptr::with_exposed_provenance_mut(address)) };
        // This takes a lock that an executor's own threads would otherwise have to wait for.
        let guard = crate::no_preempt();
        drop((place, guard));
        if !work() {
            // Counts it like any handler's panic, without printing a second message.
            std::panic::resume_unwind(Box::new(()));
        }
    }
}
