//! `concord analyze leaks`

use std::ffi::OsString;
use std::process::ExitCode;

use concord_analysis_symbolic::Verdict;

use super::subject::{PARTIAL, SubjectArgs};
use crate::arguments::usage;
use crate::output::print_report;

/// Find the branches, addresses and divisions of a function that depend on a secret
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// An argument or global variable that is secret, with all that it points to (repeatable)
    #[arg(long, value_name = "ARG", required = true)]
    secret: Vec<String>,

    /// Print one JSON object instead of a report
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    subject: SubjectArgs,

    /// For the compiler, after its -O2
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<OsString>,
}

const AFTER_HELP: &str = "\
Example:
  concord analyze leaks mac.c --entry tags_match --secret expected -- -O3

Exits with 0 if there is no leak on any path, 1 if there is one, and 3 if that is undecided.";

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Every error is reported as bad usage, because exit status 1 would say that a leak was found.
    Ok(match report(&args).map_err(|why| usage(format!("{why:#}")))? {
        Verdict::Clear => ExitCode::SUCCESS,
        Verdict::Leak => ExitCode::FAILURE,
        Verdict::Undecided => PARTIAL.into(),
    })
}

fn report(args: &Args) -> anyhow::Result<Verdict> {
    let leaks = args.subject.subject(&args.flags)?.leaks(&args.secret)?;
    print_report(&leaks, args.json)?;
    Ok(leaks.verdict())
}
