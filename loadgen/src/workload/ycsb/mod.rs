//! YCSB's property files, for its core workload (Cooper et al., 2010). Defaults are YCSB's.

mod draws;
mod properties;

use std::ops::RangeInclusive;
use std::path::Path;

pub(super) use self::draws::{RequestDistribution, Zipfian, hash};
use self::properties::{Properties, entries};
use super::keys::{KeyFormat, MAX_KEYS};
use super::{
    Amount, Class, KeySpace, MAX_SCAN_LENGTH, MAX_VALUE_BYTES, Popularity, Protocol, Shape, Verb,
    Workload, name_of_file,
};
use crate::{Error, spelling};

/// A class's name, the property with its weight, and the default of that.
const CLASSES: [(&str, &str, f64, Verb); 6] = [
    ("READ", "readproportion", 0.95, Verb::Get),
    ("UPDATE", "updateproportion", 0.05, Verb::Put),
    ("INSERT", "insertproportion", 0.0, Verb::Insert),
    ("SCAN", "scanproportion", 0.0, Verb::Scan),
    ("READ-MODIFY-WRITE", "readmodifywriteproportion", 0.0, Verb::ReadModifyWrite),
    ("DELETE", "deleteproportion", 0.0, Verb::Delete),
];

const PROPORTIONS: RangeInclusive<f64> = 0.0..=1e12;

const DISTRIBUTIONS: [&str; 6] =
    ["uniform", "zipfian", "latest", "hotspot", "exponential", "sequential"];
const MAX_PREFIX_BYTES: usize = 1_000;

pub(super) fn is_likely(text: &str) -> bool {
    let is_telling =
        |key: &str| key.ends_with("proportion") || ["recordcount", "workload"].contains(&key);
    entries(text).any(|(_, key, _)| is_telling(&key.to_lowercase()))
}

pub(super) fn read(path: &Path, text: &str) -> Result<Workload, Error> {
    let file = Properties::parse(path, text)?;
    file.check_supported()?;
    let keys = file.keys()?;
    let popularity = Popularity::Ycsb(file.request_distribution(keys.count)?);
    let length = file.amount("scanlength", "uniform", 1_000, MAX_SCAN_LENGTH)?;
    let mut classes = Vec::new();
    for (name, property, default, verb) in CLASSES {
        let amount = if verb == Verb::Scan { &length } else { &keys.value_size }.clone();
        let weight = file.number(property, default, PROPORTIONS)?;
        if weight > 0.0 {
            classes.push(Class::new(name, weight, Shape::Keyed { verb, popularity, amount }));
        }
    }
    if classes.is_empty() {
        return Err(file.error("readproportion", "every proportion is zero"));
    }
    Ok(Workload::new(name_of_file(path), Protocol::KeyValue(keys), classes)
        .ignoring("properties", &file.ignored()))
}

impl Properties<'_> {
    fn check_supported(&self) -> Result<(), Error> {
        match self.word("workload") {
            Some(class)
                if !class.ends_with("CoreWorkload") && !class.eq_ignore_ascii_case("core") =>
            {
                Err(self.error(
                    "workload",
                    format!("only YCSB's CoreWorkload is supported, not `{class}`"),
                ))
            }
            _ => Ok(()),
        }
    }

    /// A record is one value, of the size of all its fields.
    fn keys(&self) -> Result<KeySpace, Error> {
        if self.word("recordcount").is_none() {
            return Err(
                self.error("recordcount", "say how many keys to load, as in `recordcount=1000`")
            );
        }
        let is_hashed = match self.word("insertorder").unwrap_or("hashed") {
            "hashed" => true,
            "ordered" => false,
            _ => return Err(self.error("insertorder", "the order is `hashed` or `ordered`")),
        };
        let prefix = self.word("keyprefix").unwrap_or("user");
        if prefix.len() > MAX_PREFIX_BYTES {
            return Err(
                self.error("keyprefix", format!("a prefix has at most {MAX_PREFIX_BYTES} bytes"))
            );
        }
        let fields = self.number("fieldcount", 10, 1..=MAX_VALUE_BYTES)?;
        Ok(KeySpace {
            count: self.number("recordcount", 1, 1..=MAX_KEYS)?,
            format: KeyFormat {
                prefix: prefix.to_owned(),
                least_digits: self.number("zeropadding", 1, 1..=1_000)?,
                is_hashed,
            },
            value_size: self
                .amount("fieldlength", "constant", 100, MAX_VALUE_BYTES / fields)?
                .sum_of(fields),
        })
    }

    fn request_distribution(&self, loaded: u64) -> Result<RequestDistribution, Error> {
        let first = self.number("insertstart", 0, 0..=loaded - 1)?;
        let keys = || {
            Ok::<_, Error>(self.number("insertcount", loaded, 1..=u64::MAX)?.min(loaded - first))
        };
        let name = self.word("requestdistribution").unwrap_or("uniform");
        match name.to_lowercase().as_str() {
            "uniform" => Ok(RequestDistribution::Uniform { first, keys: keys()? }),
            "sequential" => Ok(RequestDistribution::Sequential { first, keys: keys()? }),
            "hotspot" => Ok(RequestDistribution::Hotspot {
                first,
                keys: keys()?,
                hot_keys: (keys()? as f64 * self.number("hotspotdatafraction", 0.2, 0.0..=1.0)?)
                    as u64,
                hot_share: self.number("hotspotopnfraction", 0.8, 0.0..=1.0)?,
            }),
            "zipfian" | "zipf" => {
                // YCSB leaves room for twice the inserts that it expects, and for one key more.
                let operations = self.number("operationcount", 0, 0..=u64::MAX)? as f64;
                let inserts = operations * self.number("insertproportion", 0.0, PROPORTIONS)?;
                let room = (2.0 * inserts).min(i32::MAX.into()) as u64 + 1;
                Ok(RequestDistribution::zipfian(first, keys()? + room, self.skew()?))
            }
            "latest" => Ok(RequestDistribution::Latest(Zipfian::new(loaded - 1, self.skew()?))),
            "exponential" => {
                // That percentage of the draws is among that fraction of the keys.
                let percentage: f64 = self.number("exponential.percentile", 95.0, 0.001..=100.0)?;
                let fraction = self.number("exponential.frac", 6.0 / 7.0, 0.0..=1_000.0)?;
                let mean_age = loaded as f64 * fraction / -(1.0 - percentage / 100.0).ln();
                Ok(RequestDistribution::Exponential { mean_age })
            }
            _ => {
                let hint = spelling::hint(name, DISTRIBUTIONS);
                let message = format!("there is no key distribution `{name}`: {hint}");
                Err(self.error("requestdistribution", message))
            }
        }
    }

    fn skew(&self) -> Result<f64, Error> {
        match self.number("zipfianconstant", Zipfian::USUAL_SKEW, 0.0..=10.0)? {
            1.0 => Err(self
                .error("zipfianconstant", "YCSB's formula fails for a constant of 1: use 0.999")),
            skew => Ok(skew),
        }
    }

    /// The distribution of `subject`. `family` and `most` are its defaults.
    fn amount(&self, subject: &str, family: &str, most: u64, limit: u64) -> Result<Amount, Error> {
        let upper_name = if subject == "scanlength" { "maxscanlength" } else { subject };
        let most = self.number(upper_name, most.min(limit), 1..=limit)?;
        let least = self.number(&format!("min{subject}"), 1, 1..=most)?;
        let family_name = format!("{subject}distribution");
        match self.word(&family_name).unwrap_or(family) {
            "constant" => Ok(Amount::fixed(most)),
            "uniform" => Ok(Amount::uniform(least, most)),
            "zipfian" => Ok(Amount::zipfian(least, most)),
            other => {
                let hint = spelling::hint(other, ["constant", "uniform", "zipfian"]);
                Err(self.error(&family_name, format!("there is no distribution `{other}`: {hint}")))
            }
        }
    }
}

#[cfg(test)]
mod tests;
