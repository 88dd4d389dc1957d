//! YCSB's ways of drawing keys and lengths. They are not Zipf's law exactly, and results are only
//! comparable with YCSB's if the differences are kept.

use rand::{Rng, RngExt};
use rand_distr::Exp1;

/// `zipfian` draws among this many ranks whatever the number of keys, and hashes them onto the keys. The
/// long tail spreads evenly, which makes it far less skewed than Zipf's law over the keys.
const SCRAMBLED_RANKS: u64 = 10_000_000_001;
/// Where hardly any of the expected keys exist yet, YCSB would draw again for minutes.
const MAX_REDRAWS: usize = 1 << 14;

/// The magnitude of a number's 64-bit FNV-1a hash, taken as signed. It names keys, and scatters ranks.
#[inline]
pub(in crate::workload) fn hash(number: u64) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    number.to_le_bytes().into_iter().fold(0xcbf2_9ce4_8422_2325, step).cast_signed().unsigned_abs()
}

/// From this many ranks on, Euler and Maclaurin's formula gives their total weight to six digits.
const SUMMED_RANKS: u64 = 16;

/// Ranks from zero, by the approximation to Zipf's law of Gray et al., "Quickly Generating Billion-Record
/// Synthetic Databases" (1994). The first two have their exact shares, and the rest follow a curve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Zipfian {
    count: u64,
    skew: f64,
    /// Riemann's zeta function at `skew`.
    zeta: f64,
    /// The share of rank 0, and that of ranks 0 and 1 together.
    first_share: f64,
    head_share: f64,
    /// How far the curve's base falls below 1, from the last rank to rank 2.
    base_range: f64,
}

fn summed_weight(count: u64, skew: f64) -> f64 {
    (1..=count).map(|rank| (rank as f64).powf(-skew)).sum()
}

/// The total weight of `count` ranks, less the zeta function.
fn weight_beyond_zeta(count: u64, skew: f64) -> f64 {
    let count = count as f64;
    count.powf(-skew) * (count / (1.0 - skew) + 0.5 - skew / (12.0 * count))
}

impl Zipfian {
    pub(in crate::workload) const USUAL_SKEW: f64 = 0.99;

    /// `skew` must not be 1.
    pub(in crate::workload) fn new(count: u64, skew: f64) -> Self {
        let zeta = summed_weight(SUMMED_RANKS, skew) - weight_beyond_zeta(SUMMED_RANKS, skew);
        let base_range = 1.0 - (2.0 / count as f64).powf(1.0 - skew);
        Self { count, skew, zeta, first_share: 0.0, head_share: 0.0, base_range }.grown_to(count)
    }

    /// As in YCSB, `base_range` stays that of the first count.
    #[inline]
    fn grown_to(self, count: u64) -> Self {
        let total = match count {
            ..SUMMED_RANKS => summed_weight(count.max(1), self.skew),
            _ => self.zeta + weight_beyond_zeta(count, self.skew),
        };
        Self {
            count,
            first_share: 1.0 / total,
            head_share: summed_weight(2, self.skew) / total,
            ..self
        }
    }

    #[inline]
    pub(in crate::workload) fn draw(self, rng: &mut impl Rng) -> u64 {
        let quantile: f64 = rng.random();
        if quantile < self.head_share {
            return u64::from(quantile >= self.first_share);
        }
        let base = 1.0 - self.base_range * (1.0 - quantile) / (1.0 - self.head_share);
        (self.count as f64 * base.powf(1.0 / (1.0 - self.skew))) as u64
    }

    pub(in crate::workload) fn mean(self) -> f64 {
        let share_from = |rank: u64| match rank {
            1 => 1.0 - self.first_share,
            _ => {
                let base = (rank as f64 / self.count as f64).powf(1.0 - self.skew);
                (1.0 - self.head_share) * (1.0 - base) / self.base_range
            }
        };
        (1..self.count).map(share_from).sum()
    }
}

/// A `requestdistribution`. Those that have a `first` draw among `keys` keys from that one on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RequestDistribution {
    Uniform {
        first: u64,
        keys: u64,
    },
    Sequential {
        first: u64,
        keys: u64,
    },
    /// The first `hot_keys` get `hot_share` of the requests.
    Hotspot {
        first: u64,
        keys: u64,
        hot_keys: u64,
        hot_share: f64,
    },
    /// Its keys include some that have yet to be inserted.
    Zipfian {
        first: u64,
        keys: u64,
        ranks: Zipfian,
    },
    /// Backwards from the key that was inserted last.
    Latest(Zipfian),
    /// The same, with exponential ages.
    Exponential {
        mean_age: f64,
    },
}

impl RequestDistribution {
    pub(super) fn zipfian(first: u64, keys: u64, skew: f64) -> Self {
        Self::Zipfian { first, keys, ranks: Zipfian::new(SCRAMBLED_RANKS, skew) }
    }

    /// The number of one of the `existing` keys. `turn` keys have been drawn before.
    #[inline]
    pub(in crate::workload) fn draw(self, existing: u64, turn: u64, rng: &mut impl Rng) -> u64 {
        let newest = existing - 1;
        match self {
            Self::Uniform { first, keys } => first + rng.random_range(0..keys),
            Self::Sequential { first, keys } => first + turn % keys,
            Self::Hotspot { first, keys, hot_keys, hot_share } => {
                let is_hot = hot_keys == keys || hot_keys > 0 && rng.random_bool(hot_share);
                first + rng.random_range(if is_hot { 0..hot_keys } else { hot_keys..keys })
            }
            Self::Zipfian { first, keys, ranks } => (0..MAX_REDRAWS)
                .map(|_| first + hash(ranks.draw(rng)) % keys)
                .find(|&key| key < existing)
                .unwrap_or_else(|| rng.random_range(first..existing)),
            Self::Latest(ranks) => newest.saturating_sub(ranks.grown_to(newest).draw(rng)),
            // YCSB draws again if the age is too great. An exponential has no memory, so the remainder gives the same.
            Self::Exponential { mean_age } => {
                newest - (rng.sample::<f64, _>(Exp1) * mean_age) as u64 % existing
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_weight_is_the_sum_of_its_terms() {
        for skew in [0.5, Zipfian::USUAL_SKEW, 1.5] {
            for count in 1..=300 {
                let share = Zipfian::new(count, skew).first_share;
                assert!((share * summed_weight(count, skew) - 1.0).abs() < 1e-6, "{skew} {count}");
            }
        }
    }
}
