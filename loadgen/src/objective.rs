//! Service-level objectives.

use std::fmt;
use std::str::FromStr;

use concord_base::Nanos;

use crate::ParseError;

/// A bound on a percentile of latency (`GET:p95<=30us`) or of slowdown (`p99.9<=50x`).
///
/// Without a class name it binds every class separately.
#[derive(Clone, Debug, PartialEq)]
pub struct Objective {
    pub(crate) class: Option<String>,
    /// Above 0 and at most 100.
    pub(crate) percentile: f64,
    pub(crate) limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Latency(Nanos),
    Slowdown(f64),
}

impl Objective {
    pub(crate) fn binds(&self, class: &str) -> bool {
        self.class.as_ref().is_none_or(|name| name == class)
    }

    /// The objective without its class name.
    pub(crate) fn bound(&self) -> String {
        let limit = match self.limit {
            Limit::Latency(latency) => latency.to_string(),
            Limit::Slowdown(factor) => format!("{factor}x"),
        };
        match self.percentile {
            100.0 => format!("max<={limit}"),
            percentile => format!("p{percentile}<={limit}"),
        }
    }
}

impl FromStr for Objective {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |why: &str| ParseError(format!("`{text}` is not an objective: {why}"));
        let (subject, limit) = (text.split_once("<=").or_else(|| text.split_once('≤')))
            .ok_or_else(|| refuse("write it like 'p95<=50x' or 'GET:p99<=30us', in quotes"))?;
        let (class, percentile) = match subject.rsplit_once(':') {
            Some((class, percentile)) => (Some(class.trim().to_owned()), percentile),
            None => (None, subject),
        };
        let percentile = parse_percentile(percentile.trim())
            .ok_or_else(|| refuse("the percentile must be `max` or like p50, p95 or p99.9"))?;
        let limit = parse_limit(limit.trim()).ok_or_else(|| {
            refuse("the limit must be above zero, and a slowdown (50x) or a time (30us)")
        })?;
        Ok(Self { class, percentile, limit })
    }
}

fn parse_percentile(text: &str) -> Option<f64> {
    if text.eq_ignore_ascii_case("max") {
        return Some(100.0);
    }
    let percentile = text.strip_prefix(['p', 'P'])?.parse().ok()?;
    (percentile > 0.0 && percentile <= 100.0).then_some(percentile)
}

fn parse_limit(text: &str) -> Option<Limit> {
    let Some(factor) = text.strip_suffix(['x', 'X', '×']) else {
        return text.parse().ok().filter(|&latency| latency > Nanos::ZERO).map(Limit::Latency);
    };
    let factor: f64 = factor.trim().parse().ok()?;
    (factor > 0.0 && factor.is_finite()).then_some(Limit::Slowdown(factor))
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            Some(class) => write!(f, "{class}:{}", self.bound()),
            None => f.write_str(&self.bound()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_meaning() {
        for (typed, printed) in [
            ("p95<=50x", "p95<=50x"),
            (" GET : P99.9 ≤ 30 µs ", "GET:p99.9<=30us"),
            ("p50 <= 2.5×", "p50<=2.5x"),
            ("p100<=1ms", "max<=1ms"),
            ("long:max<=2s", "long:max<=2s"),
        ] {
            assert_eq!(typed.parse::<Objective>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn the_faulty_part_is_named() {
        for (text, part) in [
            ("p95", "in quotes"),
            ("p95>=50x", "in quotes"),
            ("p999<=50x", "the percentile"),
            ("p0<=50x", "the percentile"),
            ("mean<=50x", "the percentile"),
            ("p95<=50", "the limit"),
            ("p95<=0us", "the limit"),
            ("p95<=infx", "the limit"),
        ] {
            let message = text.parse::<Objective>().unwrap_err().to_string();
            assert!(message.contains(part), "{message}");
        }
    }
}
