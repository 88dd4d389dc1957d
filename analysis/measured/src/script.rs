//! The order of a study's requests.
//!
//! A server's costs depend on its state: LevelDB, for example, has tables only after many writes.
//! So requests are recorded in windows, and between those the workload's own mix ages the server.
//! Each class, however rare, is recorded in windows of its own, with warm caches. An expensive
//! class gets fewer requests, so that a study stays short.
//!
//! Under a steady mix, counts move together that need not, such as those of live and of deleted
//! entries. A formula would then take one for the other, and fail on other traffic. So the mix
//! differs from round to round, and only adds up to the workload's.
use std::collections::BTreeSet;
use std::ops::Range;

use concord_net::recording::Record;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{MIN_SAMPLES, Study};

const ROUNDS: u64 = 16;
/// An expensive class is recorded at so many stops on the way from one round to the next. Its few
/// requests would otherwise meet few states, and those that are held out the same ones as the rest.
const STOPS_PER_ROUND: u64 = 4;
const LAST_STOP: u64 = (ROUNDS - 1) * STOPS_PER_ROUND;
/// The first requests cost many times more than later ones, so this many of each class are sent
/// unrecorded.
const WARM_UP: usize = 4;
/// Background work that overlaps requests would leave another state in each run, since Callgrind slows it down more than it
/// does them. So the server catches up after this many, and before each window.
const PAUSE_INTERVAL: usize = 4_096;
const PILOT_ROUNDS: usize = 5;
/// A request's *effort* is the sum of its counts, a repeatable measure of its cost. A class may
/// spend this much effort for each of `--samples`, and the next for each of `--requests`.
const EFFORT_PER_SAMPLE: u64 = 16_384;
const EFFORT_PER_REQUEST: u64 = 32;
/// Warming the caches before a window may take an effort of `--requests` divided by this.
const CACHE_WARMING_DIVISOR: u64 = 4;
/// Time differs from run to run, so it replaces the counts as the effort only where it far exceeds
/// them.
const NANOS_PER_EFFORT: u64 = 64;

pub(crate) struct Script {
    /// The class of each request after the preload.
    pub(crate) classes: Vec<usize>,
    /// The ranges of requests that are recorded.
    pub(crate) windows: Vec<Range<usize>>,
}

/// How many requests of a class there are, by their purpose.
struct Quota {
    recorded: u64,
    ageing: u64,
    /// Sent before each window.
    cache_warming: u64,
    /// The stops from one of its windows to the next.
    stride: u64,
}

impl Quota {
    fn new(&Study { samples, requests, .. }: &Study, share: f64, effort: u64) -> Self {
        let recorded =
            (samples * EFFORT_PER_SAMPLE / effort).max(2 * MIN_SAMPLES as u64).min(samples);
        let affordable =
            if recorded < samples { recorded } else { requests * EFFORT_PER_REQUEST / effort };
        let cache_warming = requests / CACHE_WARMING_DIVISOR / effort.max(2 * EFFORT_PER_REQUEST);
        let ageing = affordable.min((requests as f64 * share) as u64);
        let stride = if effort > EFFORT_PER_SAMPLE { 1 } else { STOPS_PER_ROUND };
        Self { recorded, ageing, cache_warming, stride }
    }

    /// How many requests are recorded at a stop, unless the class has no window there.
    fn recorded_at(&self, stop: u64) -> Option<usize> {
        let until = |window| self.recorded * window / (LAST_STOP / self.stride + 1);
        let count = until(stop / self.stride + 1) - until(stop / self.stride);
        (stop.is_multiple_of(self.stride) && count > 0).then_some(count as usize)
    }

    /// How many requests age the server on the way to each stop.
    fn ageing_by_stop(&self, rng: &mut impl RngExt) -> Vec<usize> {
        let weights =
            (1..ROUNDS).flat_map(|_| [rng.random_range(1..=100); STOPS_PER_ROUND as usize]);
        let weights: Vec<u64> = [0].into_iter().chain(weights).collect();
        let (total, mut sum) = (weights.iter().sum::<u64>(), 0);
        let part = |weight| {
            let before = self.ageing * sum / total;
            sum += weight;
            (self.ageing * sum / total - before) as usize
        };
        weights.into_iter().map(part).collect()
    }
}

impl Script {
    /// A few requests of each class, to find how expensive they are.
    pub(crate) fn pilot(classes: usize) -> Self {
        let mut script = Self::warm_up(classes);
        script.record(Vec::from_iter(0..classes).repeat(PILOT_ROUNDS));
        script
    }

    pub(crate) fn full(study: &Study, pilot: &Self, records: &[Record]) -> Self {
        let effort = |class| {
            let own = pilot.recorded().zip(records).filter(|&(own, _)| own == class);
            let effort = |record: &Record| {
                record
                    .counts
                    .iter()
                    .map(|count| count.1)
                    .sum::<u64>()
                    .max(record.time.0 / NANOS_PER_EFFORT)
            };
            let mut efforts: Vec<_> = own.map(|(_, record)| effort(record)).collect();
            // Rounded, so that two builds which differ a little get the same script.
            efforts.select_nth_unstable(PILOT_ROUNDS / 2).1.next_power_of_two()
        };
        let quota =
            |(class, (_, share)): (usize, (&str, f64))| Quota::new(study, share, effort(class));
        let quotas: Vec<_> = study.workload.shares().into_iter().enumerate().map(quota).collect();

        let (mut script, mut rng) =
            (Self::warm_up(quotas.len()), Xoshiro256PlusPlus::seed_from_u64(study.seed));
        let ageing = Vec::from_iter(quotas.iter().map(|quota| quota.ageing_by_stop(&mut rng)));
        for stop in 0..=LAST_STOP {
            let own = |(class, counts): (usize, &Vec<usize>)| vec![class; counts[stop as usize]];
            let mut mix: Vec<_> = ageing.iter().enumerate().flat_map(own).collect();
            mix.shuffle(&mut rng);
            script.classes.extend(mix);
            for (class, quota) in quotas.iter().enumerate() {
                if let Some(count) = quota.recorded_at(stop) {
                    script.classes.extend(vec![class; quota.cache_warming as usize]);
                    script.record(vec![class; count]);
                }
            }
        }
        script
    }

    /// The class and the seed of each request. Each class draws from generators of its own, so
    /// changing the number of requests in one class does not change those of another.
    pub(crate) fn requests(&self, seed: u64) -> impl Iterator<Item = (usize, u64)> {
        let stream = move |number: usize| {
            Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(16) ^ number as u64)
        };
        let mut streams: Vec<_> =
            (0..2 * (self.classes.iter().max().unwrap_or(&0) + 1)).map(stream).collect();
        let mut windows = self.windows.iter().peekable();
        self.classes.iter().enumerate().map(move |(index, &class)| {
            while windows.next_if(|window| window.end <= index).is_some() {}
            let is_recorded = windows.peek().is_some_and(|window| window.contains(&index));
            (class, streams[2 * class + usize::from(is_recorded)].random())
        })
    }

    /// The requests before which the server gets time to finish its background work, in order.
    pub(crate) fn pauses(&self) -> BTreeSet<usize> {
        let regular = (0..self.classes.len()).step_by(PAUSE_INTERVAL);
        regular.chain(self.windows.iter().map(|window| window.start)).collect()
    }

    /// The class of each recorded request.
    pub(crate) fn recorded(&self) -> impl Iterator<Item = usize> {
        self.windows.iter().flat_map(|window| self.classes[window.clone()].iter().copied())
    }

    fn warm_up(classes: usize) -> Self {
        Self { classes: Vec::from_iter(0..classes).repeat(WARM_UP), windows: Vec::new() }
    }

    fn record(&mut self, classes: Vec<usize>) {
        let start = self.classes.len();
        self.classes.extend(classes);
        match self.windows.last_mut().filter(|last| last.end == start) {
            Some(last) => last.end = self.classes.len(),
            None => self.windows.push(start..self.classes.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(stride: u64) -> Quota {
        Quota { recorded: 64, ageing: 100_000, cache_warming: 0, stride }
    }

    #[test]
    fn an_expensive_class_is_recorded_in_a_state_of_its_own_for_almost_each_request() {
        let windows = |stride| {
            Vec::from_iter((0..=LAST_STOP).filter_map(|stop| quota(stride).recorded_at(stop)))
        };
        assert_eq!(windows(STOPS_PER_ROUND), [4; 16]);
        assert_eq!((windows(1).len(), windows(1).iter().sum()), (61, 64));
    }

    #[test]
    fn the_mix_differs_between_rounds_and_adds_up() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let [one, other] = [(); 2].map(|()| quota(1).ageing_by_stop(&mut rng));
        assert_eq!((one.len(), one.iter().sum()), (LAST_STOP as usize + 1, 100_000));
        assert!(one.iter().zip(&other).any(|(one, other)| *one > 2 * other));
    }
}
