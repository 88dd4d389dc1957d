//! Builds the servers under test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::run::succeed;

pub(crate) fn concord() -> Command {
    let mut concord = Command::new(env!("CARGO_BIN_EXE_concord"));
    concord.env("CONCORD_CACHE_DIR", scratch("cache"));
    concord
}

/// A path that tests may write to, and that lasts from run to run.
pub(crate) fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

pub(crate) fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

/// One of the workspace's servers, as `concord cargo build --release` makes it.
pub(crate) fn probed(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let packages = ["-pconcord-leveldb", "-pconcord-synthetic", "-pconcord-test-server"];
        let mut cargo = concord();
        cargo.args(["cargo", "build", "--release"]).args(packages);
        let output = succeed(cargo.arg("--target-dir").arg(scratch("probed")));
        assert!(!output.stderr.contains("warning"), "{}", output.stderr);
        scratch("probed/x86_64-unknown-linux-gnu/release")
    });
    DIRECTORY.join(name)
}

/// The Rust test server, as plain `cargo build` makes it.
pub(crate) fn plain_test_server() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    succeed(cargo.args(["build", "-pconcord-test-server", "--target-dir"]).arg(scratch("plain")));
    scratch("plain/debug/concord-test-server")
}

/// Compiles and links one C or C++ file of `tests/servers` with the matching driver.
pub(crate) fn server(file: &str) -> PathBuf {
    let program = scratch(&file.replace('.', "-"));
    let driver = if file.ends_with(".c") { "cc" } else { "c++" };
    let mut compiler = concord();
    compiler.args([driver, "-O2", "-g", "-Wall", "-Werror"]).arg(source("servers").join(file));
    assert_eq!(succeed(compiler.args(["-lconcord", "-o"]).arg(&program)).stderr, "");
    program
}

/// The same with GCC, which adds no probes.
pub(crate) fn gcc_server(file: &str) -> PathBuf {
    let program = scratch(&format!("gcc-{}", file.replace('.', "-")));
    let library = succeed(concord().args(["cc", "-print-file-name=libconcord.a"])).stdout;
    let mut gcc = Command::new("gcc");
    gcc.args(["-O2", "-I"])
        .arg(source("../../runtime/c/include"))
        .arg(source("servers").join(file));
    succeed(gcc.arg(library.trim()).arg("-o").arg(&program));
    program
}
