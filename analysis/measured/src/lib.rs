//! Makes a server's latency interface by measuring it.
//!
//! Start at [`Traffic::interface`]. For a [`Study`], `script` decides the order of the requests, and
//! `runs` plays them to the server several times, which gives a `sample` for each recorded request.
//! `live` gets those from a running server instead.
//! `grow` builds a
//! tree from three quarters of the samples, `fit` finds the formulas of each leaf, and `validation`
//! tests those on the other quarter. `reports` has the [`Check`] and the [`Explanation`], which
//! measure in the same way.
//!
//! This crate's Rust API is internal.

mod callgrind;
mod classes;
mod error;
mod fit;
mod grow;
mod least_squares;
mod live;
mod reports;
mod runs;
mod sample;
mod script;
mod validation;
mod workload;

use concord_analysis_interface::{Class, Input, Interface, Metric, Node, Origin, Variable};
use concord_base::Nanos;
use concord_base::flags::within;
use concord_loadgen::{Event, Observer, ServerCommand, Workload};

pub use self::error::Error;
use self::fit::Candidates;
pub use self::live::LiveTraffic;
pub use self::reports::{Check, Explanation};
use self::runs::Runs;
use self::sample::Sample;
use self::validation::relative_error;
pub use self::workload::simulated_workload;

/// No formula is fitted on fewer requests than this.
const MIN_SAMPLES: usize = 32;
const MAX_SAMPLES: u64 = 100_000;
const MAX_REQUESTS: u64 = 10_000_000;

/// A server and a workload to measure. Start from [`Study::new`], and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Study {
    /// The requests.
    pub workload: Workload,
    /// A counting build.
    pub server: ServerCommand,
    /// An ordinary build, to take the costs from instead.
    pub baseline: Option<ServerCommand>,
    /// The metric that the tree is made for. Counts need Valgrind.
    pub metric: Metric,
    /// The most requests of each class to record.
    pub samples: u64,
    /// The most unrecorded requests to send between the recorded ones, to take the server through
    /// its states.
    pub requests: u64,
    /// The seed from which the requests are drawn.
    pub seed: u64,
    /// How long the server may go without answering.
    pub timeout: Nanos,
    /// Whether the requests may change values that Concord did not write.
    pub overwrite: bool,
}

/// The requests that are measured.
#[derive(Clone, Debug)]
pub enum Traffic {
    /// A workload, which is played to a server that is started for it.
    Replayed(Box<Study>),
    /// Those that a running server has had.
    Live(Box<LiveTraffic>),
}

/// What has been recorded.
pub(crate) struct Measurements {
    pub(crate) samples: Vec<Sample>,
    /// Other requests, without counts, if counting has made `samples` slower.
    undisturbed: Option<Vec<Sample>>,
    pub(crate) classes: Vec<Class>,
    pub(crate) notes: Vec<String>,
}

impl Study {
    /// What `samples` may be.
    pub const SAMPLES: std::ops::RangeInclusive<u64> = MIN_SAMPLES as u64..=MAX_SAMPLES;
    /// The default of `samples`.
    pub const DEFAULT_SAMPLES: u64 = 1_000;
    /// The default of `requests`.
    pub const DEFAULT_REQUESTS: u64 = 1_000_000;
    /// The default of `timeout`.
    pub const DEFAULT_TIMEOUT: Nanos = Nanos::from_millis(60_000);

    /// A study with the defaults, which counts instructions.
    pub fn new(workload: Workload, server: ServerCommand) -> Self {
        Self {
            workload,
            server,
            baseline: None,
            metric: Metric::Instructions,
            samples: Self::DEFAULT_SAMPLES,
            requests: Self::DEFAULT_REQUESTS,
            seed: concord_loadgen::Experiment::DEFAULT_SEED,
            timeout: Self::DEFAULT_TIMEOUT,
            overwrite: false,
        }
    }

    fn origin(&self) -> Origin {
        Origin {
            server: self.server.program(),
            workload: self.workload.name().to_owned(),
            objectives: self.workload.objectives().iter().map(ToString::to_string).collect(),
            seed: self.seed,
            requests: self.requests,
            samples: self.samples,
        }
    }

    fn measure(&self, observer: &mut Observer<'_>) -> Result<Measurements, Error> {
        within("--samples", self.samples, Self::SAMPLES)
            .and(within("--requests", self.requests, 0..=MAX_REQUESTS))
            .map_err(Error::Usage)?;
        match self.metric {
            Metric::Latency => {
                return Err(Error::Usage(
                    "a replay leaves out all waiting: --metric latency needs --live".to_owned(),
                ));
            }
            Metric::Time => {}
            _ => callgrind::check_installed()?,
        }
        Runs::plan(self, observer)?.measure(observer)
    }
}

impl Traffic {
    /// Measures the server and makes its interface. With a `percentile`, the leaves hold that
    /// percentile of this traffic's costs in place of formulas.
    pub fn interface(
        &self,
        resolution: u64,
        percentile: Option<f64>,
        observer: &mut Observer<'_>,
    ) -> Result<Interface, Error> {
        let Measurements { samples, undisturbed, classes, mut notes } = self.measure(observer)?;
        let undisturbed = undisturbed.as_ref().unwrap_or(&samples);
        // A percentile needs no counts.
        let samples = if percentile.is_some() { undisturbed } else { &samples };
        let mut tree = self.grow(samples, Candidates::All, observer)?;
        let deployment = percentile.map(|percentile| {
            validation::replace_with_percentiles(&mut tree, samples, percentile, &mut notes)
        });
        validation::add_evidence(&mut tree, samples, percentile);
        let is_count = |variable: &Variable| matches!(variable.input, Input::Count(_));
        let has_counts = tree.leaves().iter().flat_map(|leaf| &leaf.variables).any(is_count);
        let mut by_fields = self.grow(undisturbed, Candidates::Fields, observer)?;
        validation::add_evidence(&mut by_fields, undisturbed, None);
        let (tree, by_fields, samples) =
            match has_counts || percentile.is_some() || std::ptr::eq(samples, undisturbed) {
                true => (tree, has_counts.then_some(by_fields), samples),
                false => (by_fields, None, undisturbed),
            };
        let origin = match self {
            Self::Replayed(study) => study.origin(),
            Self::Live(live) => live.origin(),
        };
        let mut interface =
            Interface::new(origin, self.metric(), tree, classes, notes).at_resolution(resolution);
        validation::add_evidence(&mut interface.tree, samples, percentile);
        interface.deployment = deployment;
        interface.by_fields = by_fields;
        for (input, _) in samples.iter().chain(undisturbed).flat_map(|sample| &sample.fields) {
            if !interface.fields.contains(input) {
                interface.fields.push(input.clone());
            }
        }
        Ok(interface)
    }

    pub(crate) fn metric(&self) -> Metric {
        match self {
            Self::Replayed(study) => study.metric,
            Self::Live(live) => live.metric,
        }
    }

    pub(crate) fn measure(&self, observer: &mut Observer<'_>) -> Result<Measurements, Error> {
        match self {
            Self::Replayed(study) => study.measure(observer),
            Self::Live(live) => live.measure(),
        }
    }

    pub(crate) fn grow(
        &self,
        samples: &[Sample],
        candidates: Candidates,
        observer: &mut Observer<'_>,
    ) -> Result<Node, Error> {
        observer.announce(Event::Stage("fitting formulas"));
        let tree = grow::grow(&Vec::from_iter(samples), self.metric(), candidates);
        if tree.leaves().is_empty() {
            let remedy = match self {
                Self::Live(_) => {
                    "Each half of --duration needs so many: raise it, and keep the traffic going"
                }
                Self::Replayed(_) => "Raise --samples",
            };
            return Err(Error::Usage(format!(
                "too few samples: no kind of request was recorded {MIN_SAMPLES} times. {remedy}"
            )));
        }
        Ok(tree)
    }
}
