//! `concord install-c-library`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::bundle;

/// Install the C headers, libconcord, its pkg-config and CMake files, and concord_nf.c
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  concord install-c-library ~/.local

concord-cc and concord-c++ find the header and the static library without this.")]
pub(crate) struct Args {
    /// The files go in its include/ and lib/
    prefix: PathBuf,
}

pub(crate) fn run(Args { prefix }: Args) -> anyhow::Result<ExitCode> {
    bundle::install_c_library(&prefix)
        .with_context(|| format!("cannot install in {}", prefix.display()))?;
    Ok(ExitCode::SUCCESS)
}
