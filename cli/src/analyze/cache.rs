//! `concord analyze cache`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use concord_analysis_symbolic::Simulation;

use super::subject::{PARTIAL, SubjectArgs};
use crate::output::{Output, print_report};

const SIMULATION: &str = "Hits and misses";

/// Show the cache lines that a function touches, and when it begins to miss
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Write the distillates here: a Python program that gives any call's accesses and instructions
    #[arg(short, long, value_name = "FILE.py")]
    output: Option<PathBuf>,

    /// Print one JSON object instead of a report
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    subject: SubjectArgs,

    /// The size of the cache
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Simulation::default().bytes), help_heading = SIMULATION)]
    cache: ByteSize,

    /// Its associativity
    #[arg(long, value_name = "N", default_value_t = Simulation::default().ways, help_heading = SIMULATION)]
    ways: u64,

    /// The argument that differs from call to call [default: the only one that moves an address]
    #[arg(long, value_name = "ARG", help_heading = SIMULATION)]
    vary: Option<String>,

    /// Also give the hits and misses when it takes this many values
    #[arg(long, value_name = "N", help_heading = SIMULATION)]
    distinct: Option<u64>,

    /// The skew of their popularity
    #[arg(long, value_name = "S", default_value_t = 0.0, help_heading = SIMULATION)]
    zipf: f64,

    /// For the compiler, after its -O2
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<OsString>,
}

const AFTER_HELP: &str = "\
Example:
  concord analyze cache table.c --entry lookup --cache 1MiB --ways 16 --distinct 10000

Exits with 3 if the result does not cover every input.";

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let subject = args.subject.subject(&args.flags)?;
    let file =
        args.output.map(|path| Output::beside(args.subject.inputs()).reserve(path)).transpose()?;
    let mut simulation = Simulation::default();
    (simulation.bytes, simulation.ways, simulation.zipf) = (args.cache.0, args.ways, args.zipf);
    (simulation.vary, simulation.distinct) = (args.vary, args.distinct);
    let report = subject.cache(&simulation)?;
    let saved = file.map_or(Ok(()), |file| file.write(report.distillate()));
    saved.and(print_report(&report, args.json))?;
    Ok(if report.is_complete() { ExitCode::SUCCESS } else { PARTIAL.into() })
}
