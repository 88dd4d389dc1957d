//! Checks that the toolchain can build with probes, by building small programs.

use std::path::Path;
use std::process::Command;

use concord_pass_interface::REPORT_VARIABLE;

use crate::version::{self, Rustc};
use crate::{Driver, Error, Report, SupportFiles, TARGET, clang};

const C_LOOP: &str = "int main(int count, char **_) { volatile int i = 0; while (i < count) i++; }";
const RUST_LOOP: &str = "fn main() { while std::hint::black_box(false) {} }";

/// Tests one part of the toolchain, and returns its version or what is wrong with it.
pub type Check = fn(&SupportFiles) -> Result<String, Error>;

/// The name of each part of the toolchain, with its check.
pub const TOOLCHAIN_CHECKS: [(&str, Check); 3] = [
    ("C and C++", |files| check_clang(files, &["-O2"])),
    ("C and C++ with LTO", |files| check_clang(files, &["-O2", "-flto"])),
    ("Rust", check_rustc),
];

fn check_clang(files: &SupportFiles, flags: &[&str]) -> Result<String, Error> {
    let served = files.llvm_versions();
    let (version, _) = version::of_clang(clang::find(&served)?.program.as_os_str(), &served)?;
    build(files, Driver::C, flags, "loop.c", C_LOOP)?;
    Ok(format!("clang {version}; there are plugins for {served}"))
}

fn check_rustc(files: &SupportFiles) -> Result<String, Error> {
    let served = files.llvm_versions();
    let rustc = version::substitute_rustc(&served).unwrap_or("rustc".into());
    let Rustc { release, llvm, .. } = Rustc::ask(rustc.as_os_str(), &served)?;
    let flags = [&rustc.to_string_lossy(), "--target", TARGET];
    build(files, Driver::RustcWrapper, &flags, "loop.rs", RUST_LOOP)?;
    Ok(format!("rustc {release}, LLVM {llvm}"))
}

fn build(
    files: &SupportFiles,
    driver: Driver,
    flags: &[&str],
    file: &str,
    source: &str,
) -> Result<(), Error> {
    let failed = |error| Error::Run { program: "a trial build".into(), error };
    let directory = tempfile::tempdir().map_err(failed)?;
    let file = directory.path().join(file);
    std::fs::write(&file, source).map_err(failed)?;
    let arguments: Vec<_> = flags.iter().map(Into::into).chain([file.into()]).collect();
    run_and_find_probes(driver.command(files, &arguments)?, directory.path()).map_err(failed)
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
