//! The time, as all of a server's cores agree on it.

use std::num::NonZeroU64;
use std::sync::OnceLock;
use std::time::Duration;

use concord_base::{Nanos, clock};
use concord_context::arch;

use crate::thread;

/// Long enough for an error of a few parts per million.
const CALIBRATION: Duration = Duration::from_millis(10);
/// How far apart two CPUs' counters may be, beyond what the readings leave open.
const TOLERATED_SKEW: Nanos = Nanos(500);

/// A monotonic clock.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// The time-stamp counter, which takes about 10 ns to read.
    Counter {
        /// In 32.32 fixed point. As it is never zero, a clock takes one word of a request's envelope.
        nanos_per_tick: NonZeroU64,
    },
    /// `CLOCK_MONOTONIC`, which takes at least twice as long.
    Kernel,
}

impl Clock {
    /// The quickest clock that reads the same on each of `cpus`. The first call takes [`CALIBRATION`].
    pub(crate) fn for_cpus(cpus: &[usize]) -> Self {
        // On a thread of its own, so that the caller keeps its affinity.
        std::thread::scope(|scope| {
            let check = std::thread::Builder::new().spawn_scoped(scope, || checked_counter(cpus));
            check.ok()?.join().ok()?
        })
        .unwrap_or(Self::Kernel)
    }

    #[inline]
    pub(crate) fn now(self) -> Nanos {
        match self {
            Self::Counter { nanos_per_tick } => {
                Nanos(((u128::from(arch::ticks()) * u128::from(nanos_per_tick.get())) >> 32) as u64)
            }
            Self::Kernel => {
                std::hint::cold_path();
                clock::read(libc::CLOCK_MONOTONIC)
            }
        }
    }
}

/// The counter, unless it differs between `cpus` or the kernel distrusts it.
fn checked_counter(cpus: &[usize]) -> Option<Clock> {
    static NANOS_PER_TICK: OnceLock<u64> = OnceLock::new();
    // The kernel takes a counter off this list when it sees it drift, or stop while a CPU sleeps.
    let sources = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    if std::fs::read_to_string(sources)
        .is_ok_and(|names| !names.split_whitespace().any(|name| name == "tsc"))
    {
        return None;
    }
    let read_on = |&cpu: &usize| thread::confine(thread::SELF, &[cpu]).then(Reading::take);
    let start = read_on(cpus.first()?)?;
    let nanos_per_tick = *NANOS_PER_TICK.get_or_init(|| {
        std::thread::sleep(CALIBRATION);
        let end = Reading::take();
        let nanos = u128::from(end.kernel.since(start.kernel).0) << 32;
        (nanos / u128::from(end.ticks.wrapping_sub(start.ticks).max(1))) as u64
    });
    let readings = cpus.iter().map(read_on).collect::<Option<Vec<_>>>()?;
    let agree = readings.windows(2).all(|pair| pair[0].agrees_with(pair[1], nanos_per_tick));
    agree.then_some(Clock::Counter { nanos_per_tick: NonZeroU64::new(nanos_per_tick)? })
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    kernel: Nanos,
    ticks: u64,
    /// By how much `ticks` may be off.
    uncertain_ticks: u64,
}

impl Reading {
    /// The tightest of several tries, as any one may be interrupted.
    fn take() -> Self {
        let try_once = |_| {
            let (before, kernel, after) = (arch::ticks(), Clock::Kernel.now(), arch::ticks());
            let uncertain_ticks = after.wrapping_sub(before) / 2;
            Self { kernel, ticks: before.midpoint(after), uncertain_ticks }
        };
        (0..16)
            .map(try_once)
            .min_by_key(|reading| reading.uncertain_ticks)
            .expect("there are tries")
    }

    /// Whether both clocks saw the same time pass until `later`.
    fn agrees_with(self, later: Self, nanos_per_tick: u64) -> bool {
        let nanos = |ticks: i128| (ticks * i128::from(nanos_per_tick)) >> 32;
        let by_counter = nanos(i128::from(later.ticks) - i128::from(self.ticks));
        let by_kernel = i128::from(later.kernel.since(self.kernel).0);
        // A busy CPU can keep a reading waiting for so long that the calibration's error shows.
        let uncertainty =
            nanos((self.uncertain_ticks + later.uncertain_ticks).into()) + by_kernel / 10_000;
        (by_counter - by_kernel).abs() <= uncertainty + i128::from(TOLERATED_SKEW.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_agree_only_within_what_the_readings_leave_open() {
        let two_gigahertz = 1 << 31;
        let at = |nanos: u64, skew: i64| Reading {
            kernel: Nanos(nanos),
            ticks: 2 * nanos.strict_add_signed(skew),
            uncertain_ticks: 100,
        };
        for (skew, agrees) in
            [(0, true), (600, true), (-600, true), (700, false), (-1_600_000_000, false)]
        {
            let (first, second) = (at(5_000_000_000, 0), at(5_000_050_000, skew));
            assert_eq!(first.agrees_with(second, two_gigahertz), agrees, "{skew}");
        }
    }
}
