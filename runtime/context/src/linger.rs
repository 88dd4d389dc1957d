//! How long a body goes on computing at home before it asks for a core again.

use std::cell::Cell;

use concord_base::{Nanos, clock};

use crate::arch::probe::ProbeBlock;

/// One call that needs the home thread is often followed by another, and a trip there and back takes about this long.
const TIME_AT_HOME: Nanos = Nanos(15_000);
/// Probes that are nanoseconds apart may be followed by ones that are microseconds apart. So this does not adapt.
const PROBES_PER_LOOK: i32 = 16;

/// When the time at home is over. Only the context itself touches this.
#[derive(Default)]
pub(crate) struct Linger(Cell<Nanos>);

impl Linger {
    pub(crate) fn begin(&self, probe: &ProbeBlock) {
        self.0.set(clock::read(libc::CLOCK_MONOTONIC) + TIME_AT_HOME);
        probe.set_countdown(PROBES_PER_LOOK);
        probe.pace();
    }

    /// Begins another countdown if there is time left, and says whether there is.
    pub(crate) fn try_extend(&self, probe: &ProbeBlock) -> bool {
        let goes_on = clock::read(libc::CLOCK_MONOTONIC) < self.0.get();
        if goes_on {
            probe.set_countdown(PROBES_PER_LOOK);
        }
        goes_on
    }
}
