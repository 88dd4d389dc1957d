//! `concord cargo`.
//!
//! Flags reach rustc through a wrapper, which leaves the user's `RUSTFLAGS` and configuration as
//! they are. Naming the target is what lets the wrapper tell build scripts and procedural macros,
//! which are compiled without one, from the code that will run.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use concord_pass_interface::{LinkTime, REPORT_VARIABLE, Settings};

use crate::arguments::{option, own};
use crate::version::{TOOLCHAIN_VARIABLE, substitute_rustc};
use crate::{Driver, Error, RUST_TOOLCHAIN, SupportFiles, TARGET, rustc};

pub(crate) fn command(
    files: &SupportFiles,
    settings: &Settings,
    arguments: &[OsString],
) -> Result<Command, Error> {
    if let Some(target) = option(arguments, "--target").filter(|&target| target != TARGET) {
        let target = target.display();
        return Err(Error::Usage(format!(
            "probes work only on {TARGET}: use plain cargo for {target}"
        )));
    }
    let unreadable = |error| Error::Usage(format!("cannot read cargo's configuration: {error}"));
    let config = cargo_config2::Config::load().map_err(unreadable)?;
    let mut cargo = Command::new("cargo");
    cargo.args(arguments).env("CARGO_BUILD_TARGET", TARGET);
    let note = |text: std::fmt::Arguments<'_>| {
        if !own(arguments).any(|argument| argument == "-q" || argument == "--quiet") {
            eprintln!("     Concord {text}");
        }
    };
    let names_toolchain =
        arguments.first().is_some_and(|first| first.as_encoded_bytes().starts_with(b"+"));
    if !names_toolchain && substitute_rustc(&files.llvm_versions()).is_some() {
        note(format_args!(
            "uses Rust {RUST_TOOLCHAIN}, because it has no plugin for this toolchain's LLVM"
        ));
        cargo.env(TOOLCHAIN_VARIABLE, RUST_TOOLCHAIN);
    }
    cargo.env("RUSTC_WRAPPER", files.program(Driver::RustcWrapper));
    // Cargo would otherwise remember the wrapper's answer to `-vV`, which depends on the settings.
    cargo.env("CARGO_CACHE_RUSTC_INFO", "0");
    let user_flags = config.rustflags(TARGET).map_err(unreadable)?.unwrap_or_default().flags;
    // Plain cargo gives the flags to build scripts and macros too, unless the user has named a target.
    let has_target = option(arguments, "--target").is_some() || config.build.target.is_some();
    let host_flags = if has_target { &[][..] } else { &user_flags };
    cargo.env(rustc::HOST_FLAGS, host_flags.join(rustc::FLAG_SEPARATOR));
    let words = arguments.iter().map(|argument| argument.to_string_lossy().into_owned());
    if words.chain(user_flags).any(|word| word.contains("linker-plugin-lto")) {
        cargo.env(rustc::LINKER_OPTIMISES, "1");
    }
    let is_nested = env::var_os(rustc::NEXT_WRAPPER).is_some();
    if !is_nested {
        cargo.env(rustc::NEXT_WRAPPER, config.build.rustc_wrapper.unwrap_or_default());
    }
    // Cargo runs each compiler in its own package's directory.
    if let Some(report) = settings.report.as_ref().and_then(|path| std::path::absolute(path).ok()) {
        cargo.env(REPORT_VARIABLE, report);
    }
    // C code is linked by rustc, whose linker has no plugin.
    cargo.env(LinkTime::VARIABLE, LinkTime::Absent.as_str());
    for (variable, driver) in [("CC", Driver::C), ("CXX", Driver::Cxx)] {
        // The `cc` crate prefers the variable that names the target, so override that one too.
        cargo
            .env(variable, files.program(driver))
            .env(format!("{variable}_{TARGET}"), files.program(driver));
    }
    if option(arguments, "--target-dir").is_none()
        && let Some(ordinary) = target_directory(arguments)
    {
        let separate = ordinary.join(if settings.counts { "concord-count" } else { "concord" });
        note(format_args!("builds with probes go to {}", separate.join(TARGET).display()));
        cargo.env("CARGO_TARGET_DIR", separate);
    }
    Ok(cargo)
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
