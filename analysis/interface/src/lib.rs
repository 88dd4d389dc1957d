//! Latency interfaces: small programs that say what each request costs. The idea is that of
//! chapters 4 and 5 of R. Iyer, *Latency Interfaces for Systems Code* (EPFL, 2023).
//!
//! This crate has what the measured and the symbolic analysis share. Start at [`Node`] in `tree`:
//! conditions on a request, which lead to formulas. `merge` and `decisions` simplify a tree to a
//! resolution, and `python` writes it as a program. An [`Interface`] is a measured tree as it is
//! stored, and a [`Diff`] compares two of those.
//!
//! The formats are stable. This crate's Rust API is internal.

mod decisions;
mod diff;
mod error;
mod input;
mod merge;
mod names;
pub mod python;
mod statistics;
mod tree;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use concord_base::Nanos;
use concord_pass_interface::Site;
use concord_text::{FileError, text_file};
use serde::{Deserialize, Serialize};

pub use self::decisions::{Condition, DecisionTree};
pub use self::diff::Diff;
pub use self::error::Error;
pub use self::input::{Growth, Input, Inputs};
pub use self::names::{Identifiers, InputNames, demangle, describe_site, is_in_runtime, printable};
pub use self::statistics::{percentile, rounded};
pub use self::tree::{Case, Cost, Leaf, Node, Test, Variable};

/// The `version` of every JSON document that an analysis writes.
pub const VERSION: u32 = 1;
/// The `kind` in the JSON of a function's interface.
pub const FUNCTION_KIND: &str = "function_interface";
const KIND: &str = "interface";
/// What a cost is measured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// x86 instructions, outside the kernel.
    Instructions,
    /// The reads and writes of memory that those instructions make.
    Accesses,
    /// Nanoseconds on a core.
    Time,
    /// Nanoseconds from a live request's start to its end, with its waits.
    Latency,
    /// Accesses that are likely to miss every cache. Only the interface of a function has them.
    Misses,
}

impl Metric {
    /// The metrics that a measured interface can have.
    pub const MEASURED: [Self; 4] = [Self::Instructions, Self::Accesses, Self::Time, Self::Latency];
    /// The metrics of a function's interface.
    pub const SYMBOLIC: [Self; 3] = [Self::Instructions, Self::Accesses, Self::Misses];

    /// The word that follows a figure.
    pub fn unit(self) -> &'static str {
        if self.is_timed() { "ns" } else { self.name() }
    }

    /// Whether a clock gives it, so that it differs from run to run.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Time | Self::Latency)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Instructions => "instructions",
            Self::Accesses => "accesses",
            Self::Time => "time",
            Self::Latency => "latency",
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
        Self::MEASURED
            .into_iter()
            .find(|metric| metric.name() == text)
            .ok_or("choose from instructions, accesses, time and latency")
    }
}

/// What each request of a server costs. It displays as a summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    version: u32,
    kind: String,
    /// What was measured.
    pub origin: Origin,
    /// The metric that the tree was made for, which is also the unit of resolutions.
    metric: Metric,
    resolution: u64,
    /// The resolutions at which the tree changes.
    resolutions: Vec<u64>,
    /// Present if the leaves hold percentiles in place of formulas.
    pub deployment: Option<Deployment>,
    /// Every field that the requests had, in order. The program takes them all, so its parameters
    /// do not depend on which the formulas use.
    pub fields: Vec<Input>,
    /// The tree at `resolution`.
    pub tree: Node,
    /// A tree in the requests' own fields alone, if `tree` needs counts.
    #[serde(default)]
    pub by_fields: Option<Node>,
    /// The tree at resolution zero, unless it is the same.
    finest: Option<Node>,
    /// The measurements of each class of the workload.
    pub classes: Vec<Class>,
    notes: Vec<String>,
}

/// What was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The server's program.
    pub server: String,
    /// The workload's name.
    pub workload: String,
    /// The workload's latency objectives, as text.
    pub objectives: Vec<String>,
    /// `--seed`.
    pub seed: u64,
    /// `--requests`.
    pub requests: u64,
    /// `--samples`.
    pub samples: u64,
}

/// The extra figures of an interface whose leaves are percentiles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// The percentile that the leaves hold, from 0 to 100.
    pub percentile: f64,
    /// That percentile of all requests together.
    pub overall: BTreeMap<Metric, f64>,
}

/// One class of the workload, as it was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    /// Its name in the workload.
    pub name: String,
    /// Its share of the workload's requests.
    pub share: f64,
    /// How many of its requests were timed.
    pub samples: usize,
    /// The mean cost, without the most expensive few requests.
    pub mean: BTreeMap<Metric, f64>,
    /// How many of its requests each run sent, recorded or not.
    pub sent: usize,
    /// A histogram: each time, with the number of requests that took it.
    pub times_ns: Vec<(u64, usize)>,
    /// The longest time for which one of its requests could not be preempted.
    pub longest_stretch: Stretch,
    /// The sites that it passes most often, with their mean counts.
    pub busiest: Vec<(Site, f64)>,
}

/// A time in which a request cannot be preempted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    /// How long it lasted.
    pub ns: u64,
    /// Whether a lock or a guard was the reason. Otherwise there was no probe.
    pub held: bool,
    /// The function of a probe within the stretch, or at one of its ends.
    pub near: Option<Site>,
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = if self.held { "under a lock or guard" } else { "without a probe" };
        write!(f, "{} {cause}", Nanos(rounded(self.ns as f64, 2) as u64))?;
        self.near.iter().try_for_each(|site| write!(f, " in {}", names::function_and_place(site)))
    }
}

impl Interface {
    /// An interface at resolution zero.
    pub fn new(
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
            by_fields: None,
            finest: None,
            classes,
            notes,
        }
    }

    /// The metric that the tree was made for.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// This interface with all that differs by less than `resolution` merged. It starts from the
    /// finest tree, so errors never add up.
    pub fn at_resolution(mut self, resolution: u64) -> Self {
        let finest = self.finest.take().unwrap_or(self.tree);
        self.tree = merge::merge(&finest, self.metric, resolution);
        Self { resolution, finest: (finest != self.tree).then_some(finest), ..self }
    }

    /// The interface as a Python program that defines `latency`.
    pub fn to_python(&self) -> String {
        python::program(self)
    }

    /// The interface as JSON, which [`read`](Self::read) accepts.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has only numbers and text") + "\n"
    }

    /// Reads the JSON at `path`. Given the path of the Python program, it reads the JSON beside
    /// that.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_python = path.extension().is_some_and(|extension| extension == "py");
        let path = if is_python { path.with_extension("json") } else { path.to_owned() };
        if is_python && !path.exists() {
            let message =
                "it is missing: the JSON that was written beside the program is what is read"
                    .to_owned();
            return Err(FileError { path, line: None, message }.into());
        }
        let text = text_file::read(&path)?;
        Ok(Self::parse(&text).map_err(|message| FileError::new(&path, message))?)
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
        let trees = interface.finest.iter().chain(&interface.by_fields).chain([&interface.tree]);
        if !trees.flat_map(Node::leaves).all(is_whole) {
            return Err(refuse(&"a leaf lacks a cost or a coefficient"));
        }
        Ok(interface)
    }

    /// The metrics that it has formulas for, its own first.
    pub fn metrics(&self) -> Vec<Metric> {
        let leaves = self.tree.leaves();
        let others = Metric::MEASURED.into_iter().filter(|&metric| metric != self.metric);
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

/// Writes the sentence that lists the resolutions at which an interface changes.
pub fn write_resolutions(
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
