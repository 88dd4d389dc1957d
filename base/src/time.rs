//! The one unit of time.

use std::fmt;
use std::ops::{Add, AddAssign, Mul};
use std::str::FromStr;
use std::time::Duration;

/// A span of nanoseconds, or an instant as the span since some fixed origin.
///
/// Arithmetic saturates, so [`Nanos::MAX`] works as "never". Text always has a unit:
///
/// ```
/// # use concord_base::Nanos;
/// assert_eq!("2.5us".parse(), Ok(Nanos(2_500)));
/// assert!("5".parse::<Nanos>().is_err());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

const UNITS: [(&str, u64); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000), ("ns", 1)];

impl Nanos {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// Later than any real instant.
    pub const MAX: Self = Self(u64::MAX);

    /// That many microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    /// That many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// The span from `earlier`, or zero: two cores' clocks may disagree by a little.
    #[inline]
    pub const fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<u64> for Nanos {
    type Output = Self;

    #[inline]
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, scale) =
            UNITS.into_iter().find(|&(_, scale)| self.0 >= scale).unwrap_or(UNITS[3]);
        write!(f, "{}{unit}", self.0 as f64 / scale as f64)
    }
}

/// Why some text is not a span of time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseNanosError {
    /// A bare number.
    #[error("`{0}` has no unit: add ns, us, ms or s, as in `{0}us`")]
    NoUnit(String),
    /// Anything else.
    #[error("`{0}` is not a time: write a number that is not negative, then ns, us, ms or s")]
    Malformed(String),
}

impl FromStr for Nanos {
    type Err = ParseNanosError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let malformed = || ParseNanosError::Malformed(text.to_owned());
        let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let number: f64 = number.trim().parse().map_err(|_| malformed())?;
        if number < 0.0 {
            return Err(malformed());
        }
        // Keyboards produce both the micro sign and the Greek letter.
        let unit = unit.replace(['\u{b5}', '\u{3bc}'], "u");
        if unit.is_empty() {
            return Err(ParseNanosError::NoUnit(text.to_owned()));
        }
        let (_, scale) = UNITS.into_iter().find(|&(name, _)| name == unit).ok_or_else(malformed)?;
        let nanos = (number * scale as f64).round();
        if nanos < u64::MAX as f64 { Ok(Self(nanos as u64)) } else { Err(malformed()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_unit() {
        for (text, nanos) in [
            ("7ns", 7),
            ("5us", 5_000),
            ("5 µs", 5_000),
            ("0.5μs", 500),
            ("2ms", 2_000_000),
            ("1e-3s", 1_000_000),
        ] {
            assert_eq!(text.parse(), Ok(Nanos(nanos)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_time() {
        assert_eq!("5".parse::<Nanos>(), Err(ParseNanosError::NoUnit("5".into())));
        for text in ["", "us", "-1us", "5 parsecs", "nan s", "inf s", "1e30s"] {
            assert_eq!(text.parse::<Nanos>(), Err(ParseNanosError::Malformed(text.into())));
        }
    }

    #[test]
    fn prints_what_it_parses() {
        for text in ["0ns", "999ns", "5us", "2.5ms", "90s"] {
            assert_eq!(text.parse::<Nanos>().unwrap().to_string(), text);
        }
    }
}
