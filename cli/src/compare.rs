//! `concord compare`

use std::path::PathBuf;
use std::process::ExitCode;

use concord_loadgen::report::Comparison;

use crate::output;

/// Show saved results of `concord load --json` side by side
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(crate) struct Args {
    /// The saved results; those of one workload share a table
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

const EXAMPLE: &str = "\
Example:
  concord load --workload tpcc --rate 40k --json -- concord-synthetic --quantum off > off.json
  concord load --workload tpcc --rate 40k --json -- concord-synthetic --quantum 10us > on.json
  concord compare off.json on.json";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    output::print(Comparison::read(&args.files)?)?;
    Ok(ExitCode::SUCCESS)
}
