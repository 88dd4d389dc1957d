//! The names and values in a property file.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use indexmap::IndexMap;

use super::CLASSES;
use crate::{Error, spelling};

/// The properties that decide the load, besides each class's proportion.
const SETTINGS: &str = "workload recordcount fieldcount fieldlength minfieldlength \
    fieldlengthdistribution requestdistribution minscanlength maxscanlength scanlengthdistribution \
    insertorder insertstart insertcount operationcount zeropadding keyprefix zipfianconstant \
    hotspotdatafraction hotspotopnfraction exponential.percentile exponential.frac";

/// Names that ports of YCSB have for those.
const ALIASES: [(&str, &str); 3] = [
    ("field_len_dist", "fieldlengthdistribution"),
    ("zipfian_const", "zipfianconstant"),
    ("zipfianconst", "zipfianconstant"),
];

const MAX_PROPERTIES: usize = 10_000;

/// Each property's line, name and value.
pub(super) fn entries(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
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

fn honoured() -> impl Iterator<Item = &'static str> {
    CLASSES.iter().map(|class| class.1).chain(SETTINGS.split(' '))
}

pub(super) struct Properties<'a> {
    path: &'a Path,
    /// Each property's line and value. If a name is repeated, the last counts, as in YCSB.
    values: IndexMap<&'a str, (usize, &'a str)>,
}

impl<'a> Properties<'a> {
    pub(super) fn parse(path: &'a Path, text: &'a str) -> Result<Self, Error> {
        let mut values = IndexMap::new();
        for (count, (line, key, value)) in entries(text).enumerate() {
            let key =
                ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |&(_, name)| name);
            let problem = match spelling::misspelt(key, honoured()) {
                _ if count == MAX_PROPERTIES => {
                    format!("a file has at most {MAX_PROPERTIES} properties")
                }
                Some(meant) if meant != key => {
                    format!("unknown property `{key}`: did you mean `{meant}`?")
                }
                None if key.ends_with("proportion") && value.parse() != Ok(0.0) => {
                    let hint = spelling::hint(key, CLASSES.map(|class| class.1));
                    format!("`{key}` is for an operation that cannot be sent: {hint}")
                }
                _ => {
                    values.insert(key, (line, value));
                    continue;
                }
            };
            return Err(Error::in_file(path, Some(line), problem));
        }
        Ok(Self { path, values })
    }

    /// They are about YCSB's own client, about a database's driver, or about fields, which a key-value store does not see.
    pub(super) fn ignored(&self) -> Vec<&'a str> {
        self.values.keys().copied().filter(|key| !honoured().any(|name| name == *key)).collect()
    }

    pub(super) fn word(&self, key: &str) -> Option<&'a str> {
        self.values.get(key).map(|&(_, value)| value)
    }

    pub(super) fn number<T>(
        &self,
        key: &str,
        default: T,
        range: RangeInclusive<T>,
    ) -> Result<T, Error>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(text) = self.word(key) else { return Ok(default) };
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            self.error(
                key,
                format!("`{key}` is a plain number from {least} to {most}, not `{text}`"),
            )
        })
    }

    pub(super) fn error(&self, key: &str, message: impl ToString) -> Error {
        Error::in_file(self.path, self.values.get(key).map(|&(line, _)| line), message)
    }
}
