//! `concord completions`.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::output;

/// Print the script with which a shell completes this command
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  concord completions bash > ~/.local/share/bash-completion/completions/concord")]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(Args { shell }: Args, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "concord", &mut script);
    output::print(format_args!("{}", String::from_utf8(script)?))?;
    Ok(ExitCode::SUCCESS)
}
