//! Values of flags that servers, the simulator and the load generator have in common.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Nanos, ParseNanosError};

/// A time, or the word `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeOrOff(pub Option<Nanos>);

impl FromStr for TimeOrOff {
    type Err = ParseNanosError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self((text != "off").then(|| text.parse()).transpose()?))
    }
}

impl fmt::Display for TimeOrOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(time) => time.fmt(f),
            None => f.write_str("off"),
        }
    }
}

/// Cores' numbers, written as in `0,2-5`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoreList(pub Vec<usize>);

impl FromStr for CoreList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut cores = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
                (Ok(first), Ok(last)) if first <= last => {
                    cores.extend((first..=last).map(usize::from))
                }
                _ => {
                    return Err(format!(
                        "`{part}` is neither a core's number nor a range such as 2-5"
                    ));
                }
            }
        }
        Ok(Self(cores))
    }
}

/// Returns `value` if it is in `range`, and otherwise a message that names `flag`.
pub fn within<T: PartialOrd + fmt::Display>(
    flag: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (least, most) = range.into_inner();
    Err(format!("{flag} is {value}, but must be from {least} to {most}"))
}
