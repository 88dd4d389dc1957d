//! Why a driver cannot run its tool.

use std::io;
use std::path::PathBuf;

use crate::{LlvmVersions, RUST_TOOLCHAIN};

const OTHER_VERSIONS: &str = "For another LLVM from 19 to 23, install its headers (Debian: llvm-N-dev) and build Concord again";

/// Why a driver cannot run its tool. The message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error(
        "cannot find clang {served}: install it (Debian: clang-{0} and lld-{0}), or set CONCORD_CLANG to its path",
        served.newest()
    )]
    NoClang { served: LlvmVersions },
    #[error(
        "{program} is version {version}, but this Concord has plugins only for clang {served}: install that \
         (Debian: clang-{0} and lld-{0}), or set CONCORD_CLANG to its path. {OTHER_VERSIONS}",
        served.newest()
    )]
    WrongClang { program: String, version: String, served: LlvmVersions },
    #[error(
        "rustc {release} has LLVM {llvm}, but this Concord has plugins only for LLVM {served}. If Rust {RUST_TOOLCHAIN} \
         has one of those, run `rustup toolchain install {RUST_TOOLCHAIN}`, which Concord then uses unless you name another. \
         {OTHER_VERSIONS}"
    )]
    WrongRustc { release: String, llvm: String, served: LlvmVersions },
    #[error(
        "cannot find {}: install it (Debian: clang-tools-{llvm} has clang-scan-deps, and llvm-{llvm} the others)",
        program.display()
    )]
    NoTool { program: PathBuf, llvm: u32 },
    #[error("cannot run {program}: {error}")]
    Run { program: String, error: io::Error },
    #[error("{0}")]
    Usage(String),
}
