//! Percentiles of samples that may be infinite.

use hdrhistogram::Histogram;

use crate::report::{Figure, Percentiles};

/// Samples are whole thousandths: nanoseconds for microseconds, or thousandths of a slowdown.
#[derive(Clone)]
pub(super) struct Distribution {
    finite: Histogram<u64>,
    /// Exact, where the histogram rounds up.
    finite_max: u64,
    infinite: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        let finite = Histogram::new(3).expect("three significant digits are supported");
        Self { finite, finite_max: 0, infinite: 0 }
    }
}

impl Distribution {
    /// `None` is infinite.
    pub(super) fn record(&mut self, thousandths: Option<u64>) {
        match thousandths {
            Some(value) if self.finite.record(value).is_ok() => {
                self.finite_max = self.finite_max.max(value);
            }
            _ => self.infinite += 1,
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.finite.add(&other.finite).expect("the histogram grows as needed");
        self.finite_max = self.finite_max.max(other.finite_max);
        self.infinite += other.infinite;
    }

    pub(super) fn samples(&self) -> u64 {
        self.finite.len() + self.infinite
    }

    /// The least sample that `percentile` percent of the samples do not exceed.
    pub(super) fn at(&self, percentile: f64) -> Figure {
        // Without the allowance, 99.9% of 1,000 samples would round up to all of them.
        let rank = (percentile / 100.0 * self.samples() as f64 - 1e-6).ceil().max(1.0);
        let finite = self.finite.len() as f64;
        if rank > finite {
            return Figure(f64::INFINITY);
        }
        let value = self.finite.value_at_quantile((rank - 0.5) / finite);
        Figure(value.min(self.finite_max) as f64 / 1e3)
    }

    /// `None` without samples.
    pub(super) fn percentiles(&self) -> Option<Percentiles> {
        let [p50, p95, p99, p99_9, max] = Percentiles::LEVELS.map(|(_, level)| self.at(level));
        (self.samples() > 0).then_some(Percentiles { p50, p95, p99, p99_9, max })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option::weighted;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn one_infinite_sample_in_a_thousand_spoils_only_the_maximum() {
        let mut distribution = Distribution::default();
        assert_eq!(distribution.percentiles(), None);
        (1..=1_000).for_each(|value| distribution.record((value < 1_000).then_some(value)));
        let figures = distribution.percentiles().unwrap().figures().map(|figure| figure.0);
        assert_eq!(figures, [0.5, 0.95, 0.99, 0.999, f64::INFINITY]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn percentiles_agree_with_sorting(
            samples in vec(weighted(0.9, 0..10_000_000_u64), 1..200),
            percent in 1..=100_usize,
        ) {
            let mut halves = [Distribution::default(), Distribution::default()];
            for (index, &sample) in samples.iter().enumerate() {
                halves[index % 2].record(sample);
            }
            let [mut whole, other] = halves;
            whole.merge(&other);

            let figure = |sample: Option<u64>| sample.map_or(f64::INFINITY, |n| n as f64 / 1e3);
            let mut sorted: Vec<_> = samples.into_iter().map(figure).collect();
            sorted.sort_by(f64::total_cmp);
            let exact = sorted[(percent * sorted.len()).div_ceil(100) - 1];
            prop_assert!((exact..=exact * 1.001).contains(&whole.at(percent as f64).0));
        }
    }
}
