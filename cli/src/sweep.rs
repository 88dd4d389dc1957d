//! `concord sweep`

use std::process::ExitCode;

use anyhow::ensure;
use concord_dispatcher::Nanos;

use crate::experiment::{ExperimentArgs, positive_time};
use crate::{output, progress};

/// Find the highest rate at which a server meets its latency objectives
#[derive(clap::Args)]
#[command(
    override_usage = "concord sweep [OPTIONS] --workload <NAME|FILE> -- <SERVER>...",
    after_help = AFTER_HELP
)]
pub(crate) struct Args {
    /// How long each rate is tried for; the final one is confirmed over at least 5s
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "500ms")]
    duration: Nanos,

    #[command(flatten)]
    experiment: ExperimentArgs,
}

const AFTER_HELP: &str = "\
Example:
  concord sweep --workload get-scan --slo 'GET:p95<=30us' --slo 'SCAN:p95<=50x' -- concord-leveldb

Exits with 1 if no rate meets the objectives, a reply is wrong, or the server dies or hangs.";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let json = args.experiment.json;
    let report = args.experiment.into_experiment()?.sweep(args.duration, progress::observer())?;
    output::print_report(&report, json)?;
    ensure!(report.confirmation().is_some(), "no rate met the objectives");
    Ok(ExitCode::SUCCESS)
}
