//! What to send: weighted classes of requests, and when.

mod arrivals;
mod builtin;
mod file;
mod generator;

use std::ops::Range;
use std::path::Path;

use concord_dispatcher::Nanos;

pub(crate) use self::arrivals::poisson;
pub(crate) use self::generator::{ENTRY_BYTES, Generator, Origin, Request};
use crate::{Error, Objective, spelling};

/// A mix of request classes, with the objectives that it is normally held to.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub(crate) name: String,
    pub(crate) classes: Vec<Class>,
    pub(crate) protocol: Protocol,
    pub(crate) objectives: Vec<Objective>,
    pub(crate) advised_quantum: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) weight: f64,
    pub(crate) shape: Shape,
    /// The mean time of a request without probes or interruptions, if it is known beforehand.
    pub(crate) service_time: Option<Nanos>,
}

/// How the requests of a class are made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    FixedWork(Nanos),
    ExponentialWork {
        mean: Nanos,
    },
    Get,
    Put,
    Delete,
    ScanAll,
    /// Any one of these [`Protocol::Opaque`] payloads.
    OneOf(Range<usize>),
}

/// What the payloads mean, and so how replies are checked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Protocol {
    Synthetic,
    KeyValue,
    /// The user's own payloads, of which the first `preload` are sent before the clock starts.
    Opaque {
        payloads: Vec<Payload>,
        preload: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Payload {
    pub(crate) bytes: Vec<u8>,
    pub(crate) expected_reply: Option<Vec<u8>>,
}

impl Workload {
    /// The built-in workload of that name, or else the workload file at that path.
    pub fn find(name_or_path: &str) -> Result<Self, Error> {
        if let Some(workload) = builtin::all().find(|workload| workload.name == name_or_path) {
            return Ok(workload);
        }
        let path = Path::new(name_or_path);
        if path.exists() || name_or_path.contains(['/', '.']) {
            return file::read(path);
        }
        let names = Self::builtin_names();
        let hint = spelling::hint(name_or_path, names.iter().map(String::as_str));
        Err(Error::Usage(format!("`{name_or_path}` is no built-in workload and no file: {hint}")))
    }

    /// The names of the built-in workloads.
    pub fn builtin_names() -> Vec<String> {
        builtin::all().map(|workload| workload.name).collect()
    }

    /// The mean over requests of a quantity that is given for each class.
    pub(crate) fn mean(&self, by_class: impl IntoIterator<Item = f64>) -> f64 {
        let weights = self.classes.iter().map(|class| class.weight);
        let total: f64 = weights.clone().sum();
        weights.zip(by_class).map(|(weight, value)| weight / total * value).sum()
    }

    /// The user's own payloads. A built-in workload has none.
    pub(crate) fn payloads(&self) -> &[Payload] {
        match &self.protocol {
            Protocol::Opaque { payloads, .. } => payloads,
            Protocol::Synthetic | Protocol::KeyValue => &[],
        }
    }
}

/// Refuses an objective for a class that is not among `classes`, as it would bind nothing.
pub(crate) fn check_objective(objective: &Objective, classes: &[Class]) -> Result<(), String> {
    let names = classes.iter().map(|class| class.name.as_str());
    match &objective.class {
        Some(class) if !names.clone().any(|name| name == class) => Err(format!(
            "`{objective}` names no class of the workload: {}",
            spelling::hint(class, names)
        )),
        _ => Ok(()),
    }
}

/// What a workload is held to unless it says otherwise.
const DEFAULT_OBJECTIVE: &str = "p95<=50x";
