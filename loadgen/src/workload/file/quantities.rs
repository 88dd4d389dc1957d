//! Times, sizes and lengths, fixed or with a distribution.

use bytesize::ByteSize;
use concord_base::Nanos;
use toml::{Table, Value};

use crate::spelling;
use crate::workload::{Amount, MAX_SCAN_LENGTH, MAX_VALUE_BYTES, MAX_WORK};

const FAMILIES: [&str; 4] = ["fixed", "uniform", "exponential", "lognormal"];
const MAX_SIGMA: f64 = 3.0;

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Time,
    Size,
    Length,
}

impl Unit {
    fn limit(self) -> u64 {
        match self {
            Self::Time => MAX_WORK.0,
            Self::Size => MAX_VALUE_BYTES,
            Self::Length => MAX_SCAN_LENGTH,
        }
    }

    pub(super) fn single(self, value: &Value) -> Result<u64, String> {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            other => return Err(format!("this takes one value, not this {}", other.type_str())),
        };
        let (number, rule) = match self {
            Self::Time => {
                let time = text.parse::<Nanos>().map_err(|why| why.to_string())?;
                (Some(time.0), format!("a service time is above zero, and at most {MAX_WORK}"))
            }
            Self::Size => {
                let rule = format!(
                    "a size is from 1 byte to {}, as in 100 or \"4KiB\"",
                    ByteSize(self.limit())
                );
                (text.parse::<ByteSize>().ok().map(|size| size.0), rule)
            }
            Self::Length => (
                text.parse().ok(),
                format!("a length is a whole number from 1 to {}", self.limit()),
            ),
        };
        number.filter(|number| (1..=self.limit()).contains(number)).ok_or(rule)
    }

    pub(super) fn amount(self, value: &Value) -> Result<Amount, String> {
        match value {
            Value::Table(table) => Ok(self.distribution(table)?.at_most(self.limit())),
            _ => self.single(value).map(Amount::fixed),
        }
    }

    fn distribution(self, table: &Table) -> Result<Amount, String> {
        if let Some(key) =
            table.keys().find(|key| !FAMILIES.contains(&key.as_str()) && *key != "sigma")
        {
            return Err(format!(
                "unknown key `{key}`: {}",
                spelling::hint(key, FAMILIES.into_iter().chain(["sigma"]))
            ));
        }
        let sigma = table
            .get("sigma")
            .and_then(|sigma| sigma.as_float().or(sigma.as_integer().map(|n| n as f64)));
        let families: Vec<_> =
            FAMILIES.into_iter().filter_map(|family| Some((family, table.get(family)?))).collect();
        match (&families[..], table.len(), sigma) {
            ([("fixed", value)], 1, _) => self.single(value).map(Amount::fixed),
            ([("exponential", mean)], 1, _) => self.single(mean).map(Amount::exponential),
            ([("lognormal", median)], _, Some(sigma @ 0.0..=MAX_SIGMA)) => {
                Ok(Amount::lognormal(self.single(median)?, sigma))
            }
            ([("lognormal", _)], ..) => Err(format!(
                "`lognormal` gives the median, and needs a `sigma` from 0 to {MAX_SIGMA}"
            )),
            ([("uniform", ends)], 1, _) => match ends.as_array().map(Vec::as_slice) {
                Some([least, most]) if self.single(least)? <= self.single(most)? => {
                    Ok(Amount::uniform(self.single(least)?, self.single(most)?))
                }
                _ => Err("`uniform` takes the least and the most, as in [1, 100]".to_owned()),
            },
            _ => Err(format!(
                "give exactly one of {}; only the last has a `sigma`",
                FAMILIES.join(", ")
            )),
        }
    }
}
