//! YCSB's ways of drawing keys and lengths. They are not Zipf's law exactly, and results are only
//! comparable with YCSB's if the differences are kept.

use rand::{Rng, RngExt};

const SKEW: f64 = 0.99;
/// Riemann's zeta function at [`SKEW`].
const ZETA_OF_SKEW: f64 = -99.423_512_977_728;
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

/// The sum of the weights of `count` ranks. From the eighth on, Euler and Maclaurin's formula is right
/// to six digits.
fn total_weight(count: u64) -> f64 {
    if count < 8 {
        return (1..=count).map(|rank| (rank as f64).powf(-SKEW)).sum();
    }
    let count = count as f64;
    ZETA_OF_SKEW + count.powf(-SKEW) * (count / (1.0 - SKEW) + 0.5 - SKEW / (12.0 * count))
}

/// Ranks from zero, by the approximation to Zipf's law of Gray et al., "Quickly Generating Billion-Record
/// Synthetic Databases" (1994). The first two have their exact shares, and the rest follow a curve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Zipfian {
    count: u64,
    /// The share of rank 0, and that of ranks 0 and 1 together.
    first_share: f64,
    head_share: f64,
    /// How far the curve's base falls below 1, from the last rank to rank 2.
    base_range: f64,
}

impl Zipfian {
    pub(in crate::workload) fn new(count: u64) -> Self {
        let base_range = 1.0 - (2.0 / count as f64).powf(1.0 - SKEW);
        Self { count, first_share: 0.0, head_share: 0.0, base_range }.grown_to(count)
    }

    /// As in YCSB, `base_range` stays that of the first count.
    #[inline]
    fn grown_to(self, count: u64) -> Self {
        let total = total_weight(count.max(1));
        Self { count, first_share: 1.0 / total, head_share: total_weight(2) / total, ..self }
    }

    #[inline]
    pub(in crate::workload) fn draw(self, rng: &mut impl Rng) -> u64 {
        let quantile: f64 = rng.random();
        if quantile < self.head_share {
            return u64::from(quantile >= self.first_share);
        }
        let base = 1.0 - self.base_range * (1.0 - quantile) / (1.0 - self.head_share);
        (self.count as f64 * base.powf(1.0 / (1.0 - SKEW))) as u64
    }

    pub(in crate::workload) fn mean(self) -> f64 {
        let share_from = |rank: u64| match rank {
            1 => 1.0 - self.first_share,
            _ => {
                let base = (rank as f64 / self.count as f64).powf(1.0 - SKEW);
                (1.0 - self.head_share) * (1.0 - base) / self.base_range
            }
        };
        (1..self.count).map(share_from).sum()
    }
}

/// A `requestdistribution`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RequestDistribution {
    /// Over the first `keys` keys. One that a run inserts is never drawn.
    Uniform { keys: u64 },
    /// Over `keys` keys, including some that have yet to be inserted.
    Zipfian { keys: u64, ranks: Zipfian },
    /// Backwards from the key that was inserted last.
    Latest(Zipfian),
}

impl RequestDistribution {
    pub(super) fn zipfian(keys: u64) -> Self {
        Self::Zipfian { keys, ranks: Zipfian::new(SCRAMBLED_RANKS) }
    }

    pub(super) fn latest(loaded: u64) -> Self {
        Self::Latest(Zipfian::new(loaded - 1))
    }

    /// The number of one of the `existing` keys.
    #[inline]
    pub(in crate::workload) fn draw(self, existing: u64, rng: &mut impl Rng) -> u64 {
        match self {
            Self::Uniform { keys } => rng.random_range(0..keys),
            Self::Zipfian { keys, ranks } => (0..MAX_REDRAWS)
                .map(|_| hash(ranks.draw(rng)) % keys)
                .find(|&key| key < existing)
                .unwrap_or_else(|| rng.random_range(0..existing)),
            Self::Latest(ranks) => {
                let newest = existing - 1;
                newest.saturating_sub(ranks.grown_to(newest).draw(rng))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_weight_is_the_sum_of_its_terms() {
        let mut sum = 0.0;
        for count in 1..=2_000 {
            sum += f64::from(count).powf(-SKEW);
            assert!((total_weight(count as u64) / sum - 1.0).abs() < 1e-6, "{count}");
        }
    }
}
