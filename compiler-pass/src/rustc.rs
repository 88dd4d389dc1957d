//! The wrapper that `concord cargo` runs rustc through.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use concord_pass_interface::{LinkTime, Settings};

use crate::arguments::{joined, option};
use crate::fingerprint::Fingerprint;
use crate::version::Rustc;
use crate::{Error, SupportFiles, TARGET, clang};

/// The user's own wrapper, such as sccache, or empty.
pub(crate) const NEXT_WRAPPER: &str = "CONCORD_NEXT_RUSTC_WRAPPER";
/// Set if the user's flags leave link-time optimisation to the linker, where there is no plugin.
pub(crate) const LINKER_OPTIMISES: &str = "CONCORD_LINKER_PLUGIN_LTO";

/// `arguments` start with the compiler to run.
pub(crate) fn command(
    files: &SupportFiles,
    settings: &Settings,
    arguments: &[OsString],
) -> Result<Command, Error> {
    let compiler = arguments
        .first()
        .ok_or_else(|| Error::Usage("only `concord cargo` runs concord-rustc".into()))?;
    let next = env::var_os(NEXT_WRAPPER).filter(|wrapper| !wrapper.is_empty());
    let mut rustc = Command::new(next.as_ref().unwrap_or(compiler));
    rustc.args(&arguments[usize::from(next.is_none())..]);
    if arguments.iter().any(|argument| argument == "-vV") {
        Rustc::ask(compiler)?;
        // Cargo rebuilds everything when this answer changes, and with it the C of build scripts.
        let clang = clang::find().ok().map(|clang| clang::real_compiler(&clang));
        println!("concord: {}", Fingerprint::of(files, settings, link_time(), clang.as_deref()));
    } else if option(arguments, "--target").is_some_and(|target| target == TARGET) {
        add_probes(&mut rustc, files, settings, arguments);
        if env::var_os("RUSTC_BOOTSTRAP").is_none() && Rustc::ask(compiler)?.is_stable() {
            // The plugin flag is unstable. Unstable language features stay forbidden.
            rustc.env("RUSTC_BOOTSTRAP", "1").arg("-Zallow-features=");
        }
        if next.is_some() {
            // Settings travel in the environment, where a caching wrapper would not see them change.
            let fingerprint =
                Fingerprint::of(files, settings, link_time(), None).for_cache(settings);
            rustc.arg(format!("--cfg=concord_fingerprint=\"{fingerprint}\""));
        }
    }
    Ok(rustc)
}

fn link_time() -> LinkTime {
    if env::var_os(LINKER_OPTIMISES).is_some() { LinkTime::Absent } else { LinkTime::Certain }
}

fn add_probes(
    rustc: &mut Command,
    files: &SupportFiles,
    settings: &Settings,
    arguments: &[OsString],
) {
    // The last value of `-C name=value`, which cargo writes as two words and users often as one.
    let codegen = |name: &str| {
        let words = arguments.iter().rev().filter_map(|argument| argument.to_str());
        words
            .map(|word| word.strip_prefix("-C").unwrap_or(word))
            .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    };
    rustc.arg(joined("-Zllvm-plugins=", &files.plugin));
    rustc.env(LinkTime::VARIABLE, link_time().as_str());
    if codegen("opt-level").is_none_or(|level| level == "0") && codegen("lto") == Some("thin") {
        // Unoptimised ThinLTO calls no plugin, yet may link optimised crates that wait for it.
        rustc.arg("-Clto=fat");
    }
    if settings.needs_lines() && codegen("debuginfo").is_none() {
        rustc.arg("-Cdebuginfo=line-tables-only");
    }
}
