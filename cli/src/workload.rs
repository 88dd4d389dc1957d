//! The arguments that say what to send and what to expect, whatever the target.

use std::path::Path;

use concord_loadgen::{Arrivals, Error, Experiment, Objective, ServerCommand, Target, Workload};

use crate::arguments::usage;

#[derive(clap::Args)]
pub(crate) struct WorkloadArgs {
    #[arg(long, value_name = "NAME|FILE", help = workload_help(), display_order = 0)]
    workload: Option<String>,

    /// poisson, uniform, bursty[:SIZE] or a trace file [default: the workload's, or poisson]
    #[arg(long, value_name = "NAME|FILE")]
    arrivals: Option<String>,

    /// An objective to use instead of the workload's own, such as 'p95<=50x' (slowdown, for every
    /// class) or 'GET:p99<=30us' (latency, for one); may be repeated
    #[arg(long = "slo", value_name = "OBJECTIVE")]
    objectives: Vec<Objective>,

    /// The server built without probes, whose unloaded service times slowdowns are reckoned from
    #[arg(long, value_name = "COMMAND")]
    baseline: Option<ServerCommand>,

    /// Decides the arrivals and the requests
    #[arg(long, value_name = "N", default_value_t = Experiment::DEFAULT_SEED)]
    seed: u64,

    /// Judge all requests together, as the paper does, and not each class by itself
    #[arg(long)]
    pooled: bool,

    /// Let the workload change or delete values on the server that Concord did not write
    #[arg(long)]
    overwrite: bool,
}

impl WorkloadArgs {
    /// The arguments that may be paths of input files.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.arrivals.iter().chain(&self.workload).map(Path::new)
    }

    pub(crate) fn read(&self) -> Result<Workload, Error> {
        self.with_arrivals(Workload::find(self.workload.as_deref().unwrap_or_default())?)
    }

    pub(crate) fn is_given(&self) -> bool {
        self.workload.is_some()
    }

    pub(crate) fn with_arrivals(&self, workload: Workload) -> Result<Workload, Error> {
        match &self.arrivals {
            Some(arrivals) => {
                Ok(workload.with_arrivals(arrivals.parse::<Arrivals>().map_err(usage)?))
            }
            None => Ok(workload),
        }
    }

    pub(crate) fn experiment(&self, workload: &Workload, target: Target) -> Experiment {
        let mut experiment = Experiment::new(workload.clone(), target);
        experiment.objectives = self.objectives.clone();
        experiment.pooled = self.pooled;
        experiment.baseline = self.baseline.clone();
        experiment.seed = self.seed;
        experiment.overwrite = self.overwrite;
        experiment
    }
}

pub(crate) fn workload_help() -> String {
    format!("A TOML or YCSB file, a CSV trace, or one of {}", Workload::builtin_names().join(", "))
}
