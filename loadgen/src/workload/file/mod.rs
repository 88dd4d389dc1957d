//! Workload files in TOML.

mod http;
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
    let file: schema::File = toml_file::parse(path, text, VERSION)?;
    let Some(kind) = file.class.first().map(Kind::of) else {
        return Err(Error::in_file(path, Some(1), "a workload needs at least one `[[class]]`"));
    };
    let has_templates = kind == Kind::Http || kind == Kind::Payloads && file.keys.is_some();
    Reader { path, text, kind, has_templates, payloads: Vec::new(), total_bytes: 0 }.workload(file)
}

/// What the classes of a file are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Synthetic,
    KeyValue,
    Payloads,
    Http,
}

impl Kind {
    fn of(class: &schema::Class) -> Self {
        match (&class.path, &class.op, &class.payloads) {
            (Some(_), ..) => Self::Http,
            (_, Some(_), _) => Self::KeyValue,
            (.., Some(_)) => Self::Payloads,
            _ => Self::Synthetic,
        }
    }
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    kind: Kind,
    /// Whether `{key}` in a text stands for a number.
    has_templates: bool,
    payloads: Vec<Payload>,
    total_bytes: usize,
}

impl Reader<'_> {
    fn workload(mut self, file: schema::File) -> Result<Workload, Error> {
        let kind = self.kind;
        self.forbid(
            &file.keys,
            kind == Kind::Synthetic,
            "`[keys]` is for classes that have an `op`, a `path` or `payloads`",
        )?;
        self.forbid(
            &file.preload.first().map(|one| Spanned::new(one.span(), ())),
            kind != Kind::Payloads,
            "`preload` is for classes that have `payloads`",
        )?;
        let key_span = file.keys.as_ref().map(|keys| Spanned::new(keys.span(), ()));
        let key_table = file.keys.map(Spanned::into_inner).unwrap_or_default();
        self.forbid(
            &key_table.size,
            self.has_templates,
            "`{key}` is a plain number, which has no `size`",
        )?;
        self.forbid(
            &key_table.value_size,
            self.has_templates,
            "`value_size` is for classes that have an `op`",
        )?;
        let keys = self.keys(&key_table)?;
        let preload = self.add_payloads(&file.preload, None)?.len();
        let mut classes = Vec::new();
        for class in &file.class {
            if Kind::of(class) != kind {
                let rule = "classes are of one kind: all with a `path`, all with `payloads`, all with an `op`, or all with none";
                return Err(self.error(class.name.span(), rule));
            }
            classes.push(self.class(class, &classes, &keys)?);
        }
        self.forbid(
            &key_span,
            kind == Kind::Payloads && !self.payloads.iter().any(Payload::has_key),
            "`[keys]` has no effect, as no `text` has `{key}`",
        )?;
        self.forbid(
            &key_table.skew,
            !classes.iter().any(keyed::is_skewed),
            "`skew` is for keys whose `distribution` is zipf or latest, and no class draws such keys",
        )?;
        let has_unfilled_key = self.payloads.iter().any(|payload| {
            !self.has_templates
                && memchr::memmem::find(&payload.bytes.filled(0), b"{key}").is_some()
        });
        let protocol = match kind {
            Kind::Synthetic => Protocol::Synthetic,
            Kind::KeyValue => Protocol::KeyValue(keys.space),
            Kind::Payloads | Kind::Http => Protocol::Opaque {
                payloads: std::mem::take(&mut self.payloads),
                preload,
                keys: keys.space.count,
            },
        };
        let name = file
            .name
            .filter(|name| !name.trim().is_empty())
            .unwrap_or_else(|| name_of_file(self.path));
        let mut workload = Workload::new(name, protocol, classes);
        if has_unfilled_key {
            workload
                .notes
                .push("`{key}` is sent as it stands, since the file has no `[keys]`".to_owned());
        }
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
        self.forbid_other_kinds(class)?;
        if let Some(op) = &class.op {
            return self.keyed(class, op, keys);
        }
        let needs = |reader: &Self, what| {
            reader.error(
                class.name.span(),
                format!("the class `{}` needs {what}", class.name.get_ref()),
            )
        };
        let payloads = match (&class.path, class.payloads.as_ref().map(Spanned::get_ref)) {
            (Some(path), _) => {
                self.payloads.push(self.http(class, path)?);
                self.payloads.len() - 1..self.payloads.len()
            }
            (_, Some(payloads)) if payloads.is_empty() => {
                return Err(needs(self, "at least one of `payloads`"));
            }
            (_, Some(payloads)) => {
                let expected =
                    class.expect.as_ref().map(|reply| self.expected(reply)).transpose()?;
                self.add_payloads(payloads, expected)?
            }
            (None, None) => {
                let work = self.amount(&class.service_time, Unit::Time)?.map(Shape::Work);
                return work.ok_or_else(|| {
                    needs(self, "a `path`, `payloads`, an `op` or a `service_time`")
                });
            }
        };
        let popularity = self.has_templates.then(|| self.popularity(&class.distribution, keys));
        Ok(Shape::OneOf { payloads, popularity: popularity.transpose()? })
    }

    fn forbid_other_kinds(&self, class: &schema::Class) -> Result<(), Error> {
        const ONLY_ONE: &str = "a class has only one of a `path`, `payloads` and an `op`";
        let [is_keyed, is_own, is_http] =
            [Kind::KeyValue, Kind::Payloads, Kind::Http].map(|kind| self.kind == kind);
        self.forbid(&class.op, !is_keyed, ONLY_ONE)?;
        self.forbid(&class.payloads, !is_own, ONLY_ONE)?;
        self.forbid(
            &class.expect,
            !is_own && !is_http,
            "`expect` is for a class with `payloads` or a `path`",
        )?;
        self.forbid(
            &class.distribution,
            !is_keyed && !self.has_templates,
            "`distribution` is that of keys, for a class with an `op` or with `{key}`",
        )?;
        self.forbid(&class.value_size, !is_keyed, "`value_size` is for a class with an `op`")?;
        self.forbid(&class.length, !is_keyed, "`length` is for a class with an `op`")?;
        self.forbid(&class.method, !is_http, "`method` is for a class with a `path`")?;
        self.forbid(&class.headers, !is_http, "`headers` is for a class with a `path`")?;
        self.forbid(&class.body, !is_http, "`body` is for a class with a `path`")?;
        self.forbid(&class.status, !is_http, "`status` is for a class with a `path`")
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
