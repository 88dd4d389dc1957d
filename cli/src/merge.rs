//! `concord merge`

use std::path::PathBuf;
use std::process::ExitCode;

use concord_loadgen::report::Merged;

use crate::output;

/// Join the latencies that several clients measured
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(crate) struct Args {
    /// HdrHistogram logs of nanoseconds, as `concord load --hdr` writes
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
}

const EXAMPLE: &str = "\
Example, with the first two at once on different machines:
  concord load tcp://server:7000 --workload zippydb --rate 50k --duration 60s --seed 1 --hdr a.hlog
  concord load tcp://server:7000 --workload zippydb --rate 50k --duration 60s --seed 2 --hdr b.hlog
  concord merge a.hlog b.hlog";

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    output::print_report(&Merged::read(&args.files)?, args.json)?;
    Ok(ExitCode::SUCCESS)
}
