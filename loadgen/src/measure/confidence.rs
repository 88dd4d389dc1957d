//! How far a percentile can be trusted, and whether it was still moving.
//!
//! Latencies are not independent: a queue or a stall slows many requests in a row. So the uncertainty
//! of a percentile's rank comes from how much consecutive batches of the run disagree (the method of
//! batch means), and is then read off the distribution as a range of values (Woodruff, 1952).

use super::Distribution;
use crate::report::{Confidence, Drift, Figure, Interval};

/// Student's t for 95% confidence, for 2 to 8 degrees of freedom. `NORMAL` is its limit for many.
const STUDENT: [f64; 7] = [4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31];
const NORMAL: f64 = 1.96;
/// How many samples must lie beyond a percentile.
const FEWEST_IN_TAIL: f64 = 10.0;
/// Fewer batches say too little about how much they differ.
const FEWEST_BATCHES: usize = 3;
/// A smaller change is within what a core's speed drifts by.
const DRIFT_FACTOR: f64 = 1.25;

/// `whole` is all of `batches`, of which there are at most nine.
pub(super) fn of_percentiles(whole: &Distribution, batches: &[Distribution]) -> Confidence {
    let [p50, p95, p99, p99_9] =
        [50.0, 95.0, 99.0, 99.9].map(|level| interval(whole, batches, level));
    Confidence { p50, p95, p99, p99_9 }
}

fn interval(whole: &Distribution, batches: &[Distribution], percentile: f64) -> Option<Interval> {
    let (samples, share) = (whole.samples() as f64, percentile / 100.0);
    if (samples * (1.0 - share)).round() < FEWEST_IN_TAIL {
        return None;
    }
    let value = whole.at(percentile);
    let share_below = whole.count_up_to(value) as f64 / samples;
    let surpluses: Vec<_> = (batches.iter().filter(|batch| batch.samples() > 0))
        .map(|batch| batch.count_up_to(value) as f64 - share_below * batch.samples() as f64)
        .collect();
    let (count, student) =
        (surpluses.len() as f64, STUDENT[surpluses.len().checked_sub(FEWEST_BATCHES)?]);
    let squares: f64 = surpluses.iter().map(|surplus| surplus * surplus).sum();
    let between_batches = student * (squares * count / (count - 1.0)).sqrt();
    let if_independent = NORMAL * (samples * share * (1.0 - share)).sqrt();
    let margin = 100.0 * between_batches.max(if_independent) / samples;
    Some(Interval {
        low: whole.at(percentile - margin),
        high: whole.at((percentile + margin).min(100.0)),
    })
}

/// Compares the medians of the first and the last three of `batches`, if they have enough samples. It is
/// drift only if each batch on one side is slower than each on the other: a trend widens any interval.
pub(super) fn drift(batches: &[Distribution]) -> Option<Drift> {
    let medians = |batches: &[Distribution; FEWEST_BATCHES]| {
        let mut medians = batches.each_ref().map(|batch| batch.at(50.0));
        medians.sort_by(|a, b| a.0.total_cmp(&b.0));
        batches
            .iter()
            .all(|batch| batch.samples() as f64 >= 2.0 * FEWEST_IN_TAIL)
            .then_some(medians)
    };
    let (first, rest) = batches.split_first_chunk()?;
    let (early, late) = (medians(first)?, medians(rest.last_chunk()?)?);
    let is_above = |[least, middle, _]: [Figure; 3], [_, other, most]: [Figure; 3]| {
        least > most && middle.0 > other.0 * DRIFT_FACTOR
    };
    let drifting = is_above(late, early) || is_above(early, late);
    (early[1].0.is_finite() || late[1].0.is_finite()).then_some(Drift {
        early_us: early[1],
        late_us: late[1],
        drifting,
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};
    use rand_distr::Exp1;

    use super::*;

    /// The latencies of an M/M/1 queue whose mean service time is 1 µs.
    fn queue(load: f64, per_batch: usize, seed: u64) -> Vec<Distribution> {
        let (mut rng, mut latency) = (Xoshiro256PlusPlus::seed_from_u64(seed), 0.0_f64);
        let mut batches = vec![Distribution::default(); 9];
        for index in 0..9 * per_batch {
            latency =
                (latency - rng.sample::<f64, _>(Exp1) / load).max(0.0) + rng.sample::<f64, _>(Exp1);
            batches[index / per_batch].record(Some((latency * 1e3) as u64));
        }
        batches
    }

    #[test]
    fn intervals_cover_the_truth_although_a_queue_ties_samples_together() {
        let (truth, mut covered, mut drifted) = (20.0_f64.ln() / (1.0 - 0.7), 0, 0);
        for seed in 0..100 {
            let batches = queue(0.7, 2_000, seed);
            let Interval { low, high } =
                interval(&Distribution::pooled(&batches), &batches, 95.0).unwrap();
            assert!(high.0 < 2.0 * low.0, "{low} {high}");
            covered += u32::from((low.0..=high.0).contains(&truth));
            drifted += u32::from(drift(&batches).unwrap().drifting);
        }
        assert!(covered >= 88 && drifted <= 2, "{covered} {drifted}");
    }

    #[test]
    fn a_thin_tail_has_no_interval() {
        let batches = queue(0.5, 120, 1);
        let confidence = of_percentiles(&Distribution::pooled(&batches), &batches);
        assert!(confidence.p99.is_some() && confidence.p99_9.is_none());
        assert_eq!(drift(&queue(0.5, 5, 1)), None);
        assert_eq!(interval(&batches[0], &batches[..1], 50.0), None);
    }

    #[test]
    fn rising_and_falling_latency_is_drift() {
        let mut batches = queue(1.3, 40, 1);
        assert!(drift(&batches).unwrap().drifting);
        batches.reverse();
        assert!(drift(&batches).unwrap().drifting);
    }
}
