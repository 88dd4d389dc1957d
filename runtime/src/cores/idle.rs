//! What a thread does between two looks for work.

use concord_base::Nanos;
use concord_dispatcher::CoreId;

use crate::bell::Bell;

/// Nobody wakes the dispatcher for new requests, parked ones that may go on, or the end of a quantum.
const DISPATCHER_NAP: Nanos = Nanos::from_micros(20);
/// Nor a worker for pages to unmap, or for the server's end.
const WORKER_NAP: Nanos = Nanos::from_millis(1);

/// Spins, unless threads share CPUs. Then it naps until another core sends it something. It never yields: a
/// busy process that is yielded to keeps the CPU for milliseconds.
pub(super) struct Idler<'a> {
    /// What each core naps on. There are none unless threads share CPUs.
    bells: &'a [Bell],
    core: CoreId,
    nap: Nanos,
}

impl<'a> Idler<'a> {
    pub(super) fn new(bells: &'a [Bell], core: CoreId) -> Self {
        let nap = if core == CoreId::DISPATCHER { DISPATCHER_NAP } else { WORKER_NAP };
        Self { bells, core, nap }
    }

    #[inline]
    pub(super) fn uses_kernel(&self) -> bool {
        !self.bells.is_empty()
    }

    /// One turn of an idle loop. `has_message` says whether another core has sent this one something.
    #[inline]
    pub(super) fn relax(&self, has_message: impl FnOnce() -> bool) {
        if let Some(bell) = self.bells.get(self.core.0) {
            std::hint::cold_path();
            bell.sleep(|| if has_message() { Nanos::ZERO } else { self.nap });
        } else {
            std::hint::spin_loop();
        }
    }

    /// Call after sending that core a message.
    #[inline]
    pub(super) fn wake(&self, core: CoreId) {
        if let Some(bell) = self.bells.get(core.0) {
            std::hint::cold_path();
            bell.ring(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    const WORKER: CoreId = CoreId(1);

    fn ends_an_endless_nap(has_message: fn(&Idler) -> bool) -> bool {
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || {
            let bells = [Bell::new(), Bell::new()];
            let dispatcher = Idler::new(&bells, CoreId::DISPATCHER);
            Idler { nap: Nanos::MAX, ..Idler::new(&bells, WORKER) }
                .relax(|| has_message(&dispatcher));
            sender.send(())
        });
        ended.recv_timeout(Duration::from_secs(60)).is_ok()
    }

    #[test]
    fn does_not_nap_while_a_message_waits() {
        assert!(ends_an_endless_nap(|_| true));
    }

    #[test]
    fn wakes_for_a_message_sent_after_its_last_look() {
        assert!(ends_an_endless_nap(|dispatcher| {
            dispatcher.wake(WORKER);
            false
        }));
    }
}
