//! A clock that takes about 10 ns to read.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use concord_dispatcher::Nanos;

use crate::arch;

/// The time-stamp counter, scaled to nanoseconds. All copies in a process agree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// In 32.32 fixed point.
    nanos_per_tick: u64,
}

/// Long enough for an error of a few parts per million.
const CALIBRATION: Duration = Duration::from_millis(10);

impl Clock {
    /// The first call takes [`CALIBRATION`].
    pub(crate) fn calibrated() -> Self {
        static CLOCK: LazyLock<Clock> = LazyLock::new(|| {
            let (first_instant, first_ticks) = paired_reading();
            std::thread::sleep(CALIBRATION);
            let (last_instant, last_ticks) = paired_reading();
            let nanos = (last_instant - first_instant).as_nanos() << 32;
            Clock { nanos_per_tick: (nanos / u128::from(last_ticks - first_ticks)) as u64 }
        });
        *CLOCK
    }

    #[inline]
    pub(crate) fn now(self) -> Nanos {
        Nanos(((u128::from(arch::ticks()) * u128::from(self.nanos_per_tick)) >> 32) as u64)
    }
}

/// Both clocks at one moment: the tightest of several tries, as any one may be interrupted.
fn paired_reading() -> (Instant, u64) {
    let tries = (0..16).map(|_| (arch::ticks(), Instant::now(), arch::ticks()));
    let (before, instant, after) = tries
        .min_by_key(|&(before, _, after)| after.wrapping_sub(before))
        .expect("there are tries");
    (instant, before.midpoint(after))
}
