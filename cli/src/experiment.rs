//! The arguments that `load` and `sweep` share.

use std::ffi::OsString;

use concord_dispatcher::Nanos;
use concord_loadgen::{Error, Experiment, Objective, ServerCommand, Workload};

#[derive(clap::Args)]
pub(crate) struct ExperimentArgs {
    #[arg(long, value_name = "NAME|FILE", help = workload_help(), display_order = 0)]
    workload: String,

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

    /// Stop a server that answers nothing for this long
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    #[arg(default_value_t = Experiment::DEFAULT_TIMEOUT)]
    timeout: Nanos,

    /// A name for the result, which `concord compare` shows
    #[arg(long, value_name = "NAME")]
    label: Option<String>,

    /// Print one JSON object instead of tables
    #[arg(long)]
    pub(crate) json: bool,

    /// Accepted only to explain where the server goes.
    #[arg(hide = true)]
    target: Option<String>,

    /// The server to start, with its arguments
    #[arg(last = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

impl ExperimentArgs {
    pub(crate) fn into_experiment(self) -> Result<Experiment, Error> {
        let refuse = |why: &str| {
            Error::Usage(format!(
                "{why}: end the command with `-- SERVER ARGS`, and it is started for you"
            ))
        };
        let server = match self.target {
            Some(url) if url.contains("://") => {
                Err(refuse(&format!("cannot send to {url}, as only replay is supported")))
            }
            Some(word) => Err(refuse(&format!("unexpected argument `{word}`"))),
            None => {
                ServerCommand::from_words(self.server).ok_or_else(|| refuse("no server is given"))
            }
        }?;
        let mut experiment = Experiment::new(Workload::find(&self.workload)?, server);
        experiment.objectives = self.objectives;
        experiment.baseline = self.baseline;
        experiment.seed = self.seed;
        experiment.timeout = self.timeout;
        experiment.label = self.label;
        Ok(experiment)
    }
}

fn workload_help() -> String {
    format!("A TOML workload file, or one of {}", Workload::builtin_names().join(", "))
}

pub(crate) fn positive_time(text: &str) -> anyhow::Result<Nanos> {
    let time = text.parse()?;
    anyhow::ensure!(time > Nanos::ZERO, "the time must be above zero");
    Ok(time)
}
