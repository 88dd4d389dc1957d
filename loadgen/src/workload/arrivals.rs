//! When requests arrive.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use concord_base::{Nanos, Share};
use rand::RngExt;
use rand_distr::Exp1;

use super::generator::rng;
use super::trace::Trace;
use crate::{Error, ParseError, Rate, spelling};

const DEFAULT_BURST: u32 = 16;
const MAX_BURST: u32 = 100_000;

/// How requests are spread over time: `poisson`, `uniform`, `bursty[:SIZE]`, or the path of a trace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrivals(Process);

#[derive(Clone, Debug, Default, PartialEq)]
enum Process {
    #[default]
    Poisson,
    Uniform,
    /// Bursts are Poisson, and each is this many requests at one instant.
    Bursty(u32),
    Traced(Arc<Trace>),
}

/// Arrival times, in order. Only a trace that can no longer be read gives an error.
pub(crate) type Times = Box<dyn Iterator<Item = Result<Nanos, Error>> + Send>;

impl Arrivals {
    pub(super) fn traced(trace: Arc<Trace>) -> Self {
        Self(Process::Traced(trace))
    }

    /// A trace's own rate and length.
    pub(crate) fn recorded_pace(&self) -> Option<(Rate, Nanos)> {
        match &self.0 {
            Process::Traced(trace) => Some((trace.rate(), trace.span)),
            _ => None,
        }
    }

    /// See [`Workload::times`](super::Workload::times). These are at a steady rate.
    pub(super) fn times(
        &self,
        rate: Rate,
        duration: Nanos,
        seed: u64,
        share: Share,
    ) -> Result<Times, Error> {
        let gap_ns = 1e9 / rate.per_second();
        let bursts = |size: u32| -> Times {
            // The seed is inverted, so that gaps are independent of the requests that are drawn
            // from the same seed.
            let gaps = rng(!seed, share).sample_iter::<f64, _>(Exp1);
            let mean_gap_ns = gap_ns * share.count as f64 * f64::from(size);
            let starts = gaps.scan(0.0, move |now_ns, gap| {
                *now_ns += gap * mean_gap_ns;
                Some(Nanos(*now_ns as u64))
            });
            Box::new(starts.flat_map(move |start| (0..size).map(move |_| Ok(start))))
        };
        let times = match &self.0 {
            Process::Poisson => bursts(1),
            Process::Bursty(size) => bursts(*size),
            Process::Uniform => {
                let own = (share.index..).step_by(share.count);
                Box::new(own.map(move |number| Ok(Nanos((number as f64 * gap_ns) as u64))))
            }
            Process::Traced(trace) => {
                let stretch = trace.rate().per_second() / rate.per_second();
                let own = trace.times()?.skip(share.index).step_by(share.count);
                Box::new(own.map(move |time| Ok(Nanos((time?.0 as f64 * stretch).round() as u64))))
            }
        };
        Ok(Box::new(
            times.take_while(move |time| !time.as_ref().is_ok_and(|&time| time >= duration)),
        ))
    }

    /// Parses the name of an arrival process. It does not take the path of a trace.
    pub(super) fn named(text: &str) -> Result<Self, ParseError> {
        let lowercase = text.trim().to_lowercase();
        match lowercase
            .split_once(':')
            .map_or((&*lowercase, None), |(name, size)| (name, Some(size)))
        {
            ("poisson", None) => Ok(Self(Process::Poisson)),
            ("uniform", None) => Ok(Self(Process::Uniform)),
            ("bursty", None) => Ok(Self(Process::Bursty(DEFAULT_BURST))),
            ("bursty", Some(size)) => match size.trim().parse() {
                Ok(size @ 1..=MAX_BURST) => Ok(Self(Process::Bursty(size))),
                _ => Err(ParseError(format!(
                    "a burst has from 1 to {MAX_BURST} requests, as in `bursty:32`"
                ))),
            },
            _ => {
                let hint = spelling::hint(text, ["poisson", "uniform", "bursty"]);
                Err(ParseError(format!("there are no arrivals `{text}`: {hint}")))
            }
        }
    }
}

impl FromStr for Arrivals {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match Self::named(text) {
            Err(_) if Path::new(text).exists() || text.contains(['/', '.']) => {
                let trace =
                    Trace::of_times(Path::new(text)).map_err(|why| ParseError(why.to_string()))?;
                Ok(Self::traced(trace.into()))
            }
            named => named,
        }
    }
}

impl fmt::Display for Arrivals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Process::Poisson => f.write_str("poisson"),
            Process::Uniform => f.write_str("uniform"),
            Process::Bursty(size) => write!(f, "bursty:{size}"),
            Process::Traced(trace) => write!(f, "trace {}", super::name_of_file(&trace.path)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All shares of one second at 50,000 a second.
    fn one_second(name: &str, seed: u64, count: usize) -> Vec<Nanos> {
        let arrivals: Arrivals = name.parse().unwrap();
        let share = |index| {
            let times = arrivals.times(
                Rate(50_000.0),
                Nanos::from_millis(1_000),
                seed,
                Share { index, count },
            );
            let times: Vec<_> = times.unwrap().map(Result::unwrap).collect();
            assert!(times.is_sorted());
            times
        };
        let mut all: Vec<_> = (0..count).flat_map(share).collect();
        all.sort();
        all
    }

    #[test]
    fn poisson_gaps_are_exponential_however_many_threads_share_them() {
        for threads in [1, 3] {
            let arrivals = one_second("poisson", 1, threads);
            assert!(arrivals.len().abs_diff(50_000) < 1_000, "{}", arrivals.len());
            let long = arrivals.windows(2).filter(|pair| pair[1].since(pair[0]) > Nanos(20_000));
            let share = long.count() as f64 / arrivals.len() as f64;
            assert!((share - (-1.0_f64).exp()).abs() < 0.01, "{share} of gaps pass the mean");
        }
    }

    #[test]
    fn uniform_arrivals_are_evenly_spaced() {
        assert!(one_second("uniform", 1, 3).into_iter().eq((0..50_000).map(|n| Nanos(n * 20_000))));
    }

    #[test]
    fn bursts_keep_the_rate() {
        let arrivals = one_second("bursty:5", 1, 2);
        assert!(arrivals.len().abs_diff(50_000) < 2_000, "{}", arrivals.len());
        assert!(arrivals.chunks(5).all(|burst| burst[0] == burst[4]));
    }

    #[test]
    fn the_seed_decides_the_arrivals() {
        assert_eq!(one_second("poisson", 1, 2), one_second("poisson", 1, 2));
        assert_ne!(one_second("poisson", 1, 2), one_second("poisson", 2, 2));
    }
}
