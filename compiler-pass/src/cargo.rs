//! `concord cargo`.
//!
//! Flags reach rustc through a wrapper, which leaves the user's `RUSTFLAGS` and configuration as
//! they are. Naming the target is what lets the wrapper tell build scripts and procedural macros,
//! which are compiled without one, from the code that will run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Driver, Error, Kit, TARGET, rustc};

pub(crate) fn command(kit: &Kit, arguments: &[OsString]) -> Result<Command, Error> {
    let config = cargo_config2::Config::load()
        .map_err(|error| Error::Usage(format!("cannot read cargo's configuration: {error}")))?;
    let wrapper = kit.program(Driver::RustcWrapper);
    let mut cargo = Command::new("cargo");
    cargo.args(arguments).env("CARGO_BUILD_TARGET", TARGET).env("RUSTC_WRAPPER", &wrapper);
    // Cargo would otherwise remember the wrapper's answer to `-vV`, which depends on the settings.
    cargo.env("CARGO_CACHE_RUSTC_INFO", "0");
    let is_nested = env::var_os(rustc::NEXT_WRAPPER).is_some();
    if !is_nested {
        cargo.env(rustc::NEXT_WRAPPER, config.build.rustc_wrapper.unwrap_or_default());
    }
    for (variable, driver) in [("CC", Driver::C), ("CXX", Driver::Cxx)] {
        // The `cc` crate prefers the second form, so a user's own would otherwise win.
        cargo
            .env(variable, kit.program(driver))
            .env(format!("{variable}_{TARGET}"), kit.program(driver));
    }
    if option(arguments, "--target-dir").is_none()
        && let Some(ordinary) = target_directory(arguments)
    {
        let own = ordinary.join("concord");
        if !own_arguments(arguments).any(|argument| argument == "-q" || argument == "--quiet") {
            eprintln!("     Concord builds with probes go to {}", own.join(TARGET).display());
        }
        cargo.env("CARGO_TARGET_DIR", own);
    }
    Ok(cargo)
}

/// Cargo's own arguments, as opposed to those for the program that it runs.
fn own_arguments(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
    arguments.iter().take_while(|&argument| argument != "--")
}

/// The value of `--name VALUE` or `--name=VALUE`.
pub(crate) fn option<'a>(arguments: &'a [OsString], name: &str) -> Option<&'a OsStr> {
    let mut arguments = own_arguments(arguments);
    while let Some(argument) = arguments.next() {
        match argument.as_bytes().strip_prefix(name.as_bytes()) {
            Some([]) => return arguments.next().map(OsString::as_os_str),
            Some([b'=', value @ ..]) => return Some(OsStr::from_bytes(value)),
            _ => {}
        }
    }
    None
}

/// Where a plain cargo would build. `None` outside a package, as for `cargo install NAME`.
fn target_directory(arguments: &[OsString]) -> Option<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).stderr(Stdio::null());
    if let Some(manifest) = option(arguments, "--manifest-path") {
        cargo.arg("--manifest-path").arg(manifest);
    }
    let metadata: serde_json::Value = serde_json::from_slice(&cargo.output().ok()?.stdout).ok()?;
    metadata["target_directory"].as_str().map(PathBuf::from)
}
