//! Percentiles of samples that may be infinite.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

use crate::report::{Figure, Percentiles};

const DIGITS: u8 = 3;
/// What stands for an infinite sample where only finite ones can be stored: an hour, for a latency.
pub(super) const INFINITE: u64 = 3_600_000_000_000;
/// Larger samples make the histogram grow.
const USUAL_MOST: u64 = 1 << 27;

/// Values, each with how often it occurred. It takes far less memory than a histogram with few samples.
pub(crate) type Buckets = Vec<(u64, u64)>;

/// Samples are whole thousandths: nanoseconds for microseconds, or thousandths of a slowdown.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Distribution {
    finite: Histogram<u64>,
    /// Exact, where the histogram rounds up.
    finite_max: u64,
    infinite: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        let finite = Histogram::new(DIGITS).expect("that many digits are supported");
        Self { finite, finite_max: 0, infinite: 0 }
    }
}

impl Distribution {
    /// An empty distribution with its memory allocated, so that recording does not hold up a
    /// client.
    pub(crate) fn prepared() -> Self {
        let mut distribution = Self::default();
        distribution.record(Some(USUAL_MOST));
        distribution.finite.reset();
        Self { finite_max: 0, ..distribution }
    }

    pub(crate) fn of(buckets: &Buckets) -> Self {
        let mut distribution = Self::default();
        distribution.add(buckets);
        distribution
    }

    pub(crate) fn add(&mut self, buckets: &Buckets) {
        // The highest first, so that the histogram grows only once.
        buckets.iter().rev().for_each(|&(value, count)| self.record_many(value, count));
    }

    pub(crate) fn pooled<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut whole = Self::default();
        parts.into_iter().for_each(|part| whole.merge(part));
        whole
    }

    /// `None` is infinite.
    #[inline]
    pub(crate) fn record(&mut self, thousandths: Option<u64>) {
        self.record_many(thousandths.unwrap_or(INFINITE), 1);
    }

    #[inline]
    fn record_many(&mut self, value: u64, count: u64) {
        if value < INFINITE && self.finite.record_n(value, count).is_ok() {
            self.finite_max = self.finite_max.max(value);
        } else {
            self.infinite = self.infinite.saturating_add(count);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.finite.add(&other.finite).expect("the histogram grows as needed");
        self.finite_max = self.finite_max.max(other.finite_max);
        self.infinite = self.infinite.saturating_add(other.infinite);
    }

    pub(crate) fn samples(&self) -> u64 {
        self.finite.len().saturating_add(self.infinite)
    }

    /// How many samples are at most `figure`.
    pub(crate) fn count_up_to(&self, figure: Figure) -> u64 {
        if figure.0.is_infinite() {
            return self.samples();
        }
        self.finite.count_between(0, (figure.0 * 1e3).round() as u64)
    }

    /// The least sample that `percentile` percent of the samples do not exceed.
    pub(crate) fn at(&self, percentile: f64) -> Figure {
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
    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        let [p50, p95, p99, p99_9, max] = Percentiles::LEVELS.map(|(_, level)| self.at(level));
        (self.samples() > 0).then_some(Percentiles { p50, p95, p99, p99_9, max })
    }

    /// `None` unless there are both finite and infinite samples.
    pub(crate) fn finite_percentiles(&self) -> Option<Percentiles> {
        (self.infinite > 0).then(|| Self { infinite: 0, ..self.clone() }.percentiles())?
    }

    /// `None` without samples.
    pub(crate) fn mean(&self) -> Option<Figure> {
        let mean = if self.infinite > 0 { f64::INFINITY } else { self.finite.mean().round() / 1e3 };
        (self.samples() > 0).then_some(Figure(mean))
    }

    /// The histogram includes the infinite samples, so that other tools do not overlook them.
    pub(crate) fn to_histogram(&self) -> Histogram<u64> {
        let mut histogram = self.finite.clone();
        if self.infinite > 0 {
            histogram.record_n(INFINITE, self.infinite).expect("the histogram grows as needed");
        }
        histogram
    }

    /// Reads HdrHistogram's encoding, in Base64.
    pub(crate) fn decode(text: &str) -> Result<Self, String> {
        let damaged = |why: &dyn std::fmt::Display| format!("the histogram is damaged: {why}");
        let bytes = BASE64_STANDARD.decode(text).map_err(|why| damaged(&why))?;
        let histogram: Histogram<u64> =
            Deserializer::new().deserialize(&mut &bytes[..]).map_err(|why| damaged(&why))?;
        let mut distribution = Self::default();
        for bucket in histogram.iter_recorded() {
            distribution.record_many(bucket.value_iterated_to(), bucket.count_at_value());
        }
        Ok(distribution)
    }
}

impl From<&Distribution> for String {
    fn from(distribution: &Distribution) -> Self {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&distribution.to_histogram(), &mut bytes)
            .expect("its counts fit");
        BASE64_STANDARD.encode(bytes)
    }
}

/// A [`Distribution`] as results hold it. Decoded, it could take a thousand times the memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Encoded(String);

impl Encoded {
    pub(crate) fn new(distribution: &Distribution) -> Self {
        Self(distribution.into())
    }

    pub(crate) fn decode(&self) -> Distribution {
        Distribution::decode(&self.0).expect("it has been checked")
    }
}

impl TryFrom<String> for Encoded {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Distribution::decode(&text).map(|_| Self(text))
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
        assert_eq!(Distribution::decode(&String::from(&distribution)), Ok(distribution));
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
