//! `concord analyze diff`

use std::path::PathBuf;

use anyhow::ensure;
use concord_analysis_interface::{Diff, Interface, Metric};
use concord_loadgen::report::Tolerance;

use crate::output::print_report;

/// Show which classes of requests got dearer from one interface to another
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// What `concord analyze interface` wrote for the old build
    before: PathBuf,

    /// The same for the new one, on the same workload
    after: PathBuf,

    /// instructions, accesses or time [default: that of the first]
    #[arg(long, value_name = "NAME")]
    metric: Option<Metric>,

    /// How much dearer a class may get
    #[arg(long, value_name = "PERCENT|off", default_value = "5%")]
    tolerance: Tolerance,

    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
}

const AFTER_HELP: &str = "\
Example:
  concord analyze diff main.py branch.py --tolerance 2%

Exits with 1 if some class is beyond the tolerance.";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let diff = Diff::new(
        &Interface::read(&args.before)?,
        &Interface::read(&args.after)?,
        args.metric,
        |change| args.tolerance.allows(change),
    )?;
    print_report(&diff, args.json)?;
    ensure!(diff.passes(), "some requests got dearer");
    Ok(())
}
