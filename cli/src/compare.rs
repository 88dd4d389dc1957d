//! `concord compare`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use concord_loadgen::report::{Results, Tolerance};

use crate::arguments::usage;
use crate::output::OutputArgs;

/// Show saved results side by side, and fail if later ones are worse than the first
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// What `concord load --json` or `concord sweep --json` printed
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// How much worse a figure may get, beyond its noise
    #[arg(long, value_name = "PERCENT|off", default_value = "10%")]
    tolerance: Tolerance,

    #[command(flatten)]
    output: OutputArgs,
}

const AFTER_HELP: &str = "\
Example:
  concord load --workload tpcc --rate 40k --json -- ./old-server > old.json
  concord load --workload tpcc --rate 40k --json -- ./new-server > new.json
  concord compare old.json new.json

Results with one label are repeats, whose spread counts as noise. Exits with 1 on a regression,
and with 2 if no two results are alike enough to be judged.";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let results = Results::read(&args.files)?;
    let comparison = results.compare(args.tolerance);
    args.output.open(args.files.iter().map(PathBuf::as_path))?.write(&comparison, &results)?;
    ensure!(
        !comparison.nothing_judged,
        usage("no two results could be judged: to only show them, pass --tolerance off")
    );
    ensure!(comparison.regressions.is_empty(), "some figures got worse, beyond noise");
    Ok(ExitCode::SUCCESS)
}
