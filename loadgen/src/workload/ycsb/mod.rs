//! YCSB's property files, for its core workload (Cooper et al., 2010). Defaults are YCSB's.

mod draws;

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

pub(super) use self::draws::{RequestDistribution, Zipfian, hash};
use super::keys::{KeyFormat, MAX_KEYS};
use super::{
    Amount, Class, KeySpace, MAX_SCAN_LENGTH, MAX_VALUE_BYTES, Popularity, Protocol, Shape, Verb,
    Workload, name_of_file,
};
use crate::{Error, spelling};

/// A class's name, the property with its weight, and the default of that.
const CLASSES: [(&str, &str, f64, Verb); 5] = [
    ("READ", "readproportion", 0.95, Verb::Get),
    ("UPDATE", "updateproportion", 0.05, Verb::Put),
    ("INSERT", "insertproportion", 0.0, Verb::Insert),
    ("SCAN", "scanproportion", 0.0, Verb::Scan),
    ("READ-MODIFY-WRITE", "readmodifywriteproportion", 0.0, Verb::ReadModifyWrite),
];

const PROPORTIONS: RangeInclusive<f64> = 0.0..=1e12;

const SETTINGS: &str = "workload recordcount fieldcount fieldlength minfieldlength \
    fieldlengthdistribution requestdistribution minscanlength maxscanlength scanlengthdistribution \
    insertorder insertstart insertcount operationcount zeropadding";

/// These are about YCSB's own client, about fields, which a key-value store does not see, or about
/// distributions that are refused. So is any name with a dot in it.
const IGNORED: &str = "maxexecutiontime threadcount target db table \
    exporter exportfile measurementtype reportlatencyforeacherror latencytrackederrors dataintegrity \
    readallfields readallfieldsbyname writeallfields fieldnameprefix hotspotdatafraction \
    hotspotopnfraction core_workload_insertion_retry_limit core_workload_insertion_retry_interval";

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
    Ok(Workload::new(name_of_file(path), Protocol::KeyValue(keys), classes))
}

/// Each property's line, name and value.
fn entries(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!'])).map(
        |(number, line)| {
            let (key, rest) = line.split_at(
                line.find(|c: char| c.is_whitespace() || "=:".contains(c)).unwrap_or(line.len()),
            );
            let rest = rest.trim_start();
            let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
            (number, key, value.split('#').next().unwrap_or_default().trim().trim_end_matches(';'))
        },
    )
}

struct Properties<'a> {
    path: &'a Path,
    /// Each property's line and value. If a name is repeated, the last counts, as in YCSB.
    values: HashMap<&'a str, (usize, &'a str)>,
}

impl<'a> Properties<'a> {
    fn parse(path: &'a Path, text: &'a str) -> Result<Self, Error> {
        let known = CLASSES
            .iter()
            .map(|class| class.1)
            .chain(SETTINGS.split(' '))
            .chain(IGNORED.split(' '));
        let mut values = HashMap::new();
        for (line, key, value) in entries(text) {
            if !key.contains('.') && !known.clone().any(|name| name == key) {
                let message = format!("unknown property `{key}`: {}", spelling::hint(key, known));
                return Err(Error::in_file(path, Some(line), message));
            }
            values.insert(key, (line, value));
        }
        Ok(Self { path, values })
    }

    fn check_supported(&self) -> Result<(), Error> {
        let class = self.word("workload", "CoreWorkload");
        if !class.ends_with("CoreWorkload") {
            let message = format!("only YCSB's CoreWorkload is supported, not `{class}`");
            return Err(self.error("workload", message));
        }
        if self.word("insertstart", "0") != "0" {
            return Err(self.error("insertstart", "every client loads all keys, so this must be 0"));
        }
        Ok(())
    }

    /// A record is one value, of the size of all its fields.
    fn keys(&self) -> Result<KeySpace, Error> {
        if !self.values.contains_key("recordcount") {
            return Err(
                self.error("recordcount", "say how many keys to load, as in `recordcount=1000`")
            );
        }
        let is_hashed = match self.word("insertorder", "hashed") {
            "hashed" => true,
            "ordered" => false,
            _ => return Err(self.error("insertorder", "the order is `hashed` or `ordered`")),
        };
        let fields = self.number("fieldcount", 10, 1..=MAX_VALUE_BYTES)?;
        Ok(KeySpace {
            count: self.number("recordcount", 1, 1..=MAX_KEYS)?,
            format: KeyFormat {
                prefix: "user",
                least_digits: self.number("zeropadding", 1, 1..=1_000)?,
                is_hashed,
            },
            value_size: self
                .amount("fieldlength", "constant", 100, MAX_VALUE_BYTES / fields)?
                .sum_of(fields),
        })
    }

    fn request_distribution(&self, loaded: u64) -> Result<RequestDistribution, Error> {
        let own_keys =
            || Ok::<_, Error>(self.number("insertcount", loaded, 1..=u64::MAX)?.min(loaded));
        let name = self.word("requestdistribution", "uniform");
        match name.to_lowercase().as_str() {
            "uniform" => Ok(RequestDistribution::Uniform { keys: own_keys()? }),
            "zipfian" | "zipf" => {
                // YCSB leaves room for twice the inserts that it expects, and for one key more.
                let operations = self.number("operationcount", 0, 0..=u64::MAX)? as f64;
                let inserts = operations * self.number("insertproportion", 0.0, PROPORTIONS)?;
                let room = (2.0 * inserts).min(i32::MAX.into()) as u64 + 1;
                Ok(RequestDistribution::zipfian(own_keys()? + room))
            }
            "latest" => Ok(RequestDistribution::latest(loaded)),
            _ => {
                let hint = spelling::hint(name, ["uniform", "zipfian", "latest"]);
                let message = format!("there is no key distribution `{name}`: {hint}");
                Err(self.error("requestdistribution", message))
            }
        }
    }

    /// The distribution of `subject`. `family` and `most` are its defaults.
    fn amount(
        &self,
        subject: &str,
        family: &'a str,
        most: u64,
        limit: u64,
    ) -> Result<Amount, Error> {
        let upper_name = if subject == "scanlength" { "maxscanlength" } else { subject };
        let most = self.number(upper_name, most.min(limit), 1..=limit)?;
        let least = self.number(&format!("min{subject}"), 1, 1..=most)?;
        let family_name = format!("{subject}distribution");
        match self.word(&family_name, family) {
            "constant" => Ok(Amount::fixed(most)),
            "uniform" => Ok(Amount::uniform(least, most)),
            "zipfian" => Ok(Amount::zipfian(least, most)),
            other => {
                let hint = spelling::hint(other, ["constant", "uniform", "zipfian"]);
                Err(self.error(&family_name, format!("there is no distribution `{other}`: {hint}")))
            }
        }
    }

    fn word(&self, key: &str, default: &'a str) -> &'a str {
        self.values.get(key).map_or(default, |&(_, value)| value)
    }

    fn number<T>(&self, key: &str, default: T, range: RangeInclusive<T>) -> Result<T, Error>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(&(_, text)) = self.values.get(key) else { return Ok(default) };
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            self.error(
                key,
                format!("`{key}` is a plain number from {least} to {most}, not `{text}`"),
            )
        })
    }

    fn error(&self, key: &str, message: impl ToString) -> Error {
        Error::in_file(self.path, self.values.get(key).map(|&(line, _)| line), message)
    }
}

#[cfg(test)]
mod tests;
