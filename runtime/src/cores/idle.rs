//! What a core does between two looks for work.

use concord_base::Nanos;
use concord_context::EventCount;
use concord_dispatcher::CoreId;

/// Nobody wakes a napping dispatcher for new requests, parked ones that may go on, or the end of a quantum.
const DISPATCHER_NAP: Nanos = Nanos::from_micros(20);
/// Nobody wakes a napping worker for pages to unmap, or for the server's end.
const WORKER_NAP: Nanos = Nanos::from_millis(1);

/// An idle core spins, unless the group's threads share CPUs. Then it naps until another core sends it something. It
/// never yields, since a busy process that is yielded to keeps the CPU for milliseconds.
pub(super) struct Idling {
    /// What each core naps on. There are none unless threads share CPUs.
    messages: Box<[EventCount]>,
}

impl Idling {
    pub(super) fn new(cores: usize, share_cpus: bool) -> Self {
        Self {
            messages: (0..cores).filter(|_| share_cpus).map(|_| EventCount::default()).collect(),
        }
    }

    #[inline]
    pub(super) fn naps(&self) -> bool {
        !self.messages.is_empty()
    }

    /// One turn of the core's idle loop. `has_message` says whether another core has sent it something. Returns whether
    /// it may have napped.
    #[inline]
    pub(super) fn relax(&self, core: CoreId, has_message: impl FnOnce() -> bool) -> bool {
        if let Some(messages) = self.messages.get(core.0) {
            std::hint::cold_path();
            let nap = if core == CoreId::DISPATCHER { DISPATCHER_NAP } else { WORKER_NAP };
            messages.wait(|| if has_message() { Nanos::ZERO } else { nap });
        } else {
            std::hint::spin_loop();
        }
        self.naps()
    }

    /// Call after sending that core a message.
    #[inline]
    pub(super) fn wake(&self, core: CoreId) {
        if let Some(messages) = self.messages.get(core.0) {
            std::hint::cold_path();
            messages.notify_one();
        }
    }
}
