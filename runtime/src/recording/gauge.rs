//! Measures one request, for as long as it has its core.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::ptr;

use concord_base::Nanos;
use concord_net::recording::{Mode, Stretch};

use crate::arch::callgrind::Request;
use crate::arch::counters::Counters;
use crate::arch::probe::{self, SlowPath};
use crate::clock::Clock;
use crate::context::Current;

const KEPT_STRETCHES: usize = 16;

pub(crate) struct Gauge {
    mode: Mode,
    counters: Option<Counters>,
    clock: Clock,
    /// When the present stretch began, unless the request is off its core.
    began: Cell<Option<Nanos>>,
    present: Cell<Stretch>,
    /// The longest first. Some will be stalls of the machine.
    pub(super) longest: RefCell<[Stretch; KEPT_STRETCHES]>,
    pub(super) time: Cell<Nanos>,
}

impl Gauge {
    pub(super) fn new(mode: Mode, counters: Option<Counters>, clock: Clock) -> Self {
        let (began, present, longest, time) = Default::default();
        Self { mode, counters, clock, began, present, longest, time }
    }

    /// Runs `handle`, which must not unwind.
    #[unsafe(link_section = ".text.concord_no_probes")]
    #[inline(never)]
    pub(super) fn measure(&self, current: &Current<'_>, handle: &mut dyn FnMut()) {
        probe::disarm();
        current.gauge.set(self);
        current.probe.install::<Self>();
        self.resume(current);
        probe::arm();
        std::hint::black_box(handle)();
        probe::disarm();
        self.pause();
        current.probe.clear();
        current.probe.install::<Current<'_>>();
        current.gauge.set(ptr::null());
        probe::arm();
    }

    /// The one that measures the present request, if it is being recorded.
    #[inline(always)]
    pub(crate) fn of<'a>(current: &'a Current<'_>) -> Option<&'a Self> {
        // SAFETY: the pointer is set only while `measure`, further up this stack, borrows the gauge.
        unsafe { current.gauge.get().as_ref() }
    }

    /// The request has a core. Probes must be disarmed.
    #[inline(always)]
    pub(crate) fn resume(&self, current: &Current<'_>) {
        current.probe.clear();
        if self.mode == Mode::Stretch {
            current.probe.raise();
        }
        self.counters.inspect(|counters| counters.follow_this_thread(true));
        self.began.set(Some(self.clock.now()));
        Request::ToggleCollecting.send();
    }

    /// The request leaves its core, if it has one. Probes must be disarmed.
    #[inline(always)]
    pub(crate) fn pause(&self) {
        if let Some(began) = self.began.take() {
            Request::ToggleCollecting.send();
            self.end_stretch(began, 0);
            self.counters.inspect(|counters| counters.follow_this_thread(false));
        }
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

impl SlowPath for Gauge {
    /// Here the request could have been preempted, unless it holds a lock. Then it gives way at the release.
    #[unsafe(link_section = ".text.concord_no_probes")]
    extern "C" fn slow_path(probe: usize) {
        Current::with(|current| {
            let Some((current, gauge)) = current.zip(current.and_then(Self::of)) else { return };
            match gauge.began.get().filter(|_| gauge.mode == Mode::Stretch) {
                Some(_) if current.defer_if_held() => {
                    let present = gauge.present.get();
                    gauge.present.set(Stretch { was_held: true, probe: probe as u64, ..present });
                }
                Some(began) => {
                    gauge.end_stretch(began, probe as u64);
                    gauge.began.set(Some(gauge.clock.now()));
                }
                None => current.probe.clear(),
            }
        });
    }
}
