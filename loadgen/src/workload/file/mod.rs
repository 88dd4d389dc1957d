//! Workload files: the user's own payloads, in TOML.

mod schema;

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use concord_dispatcher::Nanos;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::{Class, DEFAULT_OBJECTIVE, Payload, Protocol, Shape, Workload, check_objective};
use crate::{Error, Objective, text_file};

const VERSION: i64 = 1;
const MAX_CLASSES: usize = 64;
const MAX_WEIGHT: f64 = 1e12;
/// For one payload, or one expected reply.
const MAX_PAYLOAD_MIB: usize = 1;
const MAX_TOTAL_MIB: usize = 256;

pub(super) fn read(path: &Path) -> Result<Workload, Error> {
    let text = text_file::read(path)?;
    Reader { path, text: &text, payloads: Vec::new(), total_bytes: 0 }.workload()
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    payloads: Vec<Payload>,
    total_bytes: usize,
}

impl Reader<'_> {
    fn workload(mut self) -> Result<Workload, Error> {
        // First, since another version's keys would be reported as misspellings.
        let version = self.parse::<schema::Versioned>()?.version;
        if let Some(other) = version.as_ref().filter(|version| *version.get_ref() != VERSION) {
            let message = format!("this release reads version {VERSION}, not {}", other.get_ref());
            return Err(self.error(other.span(), message));
        }
        let file: schema::File = self.parse()?;
        if version.is_none() {
            return Err(self.error(0..0, format!("start the file with `version = {VERSION}`")));
        }
        if file.class.is_empty() {
            return Err(self.error(0..0, "a workload needs at least one `[[class]]`"));
        }
        let preload = self.add_payloads(&file.preload, None)?.len();
        let mut classes = Vec::new();
        for class in &file.class {
            classes.push(self.class(class, &classes)?);
        }
        let stem = || self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Workload {
            name: file.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(stem),
            objectives: self.objectives(&file.objectives, &classes)?,
            classes,
            protocol: Protocol::Opaque { payloads: self.payloads, preload },
            advised_quantum: None,
        })
    }

    fn class(&mut self, class: &schema::Class, earlier: &[Class]) -> Result<Class, Error> {
        let name = class.name.get_ref().trim();
        let refuse = |message: String| Err(self.error(class.name.span(), message));
        if earlier.len() == MAX_CLASSES {
            return refuse(format!("a workload has at most {MAX_CLASSES} classes"));
        }
        if name.is_empty() || name.contains(|c: char| c.is_control() || "<≤".contains(c)) {
            return refuse(format!("{name:?} cannot name a class in an objective: choose a word"));
        }
        if earlier.iter().any(|class| class.name == name) {
            return refuse(format!("there is already a class `{name}`"));
        }
        if class.payloads.is_empty() {
            return refuse(format!("the class `{name}` needs at least one of `payloads`"));
        }
        let expected_reply = class.expect.as_ref().map(|reply| self.reply(reply)).transpose()?;
        Ok(Class {
            name: name.to_owned(),
            weight: class.weight.as_ref().map_or(Ok(1.0), |weight| self.weight(weight))?,
            shape: Shape::OneOf(self.add_payloads(&class.payloads, expected_reply)?),
            service_time: class.service_time.as_ref().map(|time| self.time(time)).transpose()?,
        })
    }

    fn weight(&self, weight: &Spanned<f64>) -> Result<f64, Error> {
        match *weight.get_ref() {
            value if value > 0.0 && value <= MAX_WEIGHT => Ok(value),
            _ => Err(self
                .error(weight.span(), format!("a weight is above 0 and at most {MAX_WEIGHT:e}"))),
        }
    }

    fn time(&self, time: &Spanned<toml::Value>) -> Result<Nanos, Error> {
        let parsed = match time.get_ref() {
            toml::Value::String(text) => text.parse(),
            _ => self.text[time.span()].parse(),
        };
        match parsed {
            Ok(Nanos::ZERO) => Err(self.error(time.span(), "a service time is above zero")),
            parsed => parsed.map_err(|why| self.error(time.span(), why)),
        }
    }

    fn objectives(
        &self,
        texts: &[Spanned<String>],
        classes: &[Class],
    ) -> Result<Vec<Objective>, Error> {
        if texts.is_empty() {
            return Ok(vec![DEFAULT_OBJECTIVE.parse().expect("the default objective parses")]);
        }
        let objective = |text: &Spanned<String>| {
            let objective = text.get_ref().parse().map_err(|why| self.error(text.span(), why))?;
            check_objective(&objective, classes).map_err(|why| self.error(text.span(), why))?;
            Ok(objective)
        };
        texts.iter().map(objective).collect()
    }

    /// Returns where in `self.payloads` they are.
    fn add_payloads(
        &mut self,
        payloads: &[Spanned<schema::Payload>],
        class_reply: Option<Vec<u8>>,
    ) -> Result<Range<usize>, Error> {
        let first = self.payloads.len();
        for payload in payloads {
            let schema::Payload { text, hex, file, expect } = payload.get_ref();
            let bytes = self.bytes(payload.span(), text, hex, file)?;
            let own_reply = expect.as_ref().map(|reply| self.reply(reply)).transpose()?;
            let expected_reply = own_reply.or_else(|| class_reply.clone());
            self.total_bytes += bytes.len() + expected_reply.as_ref().map_or(0, Vec::len);
            if self.total_bytes > MAX_TOTAL_MIB << 20 {
                let message = format!("payloads and replies pass {MAX_TOTAL_MIB} MiB in all");
                return Err(self.error(payload.span(), message));
            }
            self.payloads.push(Payload { bytes, expected_reply });
        }
        Ok(first..self.payloads.len())
    }

    fn reply(&self, reply: &Spanned<schema::Reply>) -> Result<Vec<u8>, Error> {
        let schema::Reply { text, hex, file } = reply.get_ref();
        self.bytes(reply.span(), text, hex, file)
    }

    fn bytes(
        &self,
        span: Range<usize>,
        text: &Option<String>,
        hex: &Option<String>,
        file: &Option<String>,
    ) -> Result<Vec<u8>, Error> {
        let bytes = match (text, hex, file) {
            (Some(text), None, None) => Ok(text.clone().into_bytes()),
            (None, Some(digits), None) => {
                let digits = digits.split_whitespace().map(|word| word.trim_start_matches("0x"));
                hex::decode(digits.collect::<String>())
                    .map_err(|why| format!("`hex` takes two hexadecimal digits a byte ({why})"))
            }
            (None, None, Some(file)) => {
                let path = self.path.with_file_name("").join(file);
                text_file::read_bytes(&path, MAX_PAYLOAD_MIB)
                    .map_err(|why| format!("cannot use {}: {why}", path.display()))
            }
            _ => Err("give exactly one of `text`, `hex` and `file`".to_owned()),
        };
        match bytes {
            Ok(bytes) if bytes.len() > MAX_PAYLOAD_MIB << 20 => {
                Err(self.error(span, format!("this is over the limit of {MAX_PAYLOAD_MIB} MiB")))
            }
            bytes => bytes.map_err(|why| self.error(span, why)),
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(self.text).map_err(|why| {
            let span = why.span().unwrap_or(0..0);
            let line_number = text_file::line_at(self.text.as_bytes(), span.start);
            let line = self.text.lines().nth(line_number - 1).unwrap_or_default();
            self.error(span, schema::reword(why.message()) + schema::paste_hint(line))
        })
    }

    fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        let line = text_file::line_at(self.text.as_bytes(), span.start);
        Error::in_file(self.path, Some(line), message)
    }
}

#[cfg(test)]
mod tests;
