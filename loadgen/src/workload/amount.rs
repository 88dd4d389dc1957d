//! Distributions of times, sizes and lengths.

use rand::{Rng, RngExt};
use rand_distr::{Exp1, StandardNormal};

use super::ycsb::Zipfian;

/// Where tails are cut off: less than one draw in 100 million would lie beyond.
const EXPONENTIAL_MEANS: f64 = 20.0;
const LOGNORMAL_SIGMAS: f64 = 6.0;

/// A whole number that is drawn afresh for each request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Amount {
    family: Family,
    /// Draws are clamped to these.
    pub(crate) least: u64,
    pub(crate) most: u64,
    pub(crate) mean: f64,
}

#[derive(Clone, Debug, PartialEq)]
enum Family {
    Uniform,
    Exponential { mean: f64 },
    LogNormal { median: f64, sigma: f64 },
    Zipfian(Zipfian),
    OneOf(Vec<u64>),
    Sum { terms: u64, each: Box<Amount> },
}

impl Amount {
    pub(crate) fn fixed(value: u64) -> Self {
        Self::uniform(value, value)
    }

    /// Both ends are included.
    pub(super) fn uniform(least: u64, most: u64) -> Self {
        Self { family: Family::Uniform, least, most, mean: (least as f64 + most as f64) / 2.0 }
    }

    pub(super) fn exponential(mean: u64) -> Self {
        let mean = mean as f64;
        Self {
            family: Family::Exponential { mean },
            least: 1,
            most: (mean * EXPONENTIAL_MEANS) as u64,
            mean,
        }
    }

    /// `sigma` is the standard deviation of the natural logarithm.
    pub(super) fn lognormal(median: u64, sigma: f64) -> Self {
        let median = median as f64;
        let (mean, most) =
            (median * (sigma * sigma / 2.0).exp(), median * (sigma * LOGNORMAL_SIGMAS).exp());
        Self { family: Family::LogNormal { median, sigma }, least: 1, most: most as u64, mean }
    }

    /// YCSB's zipfian distribution, in which `least` is the likeliest value.
    pub(super) fn zipfian(least: u64, most: u64) -> Self {
        let ranks = Zipfian::new(most - least + 1, Zipfian::USUAL_SKEW);
        Self { family: Family::Zipfian(ranks), least, most, mean: least as f64 + ranks.mean() }
    }

    /// The sum of `terms` independent draws.
    pub(super) fn sum_of(self, terms: u64) -> Self {
        Self {
            least: self.least * terms,
            most: self.most * terms,
            mean: self.mean * terms as f64,
            family: Family::Sum { terms, each: Box::new(self) },
        }
    }

    /// There must be at least one value.
    pub(super) fn one_of(mut values: Vec<u64>) -> Self {
        values.sort_unstable();
        let mean = values.iter().sum::<u64>() as f64 / values.len() as f64;
        Self {
            least: values[0],
            most: values[values.len() - 1],
            mean,
            family: Family::OneOf(values),
        }
    }

    /// This distribution with its tail cut off at `limit`, which lowers its mean.
    pub(super) fn at_most(self, limit: u64) -> Self {
        let most = limit as f64;
        let mean = match self.family {
            _ if self.most <= limit => return self,
            Family::Exponential { mean } => mean * (1.0 - (-most / mean).exp()),
            Family::LogNormal { median, sigma } => {
                normal_mean(|deviation| most.min(median * (sigma * deviation).exp()))
            }
            Family::Uniform | Family::Zipfian(_) | Family::OneOf(_) | Family::Sum { .. } => {
                self.mean
            }
        };
        Self { most: limit, mean, ..self }
    }

    /// Describes the values in a trace. Nothing is drawn from it.
    pub(super) fn observed(least: u64, most: u64, mean: f64) -> Self {
        Self { family: Family::Uniform, least, most, mean }
    }

    #[inline]
    pub(super) fn draw(&self, rng: &mut impl Rng) -> u64 {
        let value = match self.family {
            _ if self.least == self.most => return self.least,
            Family::Uniform => return rng.random_range(self.least..=self.most),
            Family::OneOf(ref values) => return values[rng.random_range(..values.len())],
            Family::Sum { terms, ref each } => return (0..terms).map(|_| each.draw(rng)).sum(),
            Family::Exponential { mean } => rng.sample::<f64, _>(Exp1) * mean,
            Family::LogNormal { median, sigma } => {
                median * (sigma * rng.sample::<f64, _>(StandardNormal)).exp()
            }
            Family::Zipfian(ranks) => (self.least + ranks.draw(rng)) as f64,
        };
        (value.round() as u64).clamp(self.least, self.most)
    }
}

/// The mean of a bounded function of a standard normal variable, by summing over 8 deviations each way.
fn normal_mean(function: impl Fn(f64) -> f64) -> f64 {
    let deviations = (-800..=800).map(|hundredths| f64::from(hundredths) / 100.0);
    let weight = |deviation: f64| (-deviation * deviation / 2.0).exp();
    let sum: f64 =
        deviations.clone().map(|deviation| weight(deviation) * function(deviation)).sum();
    sum / deviations.map(weight).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn draws_have_the_stated_mean() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for (amount, mean) in [
            (Amount::fixed(7), 7.0),
            (Amount::uniform(1, 100), 50.5),
            (Amount::exponential(1_000), 1_000.0),
            (Amount::lognormal(1_000, 1.0), 1_648.7),
            (Amount::exponential(1_000).at_most(2_000), 864.7),
            (Amount::lognormal(1_000, 1.0).at_most(1_000), 761.6),
            (Amount::one_of(vec![9, 1, 2]), 4.0),
            (Amount::zipfian(11, 13), 11.640),
            (Amount::zipfian(5, 5), 5.0),
            (Amount::uniform(1, 100).sum_of(3), 151.5),
        ] {
            let drawn = (0..100_000).map(|_| amount.draw(&mut rng)).sum::<u64>() as f64 / 1e5;
            assert!((amount.mean / mean - 1.0).abs() < 1e-3, "{amount:?}");
            assert!((drawn / mean - 1.0).abs() < 0.015, "{amount:?}: {drawn}");
        }
    }
}
