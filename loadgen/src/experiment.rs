//! A workload against a server.

use concord_base::Nanos;

use crate::report::{self, LoadReport};
use crate::runner::Runner;
use crate::service_time::ServiceTime;
use crate::{ClientOptions, Error, Objective, Observer, Rate, ServerCommand, Target, Workload};

/// A model's service times are those in a run of this many requests.
const MODELLED_REQUESTS: f64 = 250_000.0;

/// What to measure. Start from [`Experiment::new`] and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Experiment {
    /// The requests.
    pub workload: Workload,
    /// The server.
    pub target: Target,
    /// How to reach a server that is on a network.
    pub client: ClientOptions,
    /// The same server built without probes, for measuring service times.
    pub baseline: Option<ServerCommand>,
    /// Used instead of the workload's own objectives, if there are any.
    pub objectives: Vec<Objective>,
    /// Whether objectives that name no class bind all requests together, instead of each class.
    pub pooled: bool,
    /// Decides the arrivals and the requests.
    pub seed: u64,
    /// How long a server may go without answering before it counts as hung.
    pub timeout: Nanos,
    /// Whether values that the load generator did not write may be changed or deleted.
    pub overwrite: bool,
    /// Names the result in comparisons.
    pub label: Option<String>,
    /// See [`fix_service_times`](Self::fix_service_times).
    pub(crate) service_times: Option<Vec<Option<ServiceTime>>>,
}

impl Experiment {
    /// The seed, unless another is set.
    pub const DEFAULT_SEED: u64 = 1;
    /// The timeout, unless another is set.
    pub const DEFAULT_TIMEOUT: Nanos = Nanos::from_millis(10_000);

    /// An experiment with the workload's own objectives and no baseline.
    pub fn new(workload: Workload, target: Target) -> Self {
        Self {
            workload,
            target,
            client: ClientOptions::default(),
            baseline: None,
            objectives: Vec::new(),
            pooled: false,
            seed: Self::DEFAULT_SEED,
            timeout: Self::DEFAULT_TIMEOUT,
            overwrite: false,
            label: None,
            service_times: None,
        }
    }

    /// Runs the workload at `rate` for `duration`.
    pub fn load(
        &self,
        rate: Rate,
        duration: Nanos,
        observer: &mut Observer<'_>,
    ) -> Result<LoadReport, Error> {
        if rate.requests_in(duration) < 1.0 {
            let advice = "is less than one request: raise the rate or the duration";
            return Err(Error::Usage(format!("{rate} for {duration} {advice}")));
        }
        let mut runner = Runner::new(self)?;
        let stall_floor = runner.stall_floor(observer);
        let run = runner.run(rate, duration, self.seed, observer)?;
        Ok(LoadReport { setup: runner.setup(report::Kind::Load, stall_floor, Some(&run)), run })
    }

    /// Measures the service times once, for all later runs of this experiment and its clones. That
    /// suits a model, whose speed does not drift.
    pub fn fix_service_times(&mut self, observer: &mut Observer<'_>) -> Result<(), Error> {
        let Runner { mut calibrator, mut driver, .. } = Runner::new(self)?;
        let times = calibrator.calibrate(&mut *driver, MODELLED_REQUESTS, Nanos::MAX, observer)?;
        drop(driver);
        self.service_times = Some(times);
        Ok(())
    }

    pub(crate) fn objectives(&self) -> &[Objective] {
        if self.objectives.is_empty() { &self.workload.objectives } else { &self.objectives }
    }
}
