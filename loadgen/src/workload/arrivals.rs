//! When requests arrive.

use concord_dispatcher::Nanos;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use crate::Rate;

/// The arrival times of a Poisson process that runs for `duration`.
pub(crate) fn poisson(rate: Rate, duration: Nanos, seed: u64) -> impl Iterator<Item = Nanos> {
    // Inverted, so that gaps are independent of the requests that are drawn from the same seed.
    let gaps = Xoshiro256PlusPlus::seed_from_u64(!seed).sample_iter::<f64, _>(Exp1);
    let mean_gap_ns = 1e9 / rate.per_second();
    gaps.scan(0.0, move |now_ns, gap| {
        *now_ns += gap * mean_gap_ns;
        Some(Nanos(*now_ns as u64))
    })
    .take_while(move |&arrival| arrival < duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_second(seed: u64) -> Vec<Nanos> {
        poisson(Rate(50_000.0), Nanos::from_millis(1_000), seed).collect()
    }

    #[test]
    fn gaps_are_exponential_at_the_asked_rate() {
        let arrivals = one_second(1);
        assert!(arrivals.is_sorted());
        assert!(arrivals.len().abs_diff(50_000) < 1_000, "{}", arrivals.len());
        let long = arrivals.windows(2).filter(|pair| pair[1].since(pair[0]) > Nanos(20_000));
        let share = long.count() as f64 / arrivals.len() as f64;
        assert!((share - (-1.0_f64).exp()).abs() < 0.01, "{share} of gaps pass the mean");
    }

    #[test]
    fn the_seed_decides_the_arrivals() {
        assert_eq!(one_second(1), one_second(1));
        assert_ne!(one_second(1), one_second(2));
    }
}
