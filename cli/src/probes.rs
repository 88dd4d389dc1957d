//! `concord probes`.

use std::path::PathBuf;
use std::process::ExitCode;

use concord_compiler::Report;

use crate::output;

/// List each function's probes, and its calls into code without any
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  CONCORD_REPORT=$PWD/probes.jsonl make CC=concord-cc
  concord probes probes.jsonl --only handler.c")]
pub(crate) struct Args {
    /// The file that CONCORD_REPORT named during the build
    file: PathBuf,
    /// Show only functions whose name or source file contains this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut report = Report::read(&args.file)?;
    if let Some(text) = &args.only {
        report.retain_matching(text);
    }
    output::print_report(&report, args.json)?;
    Ok(ExitCode::SUCCESS)
}
