//! `concord analyze check`

use std::path::PathBuf;

use anyhow::anyhow;
use concord_analysis_interface::Interface;
use concord_analysis_measured::Check;
use concord_loadgen::report::Tolerance;

use super::study::StudyArgs;
use crate::output::print_report;
use crate::progress;

/// Measure how well a saved interface predicts another workload
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("metric", |arg| arg.help(METRIC)))]
pub(crate) struct Args {
    /// What `concord analyze interface` wrote
    #[arg(value_name = "FILE")]
    interface: PathBuf,

    /// The largest median error that a class may have
    #[arg(long, value_name = "PERCENT|off", default_value = "10%")]
    tolerance: Tolerance,

    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    study: StudyArgs,
}

const METRIC: &str = "instructions, accesses or time, which needs no Valgrind; with --live, time or latency [default: that of the interface]";

const AFTER_HELP: &str = "\
Example:
  concord analyze check server.py --workload larger.toml -- ./server

Exits with 1 if some class is beyond the tolerance.";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let interface = Interface::read(&args.interface)?;
    let check = Check::run(
        &interface,
        &args.study.traffic(interface.metric())?,
        &mut progress::observer()?,
    )?;
    print_report(&check, args.json)?;
    check.failure(args.tolerance).map_or(Ok(()), |failure| Err(anyhow!(failure)))
}
