//! A core's own time, which stands still while the host has taken the core away.

use std::ops::Range;

use concord_base::Nanos;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use crate::Profile;

/// At least this many of the latest stalls are kept. Nothing asks that far into the past.
const STALLS_KEPT: usize = 1 << 16;

/// Stalls come at random, with lengths drawn from the profile's.
pub(crate) struct Timeline<'a> {
    profile: &'a Profile,
    rng: Xoshiro256PlusPlus,
    /// In order, and made as they are needed.
    stalls: Vec<Stall>,
}

#[derive(Clone, Copy, Default)]
struct Stall {
    /// When it comes, in the core's own time.
    own: Nanos,
    /// When it is over, in real time.
    ends: Nanos,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(profile: &'a Profile, seed: u64) -> Self {
        Self {
            profile,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            stalls: vec![Stall::default()],
        }
    }

    /// The real time at which the core's own time reaches `own`.
    #[inline]
    pub(crate) fn real(&mut self, own: Nanos) -> Nanos {
        let (before, _) = self.around(|stall| stall.own <= own);
        before.ends + own.since(before.own)
    }

    /// The core's own time at the real time `real`.
    #[inline]
    pub(crate) fn own(&mut self, real: Nanos) -> Nanos {
        let (before, after) = self.around(|stall| stall.ends <= real);
        after.own.min(before.own + real.since(before.ends))
    }

    /// The real times between which the core is stalled, if it is at the real time `real`.
    #[inline]
    pub(crate) fn stall_at(&mut self, real: Nanos) -> Option<Range<Nanos>> {
        let (before, after) = self.around(|stall| stall.ends <= real);
        let begins = before.ends + after.own.since(before.own);
        (begins <= real).then_some(begins..after.ends)
    }

    /// The last stall that `is_past`, and the next.
    #[inline]
    fn around(&mut self, is_past: impl Fn(&Stall) -> bool) -> (Stall, Stall) {
        if self.profile.stalls_per_second == 0.0 || self.profile.stalls_us.is_empty() {
            return (Stall::default(), Stall { own: Nanos::MAX, ends: Nanos::MAX });
        }
        while let Some(&last) = self.stalls.last().filter(|last| is_past(last)) {
            let gap = Nanos(
                1 + (self.rng.sample::<f64, _>(Exp1) * 1e9 / self.profile.stalls_per_second) as u64,
            );
            let length = Nanos(
                self.profile
                    .stalls_us
                    .choose(&mut self.rng)
                    .map_or(0, |micros| (micros * 1e3) as u64),
            );
            self.stalls.drain(..if self.stalls.len() > 2 * STALLS_KEPT { STALLS_KEPT } else { 0 });
            self.stalls.push(Stall { own: last.own + gap, ends: last.ends + gap + length });
        }
        let place = self.stalls.iter().rposition(is_past).unwrap_or(0);
        (self.stalls[place], self.stalls[place + 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_take_their_share_and_both_clocks_agree() {
        let profile = Profile {
            stalls_per_second: 1_000.0,
            stalls_us: vec![50.0, 150.0],
            ..Profile::ideal()
        };
        let mut timeline = Timeline::new(&profile, 1);
        for own in (0..2_000).map(Nanos::from_millis) {
            let real = timeline.real(own);
            assert_eq!(timeline.own(real), own);
        }
        assert!(timeline.real(Nanos::from_millis(2_000)).0.abs_diff(2_200_000_000) < 20_000_000);
    }
}
