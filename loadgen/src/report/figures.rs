//! Measured values, which may be infinite.

use std::fmt;

use serde::{Deserialize, Serialize};

const SHOWN_IN_MS_FROM_US: f64 = 100_000.0;

/// A latency or slowdown. It is infinite for a request that was not completed: `null` in JSON.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(from = "Option<f64>", into = "Option<f64>")]
pub struct Figure(pub f64);

impl From<Option<f64>> for Figure {
    fn from(finite: Option<f64>) -> Self {
        Self(finite.unwrap_or(f64::INFINITY))
    }
}

impl From<Figure> for Option<f64> {
    fn from(figure: Figure) -> Self {
        figure.0.is_finite().then_some(figure.0)
    }
}

/// Three significant digits, or all the whole ones.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            99.95.. => 0,
            9.995.. => 1,
            _ => 2,
        };
        write!(f, "{:.decimals$}", self.0)
    }
}

/// What a [`Figure`] measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Latency in microseconds.
    #[serde(rename = "us")]
    Micros,
    /// Multiples of the service time.
    #[serde(rename = "x")]
    Slowdown,
}

impl Unit {
    pub(super) fn show(self, figure: Figure) -> String {
        match self {
            _ if figure.0.is_infinite() => figure.to_string(),
            Self::Micros if figure.0 >= SHOWN_IN_MS_FROM_US => {
                format!("{}ms", Figure(figure.0 / 1e3))
            }
            Self::Micros => format!("{figure}us"),
            Self::Slowdown => format!("{figure}x"),
        }
    }
}

/// The percentiles that every report gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub struct Percentiles {
    pub p50: Figure,
    pub p95: Figure,
    pub p99: Figure,
    #[serde(rename = "p99.9")]
    pub p99_9: Figure,
    pub max: Figure,
}

impl Percentiles {
    /// The name and percentage of each field, in order.
    pub(crate) const LEVELS: [(&'static str, f64); 5] =
        [("p50", 50.0), ("p95", 95.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

    /// A few of them as latencies, for a line of progress.
    pub fn brief(self) -> String {
        let [p50, p95, p99, ..] = self.figures().map(|figure| Unit::Micros.show(figure));
        format!("p50 {p50}, p95 {p95}, p99 {p99}")
    }

    pub(crate) fn figures(self) -> [Figure; 5] {
        [self.p50, self.p95, self.p99, self.p99_9, self.max]
    }
}

/// Where a percentile would lie in a run without end, with 95% confidence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub struct Interval {
    pub low: Figure,
    pub high: Figure,
}

/// An interval for each percentile, or `None` where there are too few samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub struct Confidence {
    pub p50: Option<Interval>,
    pub p95: Option<Interval>,
    pub p99: Option<Interval>,
    #[serde(rename = "p99.9")]
    pub p99_9: Option<Interval>,
}

impl Confidence {
    /// In the order of [`Percentiles::LEVELS`].
    pub(crate) fn intervals(self) -> [Option<Interval>; 4] {
        [self.p50, self.p95, self.p99, self.p99_9]
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = [self.low, self.high].map(|end| Unit::Micros.show(end));
        write!(f, "{}-{high}", if high.ends_with("us") { low.trim_end_matches("us") } else { &low })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infinity_is_null_in_json_and_inf_in_tables() {
        let figures = [0.314, 9.999, 52.44, 1234.5678, f64::INFINITY].map(Figure);
        let json = serde_json::to_string(&figures).unwrap();
        assert_eq!(json, "[0.314,9.999,52.44,1234.5678,null]");
        assert_eq!(serde_json::from_str::<[Figure; 5]>(&json).unwrap(), figures);
        let shown = figures.map(|figure| Unit::Micros.show(figure));
        assert_eq!(shown, ["0.31us", "10.0us", "52.4us", "1235us", "inf"]);
    }

    #[test]
    fn long_times_are_shown_in_milliseconds() {
        let shown = |low, high| Interval { low: Figure(low), high: Figure(high) }.to_string();
        assert_eq!(
            [shown(20.0, 30.0), shown(90_000.0, 1_234_567.0)],
            ["20.0-30.0us", "90000us-1235ms"]
        );
    }
}
