//! Where idle cores sleep, and how they are woken.
//!
//! The standbys sleep in the reactor, so any event wakes one of them, whatever the dispatcher is doing. The other cores
//! sleep until they are called.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concord_base::reactor::{Events, Registry};
use concord_context::EventCount;
use concord_dispatcher::{Config, CoreId};

pub(super) struct Sleepers {
    registry: Arc<Registry>,
    /// Indexed by core. A standby has none.
    calls: Box<[Option<Call>]>,
}

#[derive(Default)]
struct Call {
    has_come: AtomicBool,
    changed: EventCount,
}

impl Sleepers {
    pub(super) fn new(config: &Config, registry: Arc<Registry>) -> Self {
        let call = |core| (!config.is_standby(CoreId(core))).then(Call::default);
        Self { registry, calls: (0..=config.workers).map(call).collect() }
    }

    /// Says whether it has slept in the reactor, and so has `events` to pass on.
    pub(super) fn sleep(&self, core: CoreId, events: &mut Events) -> bool {
        match &self.calls[core.0] {
            Some(call) => call.changed.wait_until(|| call.has_come.swap(false, Relaxed)),
            None => self.registry.sleep(events),
        }
        self.calls[core.0].is_none()
    }

    /// Ends the core's present sleep, or else its next. For a standby, it may be the other's.
    pub(super) fn wake(&self, core: CoreId) {
        let Some(call) = &self.calls[core.0] else { return self.registry.call_sleeper() };
        call.has_come.store(true, Relaxed);
        call.changed.notify_one();
    }

    /// Only one of the standbys is sure to wake.
    pub(super) fn wake_all(&self) {
        (0..self.calls.len()).for_each(|core| self.wake(CoreId(core)));
    }
}
