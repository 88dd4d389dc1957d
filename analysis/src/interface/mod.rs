//! An interface, as it is stored.

mod decisions;
mod input;
mod merge;
mod names;
mod python;
mod tree;

use std::collections::BTreeMap;
use std::fmt;
use std::iter::repeat_n;
use std::path::Path;
use std::str::FromStr;

use concord_base::Nanos;
use concord_loadgen::{Error, MeasuredClass, Workload};
use concord_pass_interface::Site;
use serde::{Deserialize, Serialize};

pub(crate) use self::decisions::{Condition, Decisions};
pub(crate) use self::input::{Growth, Input, Inputs};
pub(crate) use self::names::{Identifiers, Names, describe, full_name, is_in_runtime, printable};
pub(crate) use self::python::{INDENT, comment, exact_body, literal};
pub(crate) use self::tree::{Case, Cost, Leaf, Node, Test, Variable, rounded};
use crate::VERSION;

pub(crate) const FUNCTION_KIND: &str = "function_interface";
const KIND: &str = "interface";
/// No class has more samples.
const MAX_TIMES: usize = 100_000;

/// What a cost is measured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// x86 instructions, outside the kernel.
    Instructions,
    /// Their reads and writes of memory.
    Accesses,
    /// Nanoseconds on a core.
    Time,
    /// Accesses that are likely to miss every cache. Only the interface of a function has them.
    Misses,
}

impl Metric {
    pub(crate) const ALL: [Self; 3] = [Self::Instructions, Self::Accesses, Self::Time];
    /// Those of a function's interface.
    pub(crate) const COUNTED: [Self; 3] = [Self::Instructions, Self::Accesses, Self::Misses];

    pub(crate) fn unit(self) -> &'static str {
        if self == Self::Time { "ns" } else { self.name() }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Instructions => "instructions",
            Self::Accesses => "accesses",
            Self::Time => "time",
            Self::Misses => "misses",
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Metric {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|metric| metric.name() == text)
            .ok_or("choose from instructions, accesses and time")
    }
}

/// What each request of a server costs. It displays as a summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    version: u32,
    kind: String,
    pub(crate) origin: Origin,
    /// The one that the tree was made for, and that resolutions are in.
    pub(crate) metric: Metric,
    pub(crate) resolution: u64,
    /// Those at which the tree changes.
    pub(crate) resolutions: Vec<u64>,
    pub(crate) deployment: Option<Deployment>,
    /// All that the requests had, in order, so that a program's arguments do not depend on the fit.
    pub(crate) fields: Vec<Input>,
    pub(crate) tree: Node,
    /// The tree at resolution zero, unless it is the same.
    finest: Option<Node>,
    pub(crate) classes: Vec<Class>,
    pub(crate) notes: Vec<String>,
}

/// What was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) server: String,
    pub(crate) workload: String,
    pub(crate) objectives: Vec<String>,
    pub(crate) seed: u64,
    pub(crate) requests: u64,
    pub(crate) samples: u64,
}

/// For an interface whose leaves are percentiles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deployment {
    pub(crate) percentile: f64,
    /// That percentile of all requests together.
    pub(crate) overall: BTreeMap<Metric, f64>,
}

/// One class of the workload, as it was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) share: f64,
    pub(crate) samples: usize,
    pub(crate) mean: BTreeMap<Metric, f64>,
    /// How many requests of it each run had, recorded or not.
    pub(crate) sent: usize,
    /// Times, and how many requests took each.
    pub(crate) times_ns: Vec<(u64, usize)>,
    pub(crate) longest_stretch: Stretch,
    /// The sites that it passes most often, with their mean counts.
    pub(crate) busiest: Vec<(Site, f64)>,
}

/// A time in which a request cannot be preempted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub(crate) ns: u64,
    /// Whether a lock or a guard was the reason. Otherwise there was no probe.
    pub(crate) held: bool,
    /// The function in which it was noticed.
    pub(crate) near: Option<Site>,
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = if self.held { "under a lock or guard" } else { "without a probe" };
        write!(f, "{} {cause}", Nanos(rounded(self.ns as f64, 2) as u64))?;
        self.near.iter().try_for_each(|site| write!(f, " in {}", names::function_and_place(site)))
    }
}

impl Interface {
    pub(crate) fn new(
        origin: Origin,
        metric: Metric,
        tree: Node,
        classes: Vec<Class>,
        notes: Vec<String>,
    ) -> Self {
        let resolutions = merge::resolutions(&tree, metric);
        let kind = KIND.to_owned();
        Self {
            version: VERSION,
            kind,
            origin,
            metric,
            resolution: 0,
            resolutions,
            deployment: None,
            fields: Vec::new(),
            tree,
            finest: None,
            classes,
            notes,
        }
    }

    /// The metric that the tree was made for.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// The same, with whatever differs by less than `resolution` merged. It starts from the finest tree, so
    /// errors never add up.
    pub fn at_resolution(mut self, resolution: u64) -> Self {
        let finest = self.finest.take().unwrap_or(self.tree);
        self.tree = merge::merge(&finest, self.metric, resolution);
        Self { resolution, finest: (finest != self.tree).then_some(finest), ..self }
    }

    /// A program that defines `latency`.
    pub fn to_python(&self) -> String {
        python::program(self)
    }

    /// What [`read`](Self::read) reads.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has only numbers and text") + "\n"
    }

    /// Reads the JSON at `path`, or beside it if that is the Python.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_python = path.extension().is_some_and(|extension| extension == "py");
        let path = if is_python { path.with_extension("json") } else { path.to_owned() };
        if is_python && !path.exists() {
            let message =
                "it is missing: the JSON that was written beside the program is what is read"
                    .to_owned();
            return Err(Error::File { path, line: None, message });
        }
        let text = concord_loadgen::read_text(&path)?;
        Self::parse(&text).map_err(|message| Error::File { path, line: None, message })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let refuse = |why: &dyn fmt::Display| {
            format!("this is not the JSON that `concord analyze interface` writes: {why}")
        };
        let document: serde_json::Value = serde_json::from_str(text).map_err(|why| refuse(&why))?;
        if document["kind"] == FUNCTION_KIND {
            return Err(
                "this is the interface of one function, and a measured one is needed".to_owned()
            );
        }
        if document["kind"] != KIND {
            return Err(refuse(&format_args!("its `kind` is {}", document["kind"])));
        }
        if document["version"] != VERSION {
            return Err(format!(
                "this release reads version {VERSION}, not {}",
                document["version"]
            ));
        }
        let interface: Self = serde_json::from_str(text).map_err(|why| refuse(&why))?;
        let is_whole = |leaf: &Leaf| {
            leaf.costs.contains_key(&interface.metric)
                && leaf.costs.values().all(|cost| cost.coefficients.len() == leaf.variables.len())
        };
        if !interface.finest.iter().chain([&interface.tree]).flat_map(Node::leaves).all(is_whole) {
            return Err(refuse(&"a leaf lacks a cost or a coefficient"));
        }
        Ok(interface)
    }

    /// For a simulation: requests that take as long as the measured ones, and are as hard to preempt.
    pub fn workload(&self) -> Result<Workload, Error> {
        let times: Vec<Vec<_>> = self
            .classes
            .iter()
            .map(|class| {
                class
                    .times_ns
                    .iter()
                    .flat_map(|&(ns, count)| repeat_n(Nanos(ns), count))
                    .take(MAX_TIMES)
                    .collect()
            })
            .collect();
        let classes: Vec<_> = (self.classes.iter().zip(&times))
            .map(|(class, times)| MeasuredClass {
                name: &class.name,
                share: class.share,
                times,
                stretch: Nanos(class.longest_stretch.ns),
            })
            .collect();
        let objectives = self
            .origin
            .objectives
            .iter()
            .map(|text| text.parse())
            .collect::<Result<_, concord_loadgen::ParseError>>();
        (objectives.map_err(|why| why.to_string()))
            .and_then(|objectives| {
                Workload::of_measured(&self.origin.workload, &classes, objectives)
            })
            .map_err(|why| Error::Usage(format!("the interface cannot be simulated: {why}")))
    }

    /// The metrics that it has formulas for, its own first.
    pub(crate) fn metrics(&self) -> Vec<Metric> {
        let leaves = self.tree.leaves();
        let others = Metric::ALL.into_iter().filter(|&metric| metric != self.metric);
        let others =
            others.filter(|metric| leaves.iter().all(|leaf| leaf.costs.contains_key(metric)));
        [self.metric].into_iter().chain(others).collect()
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_resolutions(f, &self.resolutions, self.metric)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))
    }
}

pub(crate) fn write_resolutions(
    f: &mut fmt::Formatter<'_>,
    resolutions: &[u64],
    metric: Metric,
) -> fmt::Result {
    let list: Vec<_> = resolutions.iter().map(u64::to_string).collect();
    match &list[..] {
        [] => writeln!(f, "It is the same at every resolution."),
        _ => writeln!(
            f,
            "It changes at these resolutions, in {}: {}",
            metric.unit(),
            list.join(", ")
        ),
    }
}
