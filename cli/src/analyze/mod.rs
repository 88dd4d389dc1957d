//! `concord analyze`

mod check;
mod diff;
mod explain;
mod interface;
mod study;

use std::process::ExitCode;

/// Find what a handler's requests cost, and why
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Interface(interface::Args),
    Check(check::Args),
    Diff(diff::Args),
    Explain(explain::Args),
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Interface(args) => interface::run(args),
        Command::Check(args) => check::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Explain(args) => explain::run(args),
    }
    .map(|()| ExitCode::SUCCESS)
}
