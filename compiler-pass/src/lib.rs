//! Compiler drivers: clang and cargo, with Concord's probes.
//!
//! Each driver prepares a [`Command`] for the real tool. The `concord` executable is all of them,
//! told apart by the name that it is called by. It also supplies the [`SupportFiles`].
//!
//! This crate's Rust API is internal.

mod arguments;
mod cargo;
mod clang;
mod doctor;
mod error;
mod fingerprint;
mod object_caches;
mod report;
mod rustc;
mod support_files;
mod version;

use std::ffi::{OsStr, OsString};
use std::process::Command;

use concord_pass_interface::Settings;

pub use crate::clang::{Clang, find as find_clang};
pub use crate::doctor::{Check, TOOLCHAIN_CHECKS};
pub use crate::error::Error;
pub use crate::report::Report;
pub use crate::support_files::SupportFiles;
pub use crate::version::LlvmVersions;

/// Rustup's name for the toolchain that Concord itself is built with.
const RUST_TOOLCHAIN: &str = env!("CARGO_PKG_RUST_VERSION");

/// The one target that probes work on.
const TARGET: &str = "x86_64-unknown-linux-gnu";

/// A stand-in for a build tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// For `CC`.
    C,
    /// For `CXX`.
    Cxx,
    /// For `cargo`.
    Cargo,
    /// The wrapper around rustc that [`Cargo`](Self::Cargo) gives to cargo.
    RustcWrapper,
    /// One of LLVM's tools. CMake looks for those that LTO needs under the compiler's own prefix.
    Tool(&'static str),
    /// For `clang-scan-deps`, which CMake runs on C++20 and finds in the same way.
    ScanDeps,
}

impl Driver {
    /// The drivers that build tools run by name, with those names.
    pub const ALIASES: [(Self, &str); 6] = [
        (Self::ScanDeps, "concord-clang-scan-deps"),
        (Self::Tool("llvm-ar"), "concord-llvm-ar"),
        (Self::Tool("llvm-ranlib"), "concord-llvm-ranlib"),
        (Self::C, "concord-cc"),
        (Self::Cxx, "concord-c++"),
        (Self::RustcWrapper, "concord-rustc"),
    ];

    /// The driver that an executable of this name stands for.
    pub fn for_program(name: &OsStr) -> Option<Self> {
        Self::ALIASES.into_iter().find(|&(_, alias)| name == alias).map(|(driver, _)| driver)
    }

    /// The command that does what the real tool would with `arguments`, but with probes.
    pub fn command(self, files: &SupportFiles, arguments: &[OsString]) -> Result<Command, Error> {
        let settings = Settings::from_env().map_err(Error::Usage)?;
        match self {
            Self::C => clang::command(files, &settings, clang::Language::C, arguments),
            Self::Cxx => clang::command(files, &settings, clang::Language::Cxx, arguments),
            Self::Tool(name) => clang::tool(files, name, arguments),
            Self::ScanDeps => clang::scan_deps(files, arguments),
            Self::Cargo => cargo::command(files, &settings, arguments),
            Self::RustcWrapper => rustc::command(files, &settings, arguments),
        }
    }
}
