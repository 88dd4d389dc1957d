//! The wrapper that `concord cargo` runs rustc through.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use crate::cargo::option;
use crate::{Error, Kit, TARGET};

/// The user's own wrapper, such as sccache, or empty.
pub(crate) const NEXT_WRAPPER: &str = "CONCORD_NEXT_RUSTC_WRAPPER";

/// `arguments` start with the compiler to run.
pub(crate) fn command(kit: &Kit, arguments: &[OsString]) -> Result<Command, Error> {
    let next = env::var_os(NEXT_WRAPPER).filter(|wrapper| !wrapper.is_empty());
    let mut words = next.iter().chain(arguments);
    let program = words
        .next()
        .ok_or_else(|| Error::Usage("only `concord cargo` runs concord-rustc".into()))?;
    let mut rustc = Command::new(program);
    rustc.args(words);
    if arguments.iter().any(|argument| argument == "-vV") {
        // Cargo rebuilds everything when this answer changes.
        println!("concord: {}", Kit::DIGEST);
    } else if option(arguments, "--target").is_some_and(|target| target == TARGET) {
        let mut load_plugin = OsString::from("-Zllvm-plugins=");
        load_plugin.push(kit.plugin());
        rustc.arg(load_plugin);
        if env::var_os("RUSTC_BOOTSTRAP").is_none() {
            // The plugin flag is unstable. The language stays as stable as it was.
            rustc.env("RUSTC_BOOTSTRAP", "1").arg("-Zallow-features=");
        }
    }
    Ok(rustc)
}
