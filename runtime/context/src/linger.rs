//! How long a body goes on computing at home before it asks for a core again.

use std::cell::Cell;

use concord_base::{Nanos, clock};

use crate::arch::probe::ProbeBlock;

/// One call that needs the home thread is often followed by another, and a trip there and back takes about this long.
const TIME_AT_HOME: Nanos = Nanos(15_000);
/// Probes may be a nanosecond or a microsecond apart. So the clock is read soon, and then after twice as many each time.
const FIRST_COUNTDOWN: i32 = 4;

/// Only the context itself touches this.
#[derive(Default)]
pub(crate) struct Linger {
    until: Cell<Nanos>,
    countdown: Cell<i32>,
}

impl Linger {
    pub(crate) fn begin(&self, probe: &ProbeBlock) {
        self.until.set(clock::read(libc::CLOCK_MONOTONIC) + TIME_AT_HOME);
        self.count_down(probe, FIRST_COUNTDOWN);
        probe.pace();
    }

    /// Begins another countdown if there is time left, and says whether there is.
    pub(crate) fn try_extend(&self, probe: &ProbeBlock) -> bool {
        let goes_on = clock::read(libc::CLOCK_MONOTONIC) < self.until.get();
        if goes_on {
            self.count_down(probe, self.countdown.get().saturating_mul(2));
        }
        goes_on
    }

    fn count_down(&self, probe: &ProbeBlock, probes: i32) {
        self.countdown.set(probes);
        probe.set_countdown(probes);
    }
}
