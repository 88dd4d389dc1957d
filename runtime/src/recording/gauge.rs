//! Measures one request, for as long as it has its core.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;

use concord_abi::no_probes_section;
use concord_base::Nanos;
use concord_context::{Current, Observer};
use concord_net::recording::{Mode, Stretch};

use super::callgrind::ClientRequest;
use super::counters::SiteCounters;
use crate::clock::Clock;

const KEPT_STRETCHES: usize = 16;

pub(super) struct Gauge {
    mode: Mode,
    counters: Option<SiteCounters>,
    clock: Clock,
    /// When the present stretch began, unless the request is off its core.
    began: Cell<Option<Nanos>>,
    present: Cell<Stretch>,
    /// The longest stretches, longest first. Several are kept because some will only be stalls of the
    /// machine.
    pub(super) longest: RefCell<[Stretch; KEPT_STRETCHES]>,
    pub(super) time: Cell<Nanos>,
}

impl Gauge {
    pub(super) fn new(mode: Mode, counters: Option<SiteCounters>, clock: Clock) -> Self {
        let (began, present, longest, time) = Default::default();
        Self { mode, counters, clock, began, present, longest, time }
    }

    #[inline(always)]
    fn end_stretch(&self, began: Nanos, probe: u64) {
        let mut stretch = Stretch { time: self.clock.now().since(began), ..self.present.get() };
        if probe != 0 {
            stretch.probe = probe;
        }
        self.time.set(self.time.get() + stretch.time);
        let longest = &mut *self.longest.borrow_mut();
        if self.mode == Mode::Stretch && stretch.time > longest[KEPT_STRETCHES - 1].time {
            longest[KEPT_STRETCHES - 1] = stretch;
            longest.sort_unstable_by_key(|stretch| Reverse(stretch.time));
        }
        self.present.set(Stretch { number: stretch.number + 1, was_held: false, ..stretch });
    }
}

impl Observer for Gauge {
    #[unsafe(link_section = no_probes_section!())]
    #[inline(always)]
    fn on_resume(&self, current: &Current<'_>) {
        current.probe().clear();
        if self.mode == Mode::Stretch {
            current.probe().raise();
        }
        self.counters.inspect(|counters| counters.count_into(Some(0)));
        self.began.set(Some(self.clock.now()));
        ClientRequest::ToggleCollecting.send();
    }

    #[unsafe(link_section = no_probes_section!())]
    #[inline(always)]
    fn on_pause(&self) {
        if let Some(began) = self.began.take() {
            ClientRequest::ToggleCollecting.send();
            self.end_stretch(began, 0);
            self.counters.inspect(|counters| counters.count_into(None));
        }
    }

    /// A probe ends a stretch, since the request could be preempted there. If the request has a hold, the
    /// stretch goes on until that is released.
    #[unsafe(link_section = no_probes_section!())]
    fn on_probe(&self, current: &Current<'_>, address: usize) {
        match self.began.get().filter(|_| self.mode == Mode::Stretch) {
            Some(_) if current.is_held() => {
                current.defer_until_release();
                let present = self.present.get();
                self.present.set(Stretch { was_held: true, probe: address as u64, ..present });
            }
            Some(began) => {
                self.end_stretch(began, address as u64);
                self.began.set(Some(self.clock.now()));
            }
            None => current.probe().clear(),
        }
    }
}
