//! Checks that the toolchain can build with probes, by having it do so.

use std::path::Path;
use std::process::Command;

use concord_pass_interface::REPORT_VARIABLE;

use crate::version::{self, Rustc};
use crate::{Driver, Error, Report, TARGET, clang};

const C_LOOP: &str = "int main(int count, char **_) { volatile int i = 0; while (i < count) i++; }";
const RUST_LOOP: &str = "fn main() { while std::hint::black_box(false) {} }";

/// The name of each part of the toolchain, with its version or what is wrong with it.
pub fn check_toolchain() -> Vec<(&'static str, Result<String, Error>)> {
    let clang_with = |flags: &[&str]| {
        let version = version::of_clang(clang::find()?.as_os_str())?;
        build(Driver::C, flags, "loop.c", C_LOOP).map(|()| format!("clang {version}"))
    };
    let rustc = || {
        let rustc = version::substitute_rustc().unwrap_or("rustc".into());
        let Rustc { release, llvm } = Rustc::ask(rustc.as_os_str())?;
        build(
            Driver::RustcWrapper,
            &[&rustc.to_string_lossy(), "--target", TARGET],
            "loop.rs",
            RUST_LOOP,
        )?;
        Ok(format!("rustc {release}, LLVM {llvm}"))
    };
    vec![
        ("C and C++", clang_with(&["-O2"])),
        ("C and C++ with LTO", clang_with(&["-O2", "-flto"])),
        ("Rust", rustc()),
    ]
}

fn build(driver: Driver, flags: &[&str], file: &str, source: &str) -> Result<(), Error> {
    let failed = |error| Error::Run { program: "a trial build".into(), error };
    let directory = tempfile::tempdir().map_err(failed)?;
    let file = directory.path().join(file);
    std::fs::write(&file, source).map_err(failed)?;
    let arguments: Vec<_> = flags.iter().map(Into::into).chain([file.into()]).collect();
    run_and_find_probes(driver.command(&arguments)?, directory.path()).map_err(failed)
}

fn run_and_find_probes(mut compiler: Command, directory: &Path) -> std::io::Result<()> {
    let report = directory.join("report");
    let output = compiler.current_dir(directory).env(REPORT_VARIABLE, &report).output()?;
    if !output.status.success() {
        return Err(std::io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        ));
    }
    match Report::read(&report) {
        Ok(report) if report.functions.iter().any(|function| !function.probes.is_empty()) => Ok(()),
        _ => Err(std::io::Error::other("the compiler ran, but added no probes")),
    }
}
