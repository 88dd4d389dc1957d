//! `concord cc`, `concord c++` and `concord cargo`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use concord_compiler::Driver;

use crate::bundle;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Passed on unchanged
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// The driver that this executable stands for, if it was run through a link such as `concord-cc`.
pub(crate) fn called_by_alias() -> Option<(Driver, Args)> {
    let mut arguments = std::env::args_os();
    let driver = Driver::for_program(PathBuf::from(arguments.next()?).file_name()?)?;
    Some((driver, Args { arguments: arguments.collect() }))
}

/// Replaces this process with the real tool, so it returns only on failure.
pub(crate) fn run(driver: Driver, args: Args) -> anyhow::Result<ExitCode> {
    let mut tool = driver.command(&bundle::unpack()?, &args.arguments)?;
    Err(tool.exec()).with_context(|| format!("cannot run {}", tool.get_program().display()))
}
