//! `concord analyze explain`

use concord_analysis_interface::Metric;
use concord_analysis_measured::Explanation;

use super::study::{StudyArgs, percentile};
use crate::output::print_report;
use crate::progress;

/// Rank the loops and calls that a workload's slowest requests spend their cost on
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Requests from this percentile up count as slow
    #[arg(long, value_name = "P", value_parser = percentile, default_value = "99")]
    percentile: f64,

    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    study: StudyArgs,
}

const AFTER_HELP: &str = "\
Example:
  concord analyze explain --workload slow.toml -- ./server";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let traffic = args.study.traffic(Metric::Instructions)?;
    print_report(
        &Explanation::find(&traffic, args.percentile, &mut progress::observer()?)?,
        args.json,
    )
}
