//! Workload files in TOML.

mod keyed;
mod payloads;
mod quantities;
mod schema;

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use concord_base::Nanos;
use concord_text::text_file;
use toml::Spanned;

use self::keyed::Keys;
use self::quantities::Unit;
use super::{
    Amount, Arrivals, Class, Payload, Protocol, Shape, Workload, check_class_name, check_objective,
    name_of_file,
};
use crate::{Error, Objective, toml_file};

const VERSION: u32 = 1;
const MAX_WEIGHT: f64 = 1e12;

pub(super) fn read(path: &Path, text: &str) -> Result<Workload, Error> {
    Reader { path, text, payloads: Vec::new(), total_bytes: 0 }.workload()
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    payloads: Vec<Payload>,
    total_bytes: usize,
}

impl Reader<'_> {
    fn workload(mut self) -> Result<Workload, Error> {
        let file: schema::File = toml_file::parse(self.path, self.text, VERSION)?;
        let Some(first) = file.class.first() else {
            return Err(self.error(0..0, "a workload needs at least one `[[class]]`"));
        };
        self.forbid(&file.keys, first.op.is_none(), "`[keys]` is for classes that have an `op`")?;
        self.forbid(
            &file.preload.first().map(|one| Spanned::new(one.span(), ())),
            first.payloads.is_none(),
            "`preload` is for classes that have `payloads`",
        )?;
        let key_table = file.keys.map(Spanned::into_inner).unwrap_or_default();
        let keys = self.keys(&key_table)?;
        let preload = self.add_payloads(&file.preload, None)?.len();
        let mut classes = Vec::new();
        for class in &file.class {
            if (class.op.is_some(), class.payloads.is_some())
                != (first.op.is_some(), first.payloads.is_some())
            {
                let rule = "classes are of one kind: all with `payloads`, all with `op`, or all with neither";
                return Err(self.error(class.name.span(), rule));
            }
            classes.push(self.class(class, &classes, &keys)?);
        }
        self.forbid(
            &key_table.skew,
            !classes.iter().any(keyed::is_skewed),
            "`skew` is for keys whose `distribution` is zipf or latest, and no class draws such keys",
        )?;
        let protocol = match (&first.op, &first.payloads) {
            (Some(_), _) => Protocol::KeyValue(keys.space),
            (_, Some(_)) => {
                Protocol::Opaque { payloads: std::mem::take(&mut self.payloads), preload }
            }
            _ => Protocol::Synthetic,
        };
        let name = file
            .name
            .filter(|name| !name.trim().is_empty())
            .unwrap_or_else(|| name_of_file(self.path));
        let mut workload = Workload::new(name, protocol, classes);
        if !file.objectives.is_empty() {
            workload.objectives = self.objectives(&file.objectives, &workload.classes)?;
        }
        if let Some(name) = file.arrivals {
            workload.arrivals =
                Arrivals::named(name.get_ref()).map_err(|why| self.error(name.span(), why))?;
        }
        Ok(workload)
    }

    fn class(
        &mut self,
        class: &schema::Class,
        earlier: &[Class],
        keys: &Keys,
    ) -> Result<Class, Error> {
        let name = class.name.get_ref().trim();
        check_class_name(name, earlier.len()).map_err(|why| self.error(class.name.span(), why))?;
        if earlier.iter().any(|class| class.name == name) {
            return Err(self.error(class.name.span(), format!("there is already a class `{name}`")));
        }
        let weight = class.weight.as_ref().map_or(Ok(1.0), |weight| self.weight(weight))?;
        let made = Class::new(name, weight, self.shape(class, keys)?);
        match class.service_time.as_ref().filter(|_| made.service_time.is_none()) {
            Some(time) => {
                let time = Unit::Time
                    .single(time.get_ref())
                    .map_err(|why| self.error(time.span(), why))?;
                Ok(Class { service_time: Some(Nanos(time)), ..made })
            }
            None => Ok(made),
        }
    }

    fn shape(&mut self, class: &schema::Class, keys: &Keys) -> Result<Shape, Error> {
        self.forbid(
            &class.expect,
            class.payloads.is_none(),
            "`expect` is for a class with `payloads`",
        )?;
        self.forbid(
            &class.payloads,
            class.op.is_some(),
            "a class has `payloads` or an `op`, not both",
        )?;
        if let Some(op) = &class.op {
            return self.keyed(class, op, keys);
        }
        self.forbid(
            &class.distribution,
            true,
            "`distribution` is that of keys, for a class with an `op`",
        )?;
        self.forbid(&class.value_size, true, "`value_size` is for a class with an `op`")?;
        self.forbid(&class.length, true, "`length` is for a class with an `op`")?;
        let needs = |reader: &Self, what| {
            reader.error(
                class.name.span(),
                format!("the class `{}` needs {what}", class.name.get_ref()),
            )
        };
        match class.payloads.as_ref().map(Spanned::get_ref) {
            Some(payloads) if payloads.is_empty() => Err(needs(self, "at least one of `payloads`")),
            Some(payloads) => {
                let expected_reply =
                    class.expect.as_ref().map(|reply| self.reply(reply)).transpose()?;
                self.add_payloads(payloads, expected_reply).map(Shape::OneOf)
            }
            None => (self.amount(&class.service_time, Unit::Time)?.map(Shape::Work))
                .ok_or_else(|| needs(self, "`payloads`, an `op` or a `service_time`")),
        }
    }

    /// Refuses a key that would have no effect.
    fn forbid<T>(
        &self,
        value: &Option<Spanned<T>>,
        is_misplaced: bool,
        rule: &str,
    ) -> Result<(), Error> {
        value
            .as_ref()
            .filter(|_| is_misplaced)
            .map_or(Ok(()), |value| Err(self.error(value.span(), rule)))
    }

    fn amount(
        &self,
        quantity: &Option<schema::Quantity>,
        unit: Unit,
    ) -> Result<Option<Amount>, Error> {
        let read = |quantity: &schema::Quantity| {
            unit.amount(quantity.get_ref()).map_err(|why| self.error(quantity.span(), why))
        };
        quantity.as_ref().map(read).transpose()
    }

    fn weight(&self, weight: &Spanned<f64>) -> Result<f64, Error> {
        match *weight.get_ref() {
            value if value > 0.0 && value <= MAX_WEIGHT => Ok(value),
            _ => Err(self
                .error(weight.span(), format!("a weight is above 0 and at most {MAX_WEIGHT:e}"))),
        }
    }

    fn objectives(
        &self,
        texts: &[Spanned<String>],
        classes: &[Class],
    ) -> Result<Vec<Objective>, Error> {
        let objective = |text: &Spanned<String>| {
            let objective = text.get_ref().parse().map_err(|why| self.error(text.span(), why))?;
            check_objective(&objective, classes).map_err(|why| self.error(text.span(), why))?;
            Ok(objective)
        };
        texts.iter().map(objective).collect()
    }

    fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        let line = text_file::line_at(self.text.as_bytes(), span.start);
        Error::in_file(self.path, Some(line), message)
    }
}

#[cfg(test)]
mod tests;
