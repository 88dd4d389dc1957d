//! Builds the plugin and the C library, for the drivers to carry inside themselves: `cargo install`
//! installs nothing but executables, and stable cargo cannot depend on another crate's artifacts.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Everything that the two are built from, relative to the workspace.
const SOURCES: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "base/src",
    "compiler-pass/abi/src",
    "compiler-pass/interface/src",
    "compiler-pass/placement/src",
    "compiler-pass/plugin",
    "dispatcher/src",
    "fast-path",
    "net/dpdk-sys",
    "net/src",
    "net/wire/src",
    "runtime/c",
    "runtime/context/src",
    "runtime/interpose/src",
    "runtime/src",
];

fn main() {
    let workspace =
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this is a workspace member");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");

    let built = build(workspace, &out);
    let mut digest = DefaultHasher::new();
    for file in [
        built.join("libconcord_plugin.so"),
        built.join("libconcord_c.a"),
        built.join("libconcord_c.so"),
        workspace.join("runtime/c/include/concord.h"),
    ] {
        let bytes = fs::read(&file).expect("the build made this file");
        digest.write(&bytes);
        fs::write(out.join(file.file_name().expect("it has a name")), bytes)
            .expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-env=CARRIED_DIGEST={:016x}", digest.finish());
}

/// Returns the directory with the results.
fn build(workspace: &Path, out: &Path) -> PathBuf {
    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out. Every profile, and clippy, carries the same
    // files, so they share one build where that layout holds.
    let profile_dir = out.ancestors().nth(3).filter(|dir| dir.join("build").is_dir());
    let target_dir = profile_dir.and_then(Path::parent).unwrap_or(out).join("nested");
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.current_dir(workspace).args(["build", "--profile=carried", "--target", TARGET]);
    cargo
        .args(["--package=concord-plugin", "--package=concord-c", "--target-dir"])
        .arg(&target_dir);
    cargo.args(cfg!(feature = "dpdk").then_some("--features=concord-c/dpdk"));
    cargo.args(cfg!(feature = "xdp").then_some("--features=concord-c/xdp"));
    // Whatever the outer build is for (clippy, coverage, probes) is not meant for these.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_dir).env("CARGO_ENCODED_RUSTFLAGS", "");
    cargo.env_remove("RUSTC_WRAPPER").env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(
        cargo.status().expect("cargo runs").success(),
        "cannot build the plugin and the C library"
    );
    target_dir.join(TARGET).join("carried")
}
