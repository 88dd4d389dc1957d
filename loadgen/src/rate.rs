//! Requests per second.

use std::fmt;
use std::str::FromStr;

use concord_base::Nanos;
use serde::{Deserialize, Serialize};

use crate::ParseError;

/// A number of requests per second.
///
/// ```
/// # use concord_loadgen::Rate;
/// assert_eq!("2.5k".parse::<Rate>().unwrap().per_second(), 2_500.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Rate(pub(crate) f64);

impl Rate {
    /// The plain number.
    pub fn per_second(self) -> f64 {
        self.0
    }

    pub(crate) fn of(requests: u64, span: Nanos) -> Self {
        Self(requests as f64 / seconds(span.max(Nanos(1))))
    }

    /// How many requests arrive in `span`, on average.
    pub(crate) fn requests_in(self, span: Nanos) -> f64 {
        self.0 * seconds(span)
    }
}

pub(crate) fn seconds(span: Nanos) -> f64 {
    span.0 as f64 / 1e9
}

/// Reads how long a run or a stage lasts. Unlike other times, that may be in minutes (`2m`) or hours (`1.5h`).
pub fn parse_duration(text: &str) -> Result<Nanos, ParseError> {
    let in_seconds =
        [("m", 60.0), ("min", 60.0), ("h", 3_600.0)].into_iter().find_map(|(unit, seconds)| {
            Some(format!(
                "{}s",
                text.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds
            ))
        });
    match in_seconds.as_deref().unwrap_or(text).trim().parse::<Nanos>() {
        Ok(Nanos::ZERO) => Err(ParseError("the time must be above zero".to_owned())),
        Ok(time) => Ok(time),
        Err(_) if text.trim().parse::<f64>().is_ok() => {
            Err(ParseError(format!("`{text}` has no unit: for seconds, write `{text}s`")))
        }
        Err(_) => Err(ParseError(format!(
            "`{text}` is not a time: write one number and its unit, as in 500ms, 90s or 2m"
        ))),
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = text.trim().trim_end_matches("/s");
        let (number, scale) = [("k", 1e3), ("K", 1e3), ("M", 1e6)]
            .into_iter()
            .find_map(|(suffix, scale)| Some((number.strip_suffix(suffix)?, scale)))
            .unwrap_or((number, 1.0));
        match number.trim().parse().map(|number: f64| number * scale) {
            Ok(rate) if rate > 0.0 && rate.is_finite() => Ok(Self(rate)),
            _ => Err(ParseError(format!(
                "`{text}` is not a rate: write a number above zero, as in 800, 50k or 1.2M"
            ))),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, suffix) = match self.0 {
            1e6.. => (1e6, "M"),
            1e3.. => (1e3, "k"),
            _ => (1.0, ""),
        };
        write!(f, "{}{suffix}/s", (self.0 / scale * 100.0).round() / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_what_it_parses() {
        for text in ["0.5/s", "800/s", "50k/s", "17.25k/s", "1.2M/s"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_run_may_last_minutes() {
        let millis =
            ["1.5m", "2 min", "1h", "5ms"].map(|text| parse_duration(text).unwrap().0 / 1_000_000);
        assert_eq!(millis, [90_000, 120_000, 3_600_000, 5]);
    }

    #[test]
    fn refuses_what_is_not_a_rate() {
        for text in ["", "k", "0", "-5k", "fast", "inf", "nan", "1e308M", "5m", "1,000"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
