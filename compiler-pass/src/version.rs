//! Asks a compiler which LLVM it has. The plugin works only with the one that it was built for.

use std::ffi::OsStr;
use std::process::Command;

use crate::{Error, LLVM_MAJOR};

fn answer(program: &OsStr, question: &str) -> Result<String, Error> {
    let refusal = |error| Error::Run { program: program.display().to_string(), error };
    let output = Command::new(program)
        .arg(question)
        .env_remove(crate::clang::CLANG_VARIABLE)
        .output()
        .map_err(refusal)?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(refusal(std::io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        ))),
    }
}

fn is_ours(version: &str) -> bool {
    version.split('.').next().and_then(|major| major.parse().ok()) == Some(LLVM_MAJOR)
}

/// The version of `clang`, if the plugin fits it.
pub(crate) fn of_clang(clang: &OsStr) -> Result<String, Error> {
    let version = answer(clang, "-dumpversion")?.trim().to_owned();
    if is_ours(&version) {
        Ok(version)
    } else {
        Err(Error::WrongClang { program: clang.display().to_string(), version })
    }
}

/// A Rust compiler that the plugin fits.
pub(crate) struct Rustc {
    pub(crate) release: String,
    pub(crate) llvm: String,
}

impl Rustc {
    pub(crate) fn ask(rustc: &OsStr) -> Result<Self, Error> {
        let answer = answer(rustc, "-vV")?;
        let field = |name| {
            answer.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("unknown").to_owned()
        };
        let (release, llvm) = (field("release: "), field("LLVM version: "));
        if is_ours(&llvm) {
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
