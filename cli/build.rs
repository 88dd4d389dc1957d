//! Builds the plugin, the C library and the library of `concord run`, which `src/bundle.rs` includes in the executable.
//!
//! `cargo install` installs nothing but executables, and stable cargo cannot depend on another
//! crate's artifacts. So this script runs a nested cargo, and reruns when that build's inputs change.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[path = "src/dep_info.rs"]
mod dep_info;

const TARGET: &str = "x86_64-unknown-linux-gnu";

const STATIC_LIBRARY: &str = "libconcord_c.a";
const LIBRARIES: [&str; 4] =
    ["libconcord_plugin.so", STATIC_LIBRARY, "libconcord_c.so", "libconcord_run.so"];
const HEADER: &str = "runtime/c/include/concord.h";

fn main() {
    let workspace =
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this is a workspace member");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target_dir = nested_target_dir(&out);
    let built = build(workspace, &target_dir);
    let libraries = LIBRARIES.map(|name| built.join(name));
    let header = workspace.join(HEADER);

    let mut inputs = BTreeSet::from([workspace.join("Cargo.lock"), header.clone()]);
    for library in &libraries {
        let rule = fs::read_to_string(library.with_extension("d")).expect("cargo writes dep-info");
        inputs.extend(dep_info::inputs(&rule, workspace, &target_dir));
    }
    for input in inputs {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    // Dep-info lists no environment variables. The plugin's build script reads this one.
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");

    let mut digest = DefaultHasher::new();
    for file in libraries.iter().chain([&header]) {
        let bytes = fs::read(file).expect("the build made this file");
        digest.write(&bytes);
        fs::write(out.join(file.file_name().expect("it has a name")), bytes)
            .expect("OUT_DIR is writable");
    }
    weaken(&out.join(STATIC_LIBRARY));
    println!("cargo::rustc-env=BUNDLE_DIGEST={:016x}", digest.finish());
}

/// `out` is normally TARGET_DIR/PROFILE/build/PACKAGE/out. Every profile, and clippy, bundles the
/// same files, so they share one nested build where that layout holds.
fn nested_target_dir(out: &Path) -> PathBuf {
    let profile_dir = out.ancestors().nth(3).filter(|dir| dir.join("build").is_dir());
    profile_dir.and_then(Path::parent).unwrap_or(out).join("nested")
}

/// Returns the directory with the libraries.
fn build(workspace: &Path, target_dir: &Path) -> PathBuf {
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.current_dir(workspace).args(["build", "--profile=carried", "--target", TARGET]);
    cargo.args(["--package=concord-plugin", "--package=concord-c", "--package=concord-run"]);
    cargo.arg("--target-dir").arg(target_dir);
    cargo.args(cfg!(feature = "dpdk").then_some("--features=concord-c/dpdk"));
    cargo.args(cfg!(feature = "xdp").then_some("--features=concord-c/xdp"));
    // This overrides any base that the user has configured for the paths in dep-info.
    cargo.env("CARGO_BUILD_DEP_INFO_BASEDIR", workspace);
    // The outer build's flags and wrappers (clippy, coverage, probes) must not affect the libraries.
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir).env("CARGO_ENCODED_RUSTFLAGS", "");
    cargo.env_remove("RUSTC_WRAPPER").env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(
        cargo.status().expect("cargo runs").success(),
        "cannot build the plugin and the libraries"
    );
    target_dir.join(TARGET).join("carried")
}

/// The library replaces some 150 of glibc's functions, and a program may have its own of the same name. Stable Rust
/// cannot define a weak symbol.
fn weaken(archive: &Path) {
    let configs = env::var_os("LLVM_CONFIG")
        .into_iter()
        .chain(["llvm-config-22", "llvm-config"].map(Into::into));
    let mut answers = configs.flat_map(|config| Command::new(config).arg("--bindir").output());
    let directory = answers.next().expect("the plugin's build has found llvm-config").stdout;
    let objcopy = Path::new(OsStr::from_bytes(directory.trim_ascii_end())).join("llvm-objcopy");
    let status = Command::new(objcopy).arg("--weaken").arg(archive).status();
    assert!(status.expect("llvm-objcopy runs").success(), "cannot weaken the library's symbols");
}
