//! `concord-cc` and `concord-c++`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use crate::{Error, Kit, LLVM_MAJOR};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    C,
    Cxx,
}

pub(crate) fn command(
    kit: &Kit,
    language: Language,
    arguments: &[OsString],
) -> Result<Command, Error> {
    let mut clang = Command::new(find()?);
    if language == Language::Cxx {
        clang.arg("--driver-mode=g++");
    }
    // Whichever of these a step does not need must not warn, or `-Werror` builds would fail.
    clang.arg("--start-no-unused-arguments");
    clang.arg(joined("-fpass-plugin=", kit.plugin()));
    clang.arg("-idirafter").arg(kit.include_dir());
    clang.arg(joined("-L", kit.lib_dir()));
    // So that `-print-file-name=libconcord.a` finds it too.
    clang.arg(joined("-B", kit.lib_dir()));
    clang.arg("--end-no-unused-arguments").args(arguments);
    Ok(clang)
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), value.as_ref()].into_iter().collect()
}

fn find() -> Result<PathBuf, Error> {
    if let Some(chosen) = env::var_os("CONCORD_CLANG") {
        return Ok(chosen.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let candidates =
        env::split_paths(&path).map(|directory| directory.join(format!("clang-{LLVM_MAJOR}")));
    candidates.into_iter().find(|candidate| candidate.is_file()).ok_or(Error::NoClang)
}
