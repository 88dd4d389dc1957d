//! `concord doctor`.

use std::process::ExitCode;

use concord_loadgen::machine::{self, Finding};

use crate::{bundle, output};

/// Check that the toolchain and the machine suit Concord
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  concord doctor\n\nExits with 1 if a compiler cannot add probes."
)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args) -> anyhow::Result<ExitCode> {
    let line =
        |verdict, name, text: &str| output::print(format_args!("{verdict:<8} {name:<19} {text}\n"));
    let mut status = ExitCode::SUCCESS;
    for (name, check) in concord_compiler::TOOLCHAIN_CHECKS {
        match bundle::unpack().and_then(|files| Ok(check(&files)?)) {
            Ok(version) => line("ok", name, &version)?,
            Err(error) => {
                line("FAILED", name, &error.to_string())?;
                status = ExitCode::FAILURE;
            }
        }
    }
    for Finding { name, is_good, text, .. } in machine::examine() {
        line(if is_good { "ok" } else { "warning" }, name, &text)?;
    }
    Ok(status)
}
