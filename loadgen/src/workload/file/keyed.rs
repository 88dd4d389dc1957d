//! The `[keys]` table, and the classes that use it.

use std::ops::RangeInclusive;

use toml::Spanned;

use super::quantities::Unit;
use super::{Reader, schema};
use crate::Error;
use crate::workload::keys::{KeyFormat, MAX_KEYS};
use crate::workload::{
    Amount, Class, DEFAULT_KEYS, DEFAULT_VALUE_BYTES, KeySpace, MAX_KEY_BYTES, Popularity, Shape,
    Verb,
};

const DEFAULT_KEY_BYTES: u64 = 16;
const DEFAULT_SKEW: f64 = 0.99;
const MAX_SKEW: f64 = 10.0;

pub(super) struct Keys {
    pub(super) space: KeySpace,
    skew: f64,
    popularity: Popularity,
}

pub(super) fn is_skewed(class: &Class) -> bool {
    matches!(
        class.shape,
        Shape::Keyed { popularity, .. } | Shape::OneOf { popularity: Some(popularity), .. } if popularity != Popularity::Uniform
    )
}

impl Reader<'_> {
    pub(super) fn keys(&self, table: &schema::Keys) -> Result<Keys, Error> {
        let count = self.whole(&table.count, "the number of keys", DEFAULT_KEYS, 1..=MAX_KEYS)?;
        let shortest = (KeyFormat::PREFIX.len() + (count - 1).to_string().len()) as u64;
        let size = self.whole(
            &table.size,
            "the size of these keys",
            DEFAULT_KEY_BYTES,
            shortest..=MAX_KEY_BYTES,
        )?;
        let skew = match &table.skew {
            Some(skew) if !(0.0..=MAX_SKEW).contains(skew.get_ref()) => {
                return Err(self.error(skew.span(), format!("the skew is from 0 to {MAX_SKEW}")));
            }
            skew => skew.as_ref().map_or(DEFAULT_SKEW, |skew| *skew.get_ref()),
        };
        let value_size = self
            .amount(&table.value_size, Unit::Size)?
            .unwrap_or(Amount::fixed(DEFAULT_VALUE_BYTES));
        let space = KeySpace { count, format: KeyFormat::sized(size as usize), value_size };
        let keys = Keys { space, skew, popularity: Popularity::Uniform };
        Ok(Keys { popularity: self.popularity(&table.distribution, &keys)?, ..keys })
    }

    pub(super) fn keyed(
        &self,
        class: &schema::Class,
        op: &Spanned<String>,
        keys: &Keys,
    ) -> Result<Shape, Error> {
        let verb = Verb::named(op.get_ref().trim()).map_err(|why| self.error(op.span(), why))?;
        self.forbid(&class.value_size, !verb.writes_value(), "only a write has a `value_size`")?;
        self.forbid(&class.length, verb != Verb::Scan, "only a scan has a `length`")?;
        self.forbid(
            &class.distribution,
            verb == Verb::Insert || verb == Verb::Scan && class.length.is_none(),
            "an insert, or a scan without a `length`, draws no key from a `distribution`",
        )?;
        let amount = match (verb, self.amount(&class.length, Unit::Length)?) {
            (Verb::Scan, None) => return Ok(Shape::ScanAll),
            (_, Some(length)) => length,
            _ => {
                self.amount(&class.value_size, Unit::Size)?.unwrap_or(keys.space.value_size.clone())
            }
        };
        Ok(Shape::Keyed { verb, popularity: self.popularity(&class.distribution, keys)?, amount })
    }

    pub(super) fn popularity(
        &self,
        name: &Option<Spanned<String>>,
        keys: &Keys,
    ) -> Result<Popularity, Error> {
        let Some(name) = name else { return Ok(keys.popularity) };
        Popularity::named(name.get_ref().trim(), keys.space.count, keys.skew)
            .map_err(|why| self.error(name.span(), why))
    }

    fn whole(
        &self,
        number: &Option<Spanned<i64>>,
        what: &str,
        default: u64,
        range: RangeInclusive<u64>,
    ) -> Result<u64, Error> {
        let Some(number) = number else { return Ok(default) };
        let rule = || {
            self.error(
                number.span(),
                format!("{what} is from {} to {}", range.start(), range.end()),
            )
        };
        u64::try_from(*number.get_ref())
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(rule)
    }
}
