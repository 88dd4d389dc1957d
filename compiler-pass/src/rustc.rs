//! The wrapper that `concord cargo` runs rustc through.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use concord_pass_interface::{LinkTime, Settings};

use crate::arguments::{joined, option};
use crate::fingerprint::Fingerprint;
use crate::version::{BOOTSTRAP_VARIABLE, Rustc};
use crate::{Error, SupportFiles, TARGET, clang};

/// The user's own wrapper, such as sccache, or empty.
pub(crate) const NEXT_WRAPPER: &str = "CONCORD_NEXT_RUSTC_WRAPPER";
/// Set if the user's flags leave link-time optimisation to the linker, where there is no plugin.
pub(crate) const LINKER_OPTIMISES: &str = "CONCORD_LINKER_PLUGIN_LTO";
/// The user's flags for build scripts and procedural macros. Cargo keeps them from those, because `concord cargo` names the target.
pub(crate) const HOST_FLAGS: &str = "CONCORD_HOST_RUSTFLAGS";
pub(crate) const FLAG_SEPARATOR: &str = "\x1f";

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
    let (served, host_flags) = (files.llvm_versions(), env::var(HOST_FLAGS).unwrap_or_default());
    let (target, crate_name) = (option(arguments, "--target"), option(arguments, "--crate-name"));
    if arguments.iter().any(|argument| argument == "-vV") {
        Rustc::ask(compiler, &served)?;
        // Cargo rebuilds everything when this answer changes, and with it the C of build scripts.
        let clang = clang::find(&served).ok().map(|clang| clang::real_compiler(&clang.program));
        let fingerprint = Fingerprint::of(files, settings, link_time(), clang.as_deref());
        return Ok(followed_by_line(&rustc, &format!("concord: {fingerprint} {host_flags:?}")));
    } else if target.is_none() && crate_name.is_some() {
        rustc.args(host_flags.split(FLAG_SEPARATOR).filter(|flag| !flag.is_empty()));
    } else if target.is_some_and(|target| target == TARGET) {
        let version = Rustc::ask(compiler, &served)?;
        add_probes(&mut rustc, &files.plugins[&version.llvm_major], settings, arguments);
        if !version.allows_unstable(crate_name) {
            // The plugin flag is unstable. Unstable language features stay forbidden.
            rustc.env(BOOTSTRAP_VARIABLE, "1").arg("-Zallow-features=");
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

/// Runs `command`, and then prints `line`. Build scripts take the first line of rustc's answer for its version.
fn followed_by_line(command: &Command, line: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", r#""$@" && printf '%s\n' "$0""#, line])
        .arg(command.get_program())
        .args(command.get_args());
    shell
}

fn link_time() -> LinkTime {
    if env::var_os(LINKER_OPTIMISES).is_some() { LinkTime::Absent } else { LinkTime::Certain }
}

fn add_probes(rustc: &mut Command, plugin: &Path, settings: &Settings, arguments: &[OsString]) {
    // The last value of `-C name=value`, which cargo writes as two words and users often as one.
    let codegen = |name: &str| {
        let words = arguments.iter().rev().filter_map(|argument| argument.to_str());
        words
            .map(|word| word.strip_prefix("-C").unwrap_or(word))
            .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    };
    rustc.arg(joined("-Zllvm-plugins=", plugin));
    rustc.env(LinkTime::VARIABLE, link_time().as_str());
    if codegen("opt-level").is_none_or(|level| level == "0") && codegen("lto") == Some("thin") {
        // Unoptimised ThinLTO calls no plugin, yet may link optimised crates that wait for it.
        rustc.arg("-Clto=fat");
    }
    if settings.needs_lines() && codegen("debuginfo").is_none() {
        rustc.arg("-Cdebuginfo=line-tables-only");
    }
}
