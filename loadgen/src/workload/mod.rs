//! What to send: weighted classes of requests, and when.

mod amount;
mod arrivals;
mod builtin;
mod file;
mod generator;
mod keys;
mod payload;
mod request;
mod stages;
mod template;
mod trace;
pub(crate) mod value;
mod ycsb;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use concord_base::{Nanos, Share};
use concord_text::text_file;

pub(crate) use self::amount::Amount;
pub use self::arrivals::Arrivals;
pub(crate) use self::arrivals::Times;
pub(crate) use self::generator::Generator;
pub(crate) use self::keys::{KeySpace, Popularity};
pub use self::payload::Header;
pub(crate) use self::payload::{Expected, HttpHead, Payload};
pub(crate) use self::request::{Access, Operation, Request, Verb};
pub use self::stages::Stages;
pub(crate) use self::template::Template;
use self::trace::Trace;
use crate::report::ALL_CLASSES;
use crate::{Error, Objective, Rate, spelling};

/// What a workload is held to unless it says otherwise.
const DEFAULT_OBJECTIVE: &str = "p95<=50x";
const MAX_CLASSES: usize = 64;
const MAX_WORK: Nanos = Nanos::from_millis(10_000);
const MAX_KEY_BYTES: u64 = 4 << 10;
const MAX_VALUE_BYTES: u64 = 8 << 20;
const MAX_SCAN_LENGTH: u64 = 1_000_000;
/// For keys whose workload gives no size.
const DEFAULT_VALUE_BYTES: u64 = 32;
const DEFAULT_KEYS: u64 = 10_000;

/// A mix of request classes, with the objectives that it is normally held to.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub(crate) name: String,
    pub(crate) classes: Vec<Class>,
    pub(crate) protocol: Protocol,
    pub(crate) objectives: Vec<Objective>,
    pub(crate) arrivals: Arrivals,
    /// If there are any, the arrivals follow them, and a run's rate is their mean.
    pub(crate) stages: Option<Stages>,
    pub(crate) advised_quantum: Option<Nanos>,
    /// What a reader of results should know about its file.
    notes: Vec<String>,
    /// If there is one, requests are its rows, and the classes only describe them.
    trace: Option<Arc<Trace>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) weight: f64,
    pub(crate) shape: Shape,
    /// The mean time of a request without probes or interruptions, if it is known beforehand.
    pub(crate) service_time: Option<Nanos>,
    /// For a model: see [`MeasuredClass::stretch`].
    pub(crate) stretch: Nanos,
}

/// A class for [`Workload::of_measured`].
#[derive(Clone, Copy, Debug)]
pub struct MeasuredClass<'a> {
    /// The name by which objectives refer to it.
    pub name: &'a str,
    /// Its share of the requests.
    pub share: f64,
    /// Its service times, all equally likely.
    pub times: &'a [Nanos],
    /// The longest part of a request that cannot be preempted.
    pub stretch: Nanos,
}

/// How the requests of a class are made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    /// Synthetic work, in nanoseconds.
    Work(Amount),
    /// The amount is the size of a value to write, or the length of a scan.
    Keyed {
        verb: Verb,
        popularity: Popularity,
        amount: Amount,
    },
    ScanAll,
    /// Any one of these [`Protocol::Opaque`] payloads. A key is drawn for it if there is a popularity.
    OneOf {
        payloads: Range<usize>,
        popularity: Option<Popularity>,
    },
}

/// What the requests mean, and so how replies are checked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Protocol {
    Synthetic,
    KeyValue(KeySpace),
    /// The user's own payloads, of which the first `preload` are sent before the clock starts.
    Opaque {
        payloads: Vec<Payload>,
        preload: usize,
        /// How many values `{key}` has.
        keys: u64,
    },
}

impl Workload {
    /// The built-in workload of that name, or else the TOML file, YCSB file or trace at that path.
    pub fn find(name_or_path: &str) -> Result<Self, Error> {
        if let Some(workload) = builtin::all().find(|workload| workload.name == name_or_path) {
            return Ok(workload);
        }
        let path = Path::new(name_or_path);
        if path.exists() || name_or_path.contains(['/', '.']) {
            return Self::read(path);
        }
        let names = Self::builtin_names();
        let hint = spelling::hint(name_or_path, names.iter().map(String::as_str));
        Err(Error::Usage(format!("`{name_or_path}` is no built-in workload and no file: {hint}")))
    }

    /// The names of the built-in workloads.
    pub fn builtin_names() -> Vec<String> {
        builtin::all().map(|workload| workload.name).collect()
    }

    pub(crate) fn of_one_size(work: Nanos) -> Self {
        Self::new(
            work.to_string(),
            Protocol::Synthetic,
            vec![Class::new("fixed", 1.0, Shape::Work(Amount::fixed(work.0)))],
        )
    }

    /// Requests for an HTTP target's own URL.
    pub fn of_url(method: Option<&str>, body: Option<&str>) -> Result<Self, Error> {
        let method = HttpHead::method(method, body.is_some()).map_err(Error::Usage)?;
        let class = Class::new(
            &method,
            1.0,
            Shape::OneOf { payloads: 0..1, popularity: Some(Popularity::Uniform) },
        );
        let head = HttpHead { method, path: None, headers: Vec::new(), statuses: Vec::new() };
        let payload = Payload {
            bytes: Template::parse(body.unwrap_or_default()),
            expected: None,
            http: Some(head.into()),
        };
        let protocol = Protocol::Opaque { payloads: vec![payload], preload: 0, keys: DEFAULT_KEYS };
        Ok(Self::new("URL".to_owned(), protocol, vec![class]))
    }

    /// Synthetic requests that take as long as some that were measured.
    pub fn of_measured(
        name: &str,
        classes: &[MeasuredClass<'_>],
        objectives: Vec<Objective>,
    ) -> Result<Self, String> {
        let class = |(index, measured): (usize, &MeasuredClass<'_>)| {
            let &MeasuredClass { name, share, times, stretch } = measured;
            check_class_name(name, index)?;
            if times.is_empty()
                || times.iter().any(|&time| time > MAX_WORK)
                || !(share > 0.0 && share <= 1.0)
            {
                return Err(format!(
                    "{name} needs a share of the requests, and times of at most {MAX_WORK}"
                ));
            }
            let work = Amount::one_of(times.iter().map(|time| time.0.max(1)).collect());
            Ok(Class { stretch, ..Class::new(name, share, Shape::Work(work)) })
        };
        let classes = classes.iter().enumerate().map(class).collect::<Result<Vec<_>, _>>()?;
        objectives.iter().try_for_each(|objective| check_objective(objective, &classes))?;
        if classes.is_empty() || objectives.is_empty() {
            return Err("there must be a class and an objective".to_owned());
        }
        Ok(Self { objectives, ..Self::new(name.to_owned(), Protocol::Synthetic, classes) })
    }

    /// A built-in's name, or else that of the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The objectives that apply unless the user gives others.
    pub fn objectives(&self) -> &[Objective] {
        &self.objectives
    }

    /// The name of each class, and its share of the requests.
    pub fn shares(&self) -> Vec<(&str, f64)> {
        let total: f64 = self.classes.iter().map(|class| class.weight).sum();
        self.classes.iter().map(|class| (&class.name[..], class.weight / total)).collect()
    }

    /// How many requests set a server up for [`Experiment::play_in_order`](crate::Experiment::play_in_order).
    pub fn preloaded(&self) -> Result<u64, Error> {
        let mut count = 0;
        Generator::new(self, 0, Share::WHOLE).preload(None, |_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    /// Whether it is of operations on keys, some of which have no stated service time.
    pub fn needs_key_value_times(&self) -> bool {
        self.key_space().is_some() && self.classes.iter().any(|class| class.service_time.is_none())
    }

    /// The same requests, with other arrival times.
    pub fn with_arrivals(self, arrivals: Arrivals) -> Self {
        Self { arrivals, ..self }
    }

    /// The same requests, at a rate that follows `stages`. Run it at their mean rate.
    pub fn with_stages(self, stages: Stages) -> Self {
        Self { stages: Some(stages).filter(|stages| !stages.is_steady()), ..self }
    }

    /// The arrivals of one share of a run. `rate` is that of all shares together.
    pub(crate) fn times(
        &self,
        rate: Rate,
        duration: Nanos,
        seed: u64,
        share: Share,
    ) -> Result<Times, Error> {
        let steady = self.arrivals.times(rate, duration, seed, share)?;
        let Some(stages) = &self.stages else { return Ok(steady) };
        let mut warp = stages.warp(duration);
        Ok(Box::new(steady.map(move |time| time.map(&mut warp))))
    }

    /// If arrivals come from a trace: its own rate, and how long it lasts at that rate.
    pub fn recorded_pace(&self) -> Option<(Rate, Nanos)> {
        self.arrivals.recorded_pace()
    }

    /// YCSB's files and Twitter's have no extension, so without a known extension the contents
    /// decide the format.
    fn read(path: &Path) -> Result<Self, Error> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension == "csv" || extension != "toml" && trace::is_likely(path) {
            return trace::read_workload(path);
        }
        let text = text_file::read(path)?;
        if extension != "toml" && ycsb::is_likely(&text) {
            ycsb::read(path, &text)
        } else {
            file::read(path, &text)
        }
    }

    /// With Poisson arrivals and the default objective, unless it is for HTTP, which has no service times.
    fn new(name: String, protocol: Protocol, classes: Vec<Class>) -> Self {
        let mut workload = Self {
            name,
            classes,
            protocol,
            objectives: vec![DEFAULT_OBJECTIVE.parse().expect("the default objective parses")],
            arrivals: Arrivals::default(),
            stages: None,
            advised_quantum: None,
            notes: Vec::new(),
            trace: None,
        };
        if workload.is_http() {
            workload.objectives.clear();
        }
        workload
    }

    /// The same workload, with a note that these `parts` of its file have no effect.
    fn ignoring(mut self, parts: &str, names: &[impl AsRef<str>]) -> Self {
        if !names.is_empty() {
            self.notes.push(format!(
                "these {parts} of {} are ignored: {}",
                self.name,
                spelling::list(names)
            ));
        }
        self
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let names = || self.classes.iter().map(|class| &class.name);
        let alike = names().enumerate().filter_map(move |(index, name)| {
            let earlier =
                names().take(index).find(|other| other.to_lowercase() == name.to_lowercase())?;
            Some(format!(
                "`{earlier}` and `{name}` differ only in letter case, and count as two classes"
            ))
        });
        self.notes.iter().cloned().chain(alike)
    }

    /// The mean over requests of a quantity that is given for each class.
    pub(crate) fn mean(&self, by_class: impl IntoIterator<Item = f64>) -> f64 {
        let weights = self.classes.iter().map(|class| class.weight);
        let total: f64 = weights.clone().sum();
        weights.zip(by_class).map(|(weight, value)| weight / total * value).sum()
    }

    /// Names a request in a message. One without an arrival ran before the clock started.
    pub(crate) fn describe_request(
        &self,
        number: u64,
        class: Option<u8>,
        arrival: Option<Nanos>,
    ) -> String {
        let class = class.map_or("preload", |class| &self.classes[usize::from(class)].name);
        match arrival {
            Some(arrival) => format!("request {number} ({class}, due at {arrival})"),
            None => format!("request {number} ({class})"),
        }
    }

    /// The user's own payloads. A built-in workload has none.
    pub(crate) fn payloads(&self) -> &[Payload] {
        match &self.protocol {
            Protocol::Opaque { payloads, .. } => payloads,
            Protocol::Synthetic | Protocol::KeyValue(_) => &[],
        }
    }

    pub(crate) fn is_http(&self) -> bool {
        self.payloads().first().is_some_and(|payload| payload.http.is_some())
    }

    pub(crate) fn key_space(&self) -> Option<&KeySpace> {
        match &self.protocol {
            Protocol::KeyValue(keys) => Some(keys),
            Protocol::Synthetic | Protocol::Opaque { .. } => None,
        }
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.trace.is_some()
    }

    /// How many keys are loaded, or how many values `{key}` has.
    pub(crate) fn key_count(&self) -> u64 {
        match self.protocol {
            Protocol::Synthetic => 0,
            Protocol::KeyValue(KeySpace { count, .. }) | Protocol::Opaque { keys: count, .. } => {
                count
            }
        }
    }

    /// How many of a thread's requests must be looked at to find each key that they change besides the
    /// loaded ones.
    pub(crate) fn requests_with_new_keys(&self) -> usize {
        match &self.trace {
            // After this many, the thread's rows repeat.
            Some(trace) => trace.rows as usize,
            None if self.uses(Verb::Insert) || self.payloads().iter().any(Payload::has_key) => {
                usize::MAX
            }
            None => 0,
        }
    }

    pub(crate) fn uses(&self, wanted: Verb) -> bool {
        let is_wanted =
            |class: &Class| matches!(class.shape, Shape::Keyed { verb, .. } if verb == wanted);
        match &self.trace {
            Some(trace) => trace.verbs.contains(&wanted),
            None => self.classes.iter().any(is_wanted),
        }
    }

    pub(crate) fn scans_all(&self) -> bool {
        self.classes.iter().any(|class| matches!(class.shape, Shape::ScanAll))
    }

    /// The least and the greatest size of a value, loaded or written.
    pub(crate) fn value_sizes(&self) -> (u64, u64) {
        let written = self.classes.iter().filter_map(|class| match &class.shape {
            Shape::Keyed { verb, amount, .. } if verb.writes_value() => Some(amount),
            _ => None,
        });
        let sizes = written.chain(self.key_space().map(|keys| &keys.value_size));
        sizes
            .fold((u64::MAX, 0), |(least, most), size| (least.min(size.least), most.max(size.most)))
    }

    /// The most synthetic work in one request.
    pub(crate) fn most_work(&self) -> Nanos {
        let work = self.classes.iter().filter_map(|class| match &class.shape {
            Shape::Work(work) => Some(work.most),
            _ => None,
        });
        Nanos(work.max().unwrap_or(0))
    }
}

impl Class {
    fn new(name: &str, weight: f64, shape: Shape) -> Self {
        let service_time = match &shape {
            Shape::Work(work) => Some(Nanos(work.mean.round() as u64)),
            _ => None,
        };
        Self { name: name.to_owned(), weight, shape, service_time, stretch: Nanos::ZERO }
    }
}

fn name_of_file(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Refuses a class if there are too many `earlier` ones, or if objectives could not use its name.
fn check_class_name(name: &str, earlier: usize) -> Result<(), String> {
    if earlier == MAX_CLASSES {
        return Err(format!("a workload has at most {MAX_CLASSES} classes"));
    }
    if ["", ALL_CLASSES].contains(&name)
        || name.contains(|c: char| c.is_control() || "<≤".contains(c))
    {
        return Err(format!("{name:?} cannot name a class in an objective: choose a word"));
    }
    Ok(())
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
