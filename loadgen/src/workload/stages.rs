//! A rate that changes during a run.

use std::fmt;
use std::str::FromStr;

use concord_base::Nanos;

use crate::rate::{parse_duration, seconds};
use crate::{ParseError, Rate};

const MAX_STAGES: usize = 1_000;
const MAX_DURATION_S: f64 = 365.0 * 86_400.0;

/// The rate of a run: `5k`, the ramp `1k..20k`, or stages such as `1k:10s,1k..20k:30s`.
#[derive(Clone, Debug, PartialEq)]
pub struct Stages(Vec<Stage>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stage {
    from: Rate,
    to: Rate,
    /// Only a stage that is alone may lack this.
    duration: Option<Nanos>,
}

impl Stage {
    fn mean(&self) -> f64 {
        self.from.0.midpoint(self.to.0)
    }

    /// A stage without a duration fills the run, so any unit will do.
    fn seconds(&self) -> f64 {
        self.duration.map_or(1.0, seconds)
    }
}

impl Stages {
    /// The mean over the run.
    pub fn mean_rate(&self) -> Rate {
        let requests: f64 = self.0.iter().map(|stage| stage.mean() * stage.seconds()).sum();
        Rate(requests / self.0.iter().map(Stage::seconds).sum::<f64>())
    }

    /// How long they last in all, if they say.
    pub fn duration(&self) -> Option<Nanos> {
        self.0.iter().map(|stage| Some(stage.duration?.0)).sum::<Option<u64>>().map(Nanos)
    }

    pub(super) fn is_steady(&self) -> bool {
        self.0.iter().all(|stage| stage.from == self.0[0].from && stage.to == stage.from)
    }

    /// A function that moves each arrival of a steady run to the time by which the stages have had the same number
    /// of requests. So Poisson arrivals stay Poisson, and bursts stay bursts. It takes the arrivals in order.
    pub(super) fn warp(&self, duration: Nanos) -> impl FnMut(Nanos) -> Nanos + Send + use<> {
        let (stages, mean) = (self.0.clone(), self.mean_rate().0);
        let (mut index, mut start_s, mut requests_before, mut latest) = (0, 0.0, 0.0, Nanos::ZERO);
        move |steady| {
            let requests = seconds(steady) * mean;
            loop {
                let stage = stages[index];
                let length_s = seconds(stage.duration.unwrap_or(duration));
                let (within, whole) = (requests - requests_before, stage.mean() * length_s);
                if within >= whole && index + 1 < stages.len() {
                    index += 1;
                    start_s += length_s;
                    requests_before += whole;
                    continue;
                }
                // On a ramp, the square of the rate grows in proportion to the requests so far.
                let (from, slope) = (stage.from.0, (stage.to.0 - stage.from.0) / length_s);
                let rate = (from * from + 2.0 * slope * within).max(0.0).sqrt();
                let elapsed_s = if within > 0.0 { within / from.midpoint(rate) } else { 0.0 };
                let time = Nanos(((start_s + elapsed_s) * 1e9) as u64);
                latest = latest.max(time.min(duration.since(Nanos(1))));
                return latest;
            }
        }
    }
}

impl FromStr for Stages {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |why: &str| Err(ParseError(why.to_owned()));
        let rate = |text: &str| if text.trim() == "0" { Ok(Rate(0.0)) } else { text.parse() };
        let mut stages = Vec::new();
        for stage in text.split(',') {
            let (rates, duration) = match stage.split_once(':') {
                Some((rates, time)) => (rates, Some(parse_duration(time)?)),
                None if text.contains(',') => {
                    return refuse(
                        "write a rate without commas, as in 1500, or give each stage a time, as in 1k:10s,5k:30s",
                    );
                }
                None => (stage, None),
            };
            let (from, to) = rates.split_once("..").unwrap_or((rates, rates));
            stages.push(Stage { from: rate(from)?, to: rate(to)?, duration });
        }
        if stages.len() > MAX_STAGES
            || stages.iter().map(Stage::seconds).sum::<f64>() > MAX_DURATION_S
        {
            return refuse(&format!(
                "a run has at most {MAX_STAGES} stages, which last at most a year"
            ));
        }
        let stages = Self(stages);
        if stages.mean_rate().0.is_normal() {
            Ok(stages)
        } else {
            refuse("the rate must be above zero, and finite")
        }
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Stage { from, to, duration }) in self.0.iter().enumerate() {
            write!(f, "{}{from}", if index > 0 { ", " } else { "" })?;
            if to != from {
                write!(f, " to {to}")?;
            }
            if let Some(duration) = duration {
                write!(f, " for {duration}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many evenly spaced arrivals fall in each of four seconds.
    fn each_second(text: &str) -> [u32; 4] {
        let (stages, duration) = (text.parse::<Stages>().unwrap(), Nanos::from_millis(4_000));
        assert!(stages.duration().is_none_or(|own| own == duration));
        let (mut warp, mut counts, rate) = (stages.warp(duration), [0; 4], stages.mean_rate().0);
        for number in 0..(4.0 * rate) as u32 {
            let time = warp(Nanos(((f64::from(number) + 0.5) / rate * 1e9) as u64));
            counts[seconds(time) as usize] += 1;
        }
        counts
    }

    #[test]
    fn each_second_has_the_requests_that_its_rate_asks_for() {
        assert_eq!(each_second("0..800"), [100, 300, 500, 700]);
        assert_eq!(each_second("1k..200"), [900, 700, 500, 300]);
        assert_eq!(each_second("100:1s, 0:1s, 400..0:2s"), [100, 0, 300, 100]);
        assert_eq!(each_second("0:1s,200:2s,0:1s"), [0, 200, 200, 0]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, words) in [
            ("1,000", "without commas"),
            ("1k:1s,2k", "give each stage a time"),
            ("1k:5", "no unit"),
            ("1k:0s", "above zero"),
            ("0..0", "above zero"),
            ("1k..", "is not a rate"),
            ("1:99999999s", "a year"),
        ] {
            let message = text.parse::<Stages>().unwrap_err().to_string();
            assert!(message.contains(words), "{text}: {message}");
        }
    }
}
