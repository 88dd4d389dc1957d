//! Asks a compiler which LLVM it has. A plugin works only with the major version that it was built for.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt};

use crate::{Error, RUST_TOOLCHAIN};

/// How rustup is told which toolchain to run.
pub(crate) const TOOLCHAIN_VARIABLE: &str = "RUSTUP_TOOLCHAIN";

/// Lets a stable rustc take unstable flags: for every crate if it is 1, or for the crates that it lists.
pub(crate) const BOOTSTRAP_VARIABLE: &str = "RUSTC_BOOTSTRAP";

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

/// The major versions of LLVM that there are plugins for, in order. There is at least one.
#[derive(Clone, Debug)]
pub struct LlvmVersions(pub Vec<u32>);

impl LlvmVersions {
    pub(crate) fn newest(&self) -> u32 {
        self.0.last().copied().unwrap_or_default()
    }

    /// The major part of `version`, if that is one of these.
    fn find(&self, version: &str) -> Option<u32> {
        version.split('.').next()?.parse().ok().filter(|major| self.0.contains(major))
    }
}

impl fmt::Display for LlvmVersions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(u32::to_string).collect::<Vec<_>>().join(" or ").fmt(f)
    }
}

/// The version of `clang` and its major part, if it can load a plugin.
pub(crate) fn of_clang(clang: &OsStr, served: &LlvmVersions) -> Result<(String, u32), Error> {
    let version = output_of(Command::new(clang).arg("-dumpversion"))?.trim().to_owned();
    match served.find(&version) {
        Some(major) => Ok((version, major)),
        None => Err(Error::WrongClang {
            program: clang.display().to_string(),
            version,
            served: served.clone(),
        }),
    }
}

/// A Rust compiler that can load a plugin.
pub(crate) struct Rustc {
    pub(crate) release: String,
    pub(crate) llvm: String,
    pub(crate) llvm_major: u32,
}

impl Rustc {
    pub(crate) fn ask(rustc: &OsStr, served: &LlvmVersions) -> Result<Self, Error> {
        let answer = output_of(Command::new(rustc).arg("-vV"))?;
        let field = |name| {
            answer.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("unknown").to_owned()
        };
        let (release, llvm) = (field("release: "), field("LLVM version: "));
        match served.find(&llvm) {
            Some(llvm_major) => Ok(Self { release, llvm, llvm_major }),
            None => Err(Error::WrongRustc { release, llvm, served: served.clone() }),
        }
    }

    /// Whether it takes unstable flags and features for this crate, as the user has set things up.
    pub(crate) fn allows_unstable(&self, crate_name: Option<&OsStr>) -> bool {
        let is_nightly = self.release.ends_with("-nightly") || self.release.ends_with("-dev");
        match &env::var(BOOTSTRAP_VARIABLE).unwrap_or_default()[..] {
            "1" => true,
            "-1" => false,
            crates => is_nightly || crates.split(',').any(|name| Some(name.as_ref()) == crate_name),
        }
    }
}

/// The compiler of [`RUST_TOOLCHAIN`], for use when there is no plugin for the project's own. `None` if that will do, if the user
/// has named a toolchain, or if ours is not installed or has no plugin either.
pub(crate) fn substitute_rustc(served: &LlvmVersions) -> Option<PathBuf> {
    let is_wrong =
        |rustc: &OsStr| matches!(Rustc::ask(rustc, served), Err(Error::WrongRustc { .. }));
    if env::var_os(TOOLCHAIN_VARIABLE).is_some() || !is_wrong("rustc".as_ref()) {
        return None;
    }
    let mut rustup = Command::new("rustup");
    rustup.args(["which", "--toolchain", RUST_TOOLCHAIN, "rustc"]).env("RUSTUP_AUTO_INSTALL", "0");
    let ours = PathBuf::from(output_of(&mut rustup).ok()?.trim_end());
    (!is_wrong(ours.as_os_str())).then_some(ours)
}
