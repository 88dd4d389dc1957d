//! The `concord` command. It parses arguments and prints; the libraries do the work.

mod analyze;
mod arguments;
mod bundle;
mod compare;
mod compile;
mod completions;
#[cfg(test)]
mod dep_info;
mod doctor;
mod endpoint;
#[cfg(test)]
mod examples;
mod experiment;
mod inspect;
mod install;
mod load;
mod merge;
mod output;
mod probes;
mod progress;
mod run;
mod sim;
mod sweep;
mod workload;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use concord_compiler::Driver;

/// The exit status for bad usage or input, which clap uses too. A failed check or run exits with 1.
const BAD_INPUT: u8 = 2;
/// The exit status that a shell reports after Ctrl-C.
const INTERRUPTED: u8 = 130;

/// Tools for servers whose requests Concord preempts
#[derive(Parser)]
#[command(name = "concord", version, after_help = EXAMPLE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLE: &str = "\
Example:
  concord load --workload bimodal-ycsb --rate 15k -- concord-synthetic --workers 1";

#[derive(Subcommand)]
enum Command {
    /// Run clang on C, adding probes (also installed as concord-cc)
    #[command(after_help = "Example:\n  concord cc -O2 server.c -lconcord -o server")]
    Cc(compile::Args),
    /// Run clang on C++, adding probes (also installed as concord-c++)
    #[command(
        name = "c++",
        after_help = "Example:\n  concord c++ -O2 server.cpp -lconcord -o server"
    )]
    Cxx(compile::Args),
    /// Run cargo, adding probes to Rust and to the C and C++ that it builds
    #[command(after_help = "Example:\n  concord cargo build --release")]
    Cargo(compile::Args),
    Run(run::Args),
    #[command(subcommand)]
    Inspect(inspect::Command),
    Probes(probes::Args),
    Load(load::Args),
    Sweep(sweep::Args),
    Sim(sim::Args),
    #[command(subcommand)]
    Analyze(analyze::Command),
    Compare(compare::Args),
    Merge(merge::Args),
    Doctor(doctor::Args),
    InstallCLibrary(install::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        exit_status(&error)
    })
}

fn exit_status(error: &anyhow::Error) -> ExitCode {
    let is_interrupted = matches!(error.downcast_ref(), Some(concord_loadgen::Error::Interrupted))
        || error.downcast_ref().is_some_and(concord_analysis_measured::Error::is_interrupted);
    if is_interrupted {
        return INTERRUPTED.into();
    }
    let is_bad_input = error.downcast_ref().is_some_and(concord_loadgen::Error::is_bad_input)
        || error.is::<run::Refusal>()
        || error.is::<concord_analysis_interface::Error>()
        || error.downcast_ref().is_some_and(concord_analysis_measured::Error::is_bad_input)
        || error.downcast_ref().is_some_and(concord_analysis_symbolic::Error::is_bad_input)
        || matches!(error.downcast_ref(), Some(concord_compiler::Error::Usage(_)));
    if is_bad_input { BAD_INPUT.into() } else { ExitCode::FAILURE }
}

fn run() -> anyhow::Result<ExitCode> {
    if let Some((driver, args)) = compile::called_by_alias() {
        return compile::run(driver, args);
    }
    match Cli::parse().command {
        Command::Cc(args) => compile::run(Driver::C, args),
        Command::Cxx(args) => compile::run(Driver::Cxx, args),
        Command::Cargo(args) => compile::run(Driver::Cargo, args),
        Command::Run(args) => run::run(args),
        Command::Inspect(command) => inspect::run(command),
        Command::Probes(args) => probes::run(args),
        Command::InstallCLibrary(args) => install::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Doctor(args) => doctor::run(args),
        Command::Load(args) => load::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Analyze(command) => analyze::run(command),
        Command::Compare(args) => compare::run(args),
        Command::Merge(args) => merge::run(args),
    }
}
