//! Why a driver cannot run its tool.

use std::io;

use crate::{LLVM_MAJOR, RUST_TOOLCHAIN};

/// Why a driver cannot run its tool. The message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error(
        "cannot find clang {LLVM_MAJOR}: install it (Debian: clang-{LLVM_MAJOR} and lld-{LLVM_MAJOR}), \
         or set CONCORD_CLANG to its path"
    )]
    NoClang,
    #[error(
        "{program} is version {version}, but Concord's plugin needs clang {LLVM_MAJOR}: install it \
         (Debian: clang-{LLVM_MAJOR} and lld-{LLVM_MAJOR}), or set CONCORD_CLANG to its path"
    )]
    WrongClang { program: String, version: String },
    #[error(
        "rustc {release} has LLVM {llvm}, but Concord's plugin needs LLVM {LLVM_MAJOR}: run \
         `rustup toolchain install {RUST_TOOLCHAIN}`, which Concord then uses unless you name another"
    )]
    WrongRustc { release: String, llvm: String },
    #[error("cannot run {program}: {error}")]
    Run { program: String, error: io::Error },
    #[error("{0}")]
    Usage(String),
}
