//! Asks a compiler which LLVM it has. The plugin works only with the one that it was built for.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use crate::{Error, LLVM_MAJOR, RUST_TOOLCHAIN};

/// How rustup is told which toolchain to run.
pub(crate) const TOOLCHAIN_VARIABLE: &str = "RUSTUP_TOOLCHAIN";

fn output_of(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let failed = |error| Error::Run { program: program.clone(), error };
    let output = command.env_remove(crate::clang::CLANG_VARIABLE).output().map_err(failed)?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(failed(std::io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        ))),
    }
}

fn matches_plugin(version: &str) -> bool {
    version.split('.').next().and_then(|major| major.parse().ok()) == Some(LLVM_MAJOR)
}

/// The version of `clang`, if it can load the plugin.
pub(crate) fn of_clang(clang: &OsStr) -> Result<String, Error> {
    let version = output_of(Command::new(clang).arg("-dumpversion"))?.trim().to_owned();
    if matches_plugin(&version) {
        Ok(version)
    } else {
        Err(Error::WrongClang { program: clang.display().to_string(), version })
    }
}

/// A Rust compiler that can load the plugin.
pub(crate) struct Rustc {
    pub(crate) release: String,
    pub(crate) llvm: String,
}

impl Rustc {
    pub(crate) fn ask(rustc: &OsStr) -> Result<Self, Error> {
        let answer = output_of(Command::new(rustc).arg("-vV"))?;
        let field = |name| {
            answer.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("unknown").to_owned()
        };
        let (release, llvm) = (field("release: "), field("LLVM version: "));
        if matches_plugin(&llvm) {
            Ok(Self { release, llvm })
        } else {
            Err(Error::WrongRustc { release, llvm })
        }
    }

    /// Whether it refuses unstable flags and features.
    pub(crate) fn is_stable(&self) -> bool {
        !self.release.ends_with("-nightly") && !self.release.ends_with("-dev")
    }
}

/// The compiler of [`RUST_TOOLCHAIN`], for use when rustup's default has the wrong LLVM. `None` if
/// the default will do, if the user has named a toolchain, or if ours is not installed.
pub(crate) fn substitute_rustc() -> Option<PathBuf> {
    let is_wrong = || matches!(Rustc::ask("rustc".as_ref()), Err(Error::WrongRustc { .. }));
    if env::var_os(TOOLCHAIN_VARIABLE).is_some() || !is_wrong() {
        return None;
    }
    let mut rustup = Command::new("rustup");
    rustup.args(["which", "--toolchain", RUST_TOOLCHAIN, "rustc"]).env("RUSTUP_AUTO_INSTALL", "0");
    output_of(&mut rustup).ok().map(|path| path.trim_end().into())
}
