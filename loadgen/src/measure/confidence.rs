//! How far a percentile can be trusted, and whether it was still moving.
//!
//! Latencies are not independent: a queue or a stall slows many requests in a row. So the uncertainty
//! of a percentile's rank comes from how much consecutive stretches of the run disagree (the method of
//! batch means), and is then read off the distribution as a range of values (Woodruff, 1952).

use super::Distribution;
use crate::report::{Confidence, Drift, Interval};

/// Student's t for 95%, for 1 to 8 degrees of freedom; and its limit.
const STUDENT: [f64; 8] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31];
const NORMAL: f64 = 1.96;
/// How many samples must lie beyond a percentile.
const FEWEST_IN_TAIL: f64 = 10.0;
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
    let between_batches = surpluses.len().checked_sub(2).map_or(0.0, |row| {
        let count = surpluses.len() as f64;
        STUDENT[row]
            * (surpluses.iter().map(|surplus| surplus * surplus).sum::<f64>() * count
                / (count - 1.0))
                .sqrt()
    });
    let if_independent = NORMAL * (samples * share * (1.0 - share)).sqrt();
    let margin = 100.0 * between_batches.max(if_independent) / samples;
    Some(Interval {
        low: whole.at(percentile - margin),
        high: whole.at((percentile + margin).min(100.0)),
    })
}

/// Compares the medians of the first and the last third of `batches`. `None` for too few samples.
pub(super) fn drift(batches: &[Distribution]) -> Option<Drift> {
    let median = |batches: &[Distribution]| {
        let whole = Distribution::pooled(batches);
        Some((whole.at(50.0), interval(&whole, batches, 50.0)?))
    };
    let third = batches.len() / 3;
    let (early_us, early) = median(&batches[..third])?;
    let (late_us, late) = median(&batches[batches.len() - third..])?;
    let drifting = late.low > early.high && late_us.0 > early_us.0 * DRIFT_FACTOR
        || early.low > late.high && early_us.0 > late_us.0 * DRIFT_FACTOR;
    Some(Drift { early_us, late_us, drifting })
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
    }

    #[test]
    fn rising_and_falling_latency_is_drift() {
        let mut batches = queue(1.1, 2_000, 1);
        assert!(drift(&batches).unwrap().drifting);
        batches.reverse();
        assert!(drift(&batches).unwrap().drifting);
    }
}
