//! Where idle cores sleep, and how they are woken.
//!
//! The standbys sleep in the reactor, so any event wakes one of them, whatever the dispatcher is doing. The other cores
//! sleep until they are called.
//!
//! A core in reserve is called when its CPU turns out to be contended, and is a standby while that lasts. A thread that wakes
//! too soon after it has run must wait for the kernel's next tick, and so must all later requests, unless they wake another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use concord_base::Nanos;
use concord_base::reactor::{Registry, Sleeper};
use concord_context::EventCount;
use concord_dispatcher::{Config, CoreId};

pub(super) struct Beds {
    registry: Arc<Registry>,
    /// Indexed by core. A standby has none.
    calls: Box<[Option<Call>]>,
    reserve: Option<CoreId>,
    /// What one core has found holds for all, since the kernel moves rivals and cores about.
    contended_until: AtomicU64,
}

/// Where a core is about to sleep.
pub(super) enum Bed<'a> {
    Reactor(Sleeper<'a>),
    UntilCalled(&'a Call),
}

#[derive(Default)]
pub(super) struct Call {
    has_come: AtomicBool,
    changed: EventCount,
}

impl Call {
    pub(super) fn wait(&self) {
        self.changed.wait_until(|| self.has_come.swap(false, Relaxed));
    }
}

impl Beds {
    pub(super) fn new(config: &Config, registry: Arc<Registry>) -> Self {
        let cores = (0..config.cores()).map(CoreId);
        let call = |core| (!config.is_standby(core) || config.is_reserve(core)).then(Call::default);
        Self {
            registry,
            calls: cores.clone().map(call).collect(),
            reserve: cores.clone().find(|&core| config.is_reserve(core)),
            contended_until: AtomicU64::new(0),
        }
    }

    /// The core must hold the baton, so that no round can call it before it has a bed.
    pub(super) fn take(&self, core: CoreId, now: Nanos) -> Bed<'_> {
        let stands_by = self.reserve == Some(core) && self.is_contended(now);
        match self.calls[core.0].as_ref().filter(|_| !stands_by) {
            Some(call) => Bed::UntilCalled(call),
            None => Bed::Reactor(self.registry.sleeper()),
        }
    }

    #[inline]
    pub(super) fn is_contended(&self, now: Nanos) -> bool {
        now.0 < self.contended_until.load(Relaxed)
    }

    pub(super) fn handle_contention(&self, until: Nanos) {
        self.contended_until.store(until.0, Relaxed);
        if let Some(reserve) = self.reserve {
            self.wake(reserve);
        }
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
