//! `concord load`

use std::process::ExitCode;

use anyhow::bail;
use concord_dispatcher::Nanos;
use concord_loadgen::Rate;

use crate::experiment::{ExperimentArgs, positive_time};
use crate::{output, progress};

/// Measure a server's latency at one rate, and check every reply
#[derive(clap::Args)]
#[command(
    override_usage = "concord load [OPTIONS] --workload <NAME|FILE> --rate <RATE> -- <SERVER>...",
    after_help = AFTER_HELP
)]
pub(crate) struct Args {
    /// Requests per second, such as 800, 50k or 1.2M
    #[arg(long)]
    rate: Rate,

    /// How long requests arrive for; the first tenth is warm-up
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "2s")]
    duration: Nanos,

    #[command(flatten)]
    experiment: ExperimentArgs,
}

const AFTER_HELP: &str = "\
Example:
  concord load --workload bimodal-ycsb --rate 15k -- concord-synthetic --workers 1

Exits with 1 if a reply is wrong, a request fails, the server dies or hangs, or an
objective given with --slo is missed.";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let json = args.experiment.json;
    let experiment = args.experiment.into_experiment()?;
    let report = experiment.load(args.rate, args.duration, progress::observer())?;
    output::print_report(&report, json)?;

    let run = &report.run;
    if let Some(first) = &run.first_failure {
        let counts = run.overall.counts;
        bail!("{} of {} requests failed, the first being {first}", counts.failed, counts.sent);
    }
    if !experiment.objectives.is_empty() && !run.met {
        bail!(run.conclusion());
    }
    Ok(ExitCode::SUCCESS)
}
