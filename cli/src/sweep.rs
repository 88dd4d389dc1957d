//! `concord sweep`

use std::process::ExitCode;

use anyhow::ensure;
use concord_base::Nanos;
use concord_loadgen::report::{SweepReport, Sweeps};

use crate::experiment::ExperimentArgs;
use crate::output::{Output, OutputArgs};
use crate::{INTERRUPTED, progress};

/// Find the highest rate at which a server meets its latency objectives
#[derive(clap::Args)]
#[command(
    override_usage = "concord sweep [OPTIONS] [--workload <NAME|FILE>] <TARGET... | -- SERVER...>",
    after_help = AFTER_HELP
)]
pub(crate) struct Args {
    /// How long each rate is tried for; the final one is confirmed over at least 5s
    #[arg(long, short, value_name = "TIME", value_parser = concord_loadgen::parse_duration, default_value = "500ms")]
    duration: Nanos,

    #[command(flatten)]
    experiment: ExperimentArgs,

    #[command(flatten)]
    output: OutputArgs,
}

const AFTER_HELP: &str = "\
Examples:
  concord sweep http://127.0.0.1:8080/ --slo 'p99<=5ms'
  concord sweep --workload get-scan --slo 'GET:p95<=30us' --slo 'SCAN:p95<=50x' -- concord-leveldb
  concord sweep --workload tpcc --report tpcc.html on=concord-synthetic off='concord-synthetic --quantum off'
  concord sweep --workload zippydb --slo 'GET:p95<=200us' old=redis://127.0.0.1:6379 new=redis://127.0.0.1:6380

Several targets take turns. A key-value workload writes its keys to the server first. It is
refused if one of them has a value that Concord did not write, unless you pass --overwrite.

Exits with 1 if no rate meets the objectives on any target, a reply is wrong, or a server
dies or hangs. Ctrl-C shows the points so far, and exits with 130.";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let experiments = args.experiment.experiments()?;
    let output = args.output.open(args.experiment.inputs())?;
    let sweeps =
        concord_loadgen::sweep(&experiments, Some(args.duration), &mut progress::observer()?)?;
    conclude(&sweeps, output)
}

pub(crate) fn conclude(sweeps: &[SweepReport], output: Output) -> anyhow::Result<ExitCode> {
    match sweeps {
        [only] => output.write(only, &sweeps.into()),
        several => output.write(&Sweeps::from(several.to_vec()), &several.into()),
    }?;
    if sweeps.iter().any(|sweep| sweep.interrupted) {
        return Ok(INTERRUPTED.into());
    }
    ensure!(
        sweeps.iter().any(|sweep| sweep.confirmation().is_some()),
        "no rate met the objectives"
    );
    Ok(ExitCode::SUCCESS)
}
