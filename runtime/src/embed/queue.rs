//! Carries closures from any thread to the dispatcher.

use std::sync::Arc;

use async_lock::{Semaphore, SemaphoreGuardArc};
use concord_base::Nanos;
use concord_context::no_preempt;
use concord_context::waker::wake_dispatchers;
use concord_dispatcher::{Arrival, TaskId};

use super::inbox::Inbox;
use crate::body::{Body, Closure};
use crate::cores::Intake;

pub(super) struct Queue {
    inbox: Inbox<Closure>,
    /// One permit for each slot of the inbox.
    pub(super) permits: Arc<Semaphore>,
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { inbox: Inbox::new(capacity), permits: Arc::new(Semaphore::new(capacity)) }
    }

    /// `work` returns whether it succeeded. It is dropped if the queue is closed.
    pub(super) fn submit(
        &self,
        work: impl FnOnce() -> bool + Send + 'static,
        permit: SemaphoreGuardArc,
    ) {
        let closure = Box::new(Closure(Box::new(move || {
            // Returning the permit takes a lock, which an executor's own threads should not have to wait for.
            let guard = no_preempt();
            drop(permit);
            drop(guard);
            work()
        })));
        // Later closures wait behind a slot that is reserved and not yet filled.
        let guard = no_preempt();
        let refused = self.inbox.push(closure);
        wake_dispatchers();
        drop(guard);
        drop(refused);
    }

    pub(super) fn close(&self) {
        self.inbox.close();
        wake_dispatchers();
    }
}

/// The dispatcher's end of a queue. A closure delivers its own result, since that may allocate and wake an executor.
pub(super) struct Closures {
    queue: Arc<Queue>,
    taken: u64,
}

impl Closures {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        Self { queue, taken: 0 }
    }
}

impl Intake for Closures {
    unsafe fn receive(&mut self, _: TaskId, _: Nanos, body: &mut Option<Body>) -> Arrival {
        // SAFETY: this is the queue's only reader, and it counts what it takes.
        let Some(closure) = (unsafe { self.queue.inbox.take(self.taken) }) else {
            return Arrival::Nothing;
        };
        self.taken += 1;
        *body = Some(Body::closure(closure));
        Arrival::Admitted
    }

    fn longest_sleep(&mut self, _: Nanos, has_room: bool) -> Nanos {
        if has_room && self.queue.inbox.has_item(self.taken) { Nanos::ZERO } else { Nanos::MAX }
    }

    fn is_exhausted(&self) -> bool {
        self.queue.inbox.is_drained(self.taken)
    }
}
