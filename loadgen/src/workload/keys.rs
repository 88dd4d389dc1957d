//! The keys of a key-value workload, and which of them are popular.

use rand::{Rng, RngExt};
use rand_distr::Zipf;

use super::Amount;
use super::ycsb::{self, RequestDistribution};

pub(super) const MAX_KEYS: u64 = 1_000_000_000;
/// A prime above [`MAX_KEYS`], so that multiplying by it permutes any number of keys.
const SCATTER: u64 = 2_654_435_761;

/// Keys are numbered: the first `count` are loaded, and inserts add the next.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeySpace {
    pub(crate) count: u64,
    pub(super) format: KeyFormat,
    /// The size of the loaded keys' values.
    pub(crate) value_size: Amount,
}

/// A prefix, then a decimal number.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeyFormat {
    pub(super) prefix: String,
    pub(super) least_digits: usize,
    /// Whether the number is hashed. If so, key order has nothing to do with the order of
    /// insertion.
    pub(super) is_hashed: bool,
}

impl KeyFormat {
    pub(super) const PREFIX: &str = "key-";

    /// Keys of `bytes` each, in order.
    pub(super) fn sized(bytes: usize) -> Self {
        Self {
            prefix: Self::PREFIX.to_owned(),
            least_digits: bytes - Self::PREFIX.len(),
            is_hashed: false,
        }
    }
}

impl KeySpace {
    /// Replaces the contents of `key`.
    #[inline]
    pub(crate) fn write_key(&self, number: u64, key: &mut Vec<u8>) {
        let KeyFormat { ref prefix, least_digits, is_hashed } = self.format;
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(if is_hashed { ycsb::hash(number) } else { number });
        key.clear();
        key.extend_from_slice(prefix.as_bytes());
        key.resize(prefix.len() + least_digits.saturating_sub(digits.len()), b'0');
        key.extend_from_slice(digits.as_bytes());
    }

    /// The size of every loaded key, if they have one.
    pub(crate) fn key_bytes(&self) -> Option<u64> {
        let KeyFormat { ref prefix, least_digits, is_hashed } = self.format;
        (!is_hashed && self.count > 0).then_some((prefix.len() + least_digits) as u64)
    }
}

/// How keys are drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Popularity {
    Uniform,
    /// The popular keys are scattered among the loaded ones.
    Zipf(Zipf<f64>),
    /// The most popular key is the one inserted last.
    Latest(Zipf<f64>),
    Ycsb(RequestDistribution),
}

impl Popularity {
    /// The distribution that has this name in a TOML file.
    pub(super) fn named(name: &str, count: u64, skew: f64) -> Result<Self, String> {
        let ranks = Zipf::new(count as f64, skew).map_err(|why| why.to_string())?;
        match name.to_lowercase().as_str() {
            "uniform" => Ok(Self::Uniform),
            "zipf" | "zipfian" => Ok(Self::Zipf(ranks)),
            "latest" => Ok(Self::Latest(ranks)),
            _ => Err(format!(
                "there is no key distribution `{name}`: {}",
                crate::spelling::hint(name, ["uniform", "zipfian", "latest"])
            )),
        }
    }

    /// `loaded` keys were there at first, and `existing` are by now. All threads have drawn about `turn` before.
    #[inline]
    pub(super) fn draw(self, loaded: u64, existing: u64, turn: u64, rng: &mut impl Rng) -> u64 {
        match self {
            Self::Uniform => rng.random_range(0..existing),
            Self::Zipf(ranks) => rng.sample(ranks) as u64 * SCATTER % loaded,
            Self::Latest(ranks) => existing.saturating_sub(rng.sample(ranks) as u64),
            Self::Ycsb(distribution) => distribution.draw(existing, turn, rng),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;

    use super::*;

    fn shares(name: &str, existing: u64) -> Vec<f64> {
        let (mut rng, mut shares) =
            (Xoshiro256PlusPlus::seed_from_u64(1), vec![0.0; existing as usize]);
        let popularity = Popularity::named(name, 10, 1.0).unwrap();
        (0..100_000)
            .for_each(|_| shares[popularity.draw(10, existing, 0, &mut rng) as usize] += 1e-5);
        shares
    }

    #[test]
    fn popularity_falls_with_rank() {
        let (mut zipf, latest) = (shares("zipf", 10), shares("latest", 15));
        zipf.sort_by(|a, b| b.total_cmp(a));
        for rank in 1..=10 {
            let expected = 1.0 / rank as f64 / 2.929;
            assert!((zipf[rank - 1] - expected).abs() < 0.005, "{zipf:?}");
            assert!((latest[15 - rank] - expected).abs() < 0.005, "{latest:?}");
        }
        assert!(shares("uniform", 20).iter().all(|share| (share - 0.05).abs() < 0.005));
    }
}
