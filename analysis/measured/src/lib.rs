//! Makes a server's latency interface by measuring it.
//!
//! Start at [`Study::interface`]. `script` decides the order of the requests, and `runs` plays them
//! to the server several times, which gives a `sample` for each recorded request. `grow` builds a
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
mod reports;
mod runs;
mod sample;
mod script;
mod validation;
mod workload;

use concord_analysis_interface::{Class, Interface, Metric, Node, Origin};
use concord_base::Nanos;
use concord_base::flags::within;
use concord_loadgen::{Event, Observer, ServerCommand, Workload};

pub use self::error::Error;
use self::fit::Candidates;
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
    /// The metric that the tree is made for. All but [`Metric::Time`] need Valgrind.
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

/// What a [`Study`] has recorded.
pub(crate) struct Measurements {
    pub(crate) samples: Vec<Sample>,
    classes: Vec<Class>,
    pub(crate) notes: Vec<String>,
}

impl Study {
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

    /// Measures the server and makes its interface. With a `percentile`, the leaves hold that
    /// percentile of this workload's costs in place of formulas.
    pub fn interface(
        &self,
        resolution: u64,
        percentile: Option<f64>,
        observer: &mut Observer<'_>,
    ) -> Result<Interface, Error> {
        let Measurements { samples, classes, mut notes } = self.measure(observer)?;
        let mut tree = self.grow(&samples, Candidates::All, observer)?;
        let deployment = percentile.map(|percentile| {
            validation::replace_with_percentiles(&mut tree, &samples, percentile, &mut notes)
        });
        validation::add_errors(&mut tree, &samples, percentile);
        let origin = Origin {
            server: self.server.program(),
            workload: self.workload.name().to_owned(),
            objectives: self.workload.objectives().iter().map(ToString::to_string).collect(),
            seed: self.seed,
            requests: self.requests,
            samples: self.samples,
        };
        let mut interface =
            Interface::new(origin, self.metric, tree, classes, notes).at_resolution(resolution);
        validation::add_errors(&mut interface.tree, &samples, percentile);
        interface.deployment = deployment;
        for (input, _) in samples.iter().flat_map(|sample| &sample.fields) {
            if !interface.fields.contains(input) {
                interface.fields.push(input.clone());
            }
        }
        Ok(interface)
    }

    pub(crate) fn measure(&self, observer: &mut Observer<'_>) -> Result<Measurements, Error> {
        within("--samples", self.samples, MIN_SAMPLES as u64..=MAX_SAMPLES)
            .and(within("--requests", self.requests, 0..=MAX_REQUESTS))
            .map_err(Error::Usage)?;
        if self.metric != Metric::Time {
            callgrind::check_installed()?;
        }
        Runs::plan(self, observer)?.measure(observer)
    }

    pub(crate) fn grow(
        &self,
        samples: &[Sample],
        candidates: Candidates,
        observer: &mut Observer<'_>,
    ) -> Result<Node, Error> {
        observer.announce(Event::Stage("fitting formulas"));
        let tree = grow::grow(&Vec::from_iter(samples), self.metric, candidates);
        if tree.leaves().is_empty() {
            return Err(Error::Usage(format!(
                "too few samples: no kind of request was recorded {MIN_SAMPLES} times. Raise --samples"
            )));
        }
        Ok(tree)
    }
}
