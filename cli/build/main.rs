//! Builds the plugins, the C library and the library of `concord run`, which `src/bundle.rs` includes in the executable.
//!
//! `cargo install` installs nothing but executables, and stable cargo cannot depend on another
//! crate's artifacts. So this script runs a nested cargo, and reruns when that build's inputs change.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

#[path = "../src/dep_info.rs"]
mod dep_info;
mod plugins;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Names another profile for the nested build.
const PROFILE_VARIABLE: &str = "CONCORD_CARRIED_PROFILE";

const STATIC_LIBRARY: &str = "libconcord_c.a";
const LIBRARIES: [&str; 3] = [STATIC_LIBRARY, "libconcord_c.so", "libconcord_run.so"];
const PLUGIN_LIBRARY: &str = "libconcord_plugin.a";
const HEADER: &str = "runtime/c/include/concord.h";

fn main() {
    let workspace =
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this is a workspace member");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target_dir = nested_target_dir(&out);
    let llvms = &plugins::find_llvms();
    let (built, bridges) = thread::scope(|scope| {
        let cache = &target_dir;
        let compile =
            move |llvm: &plugins::Llvm| Some((llvm.major, llvm.compile_bridge(workspace, cache)?));
        let bridges = scope.spawn(move || llvms.iter().filter_map(compile).collect::<Vec<_>>());
        (build(workspace, &target_dir), bridges.join().expect("the failure has been reported"))
    });
    assert!(!bridges.is_empty(), "no plugin could be built");
    let plugin_library = built.join(PLUGIN_LIBRARY);
    let libraries = LIBRARIES.map(|name| built.join(name));
    let header = workspace.join(HEADER);

    let mut inputs = BTreeSet::from([
        workspace.join("Cargo.lock"),
        workspace.join(plugins::BRIDGE),
        header.clone(),
    ]);
    for library in libraries.iter().chain([&plugin_library]) {
        let rule = fs::read_to_string(library.with_extension("d")).expect("cargo writes dep-info");
        inputs.extend(dep_info::inputs(&rule, workspace, &target_dir));
    }
    for input in inputs {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    println!("cargo::rerun-if-env-changed={}", plugins::CONFIGS_VARIABLE);
    println!("cargo::rerun-if-env-changed={PROFILE_VARIABLE}");
    // Cargo cannot watch for a file that does not exist yet, so `scripts/build.bash` lists the installed LLVMs in this.
    println!("cargo::rerun-if-env-changed=CONCORD_INSTALLED_LLVMS");

    let mut digest = DefaultHasher::new();
    for file in libraries.iter().chain([&header]) {
        let bytes = fs::read(file).expect("the build made this file");
        digest.write(&bytes);
        fs::write(out.join(file.file_name().expect("it has a name")), bytes)
            .expect("OUT_DIR is writable");
    }
    let mut table = String::new();
    for (major, bridge) in bridges {
        let plugin = out.join(format!("plugin-{major}.so"));
        plugins::link(&bridge, &plugin_library, &plugin);
        digest.write(&fs::read(&plugin).expect("it has been linked"));
        table += &format!("({major}, include_bytes!({plugin:?})),");
    }
    fs::write(out.join("plugins.rs"), format!("&[{table}]")).expect("OUT_DIR is writable");
    weaken(&llvms[llvms.len() - 1].bin_dir, &out.join(STATIC_LIBRARY));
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
    let profile = env::var(PROFILE_VARIABLE).unwrap_or("carried".into());
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.current_dir(workspace).args(["build", "--profile", &profile, "--target", TARGET]);
    cargo.args(["--package=concord-plugin", "--package=concord-c", "--package=concord-run"]);
    cargo.arg("--target-dir").arg(target_dir);
    cargo.args(cfg!(feature = "dpdk").then_some("--features=concord-c/dpdk"));
    cargo.args(cfg!(feature = "xdp").then_some("--features=concord-c/xdp"));
    // This overrides any base that the user has configured for the paths in dep-info.
    cargo.env("CARGO_BUILD_DEP_INFO_BASEDIR", workspace);
    // The outer build's flags and wrappers (clippy, coverage, probes) must not affect the libraries.
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir).env("CARGO_ENCODED_RUSTFLAGS", "");
    cargo.env_remove("RUSTC_WRAPPER").env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("cargo runs").success(), "cannot build the libraries");
    target_dir.join(TARGET).join(profile)
}

/// The library replaces some 150 of glibc's functions, and a program may have its own of the same name. Stable Rust
/// cannot define a weak symbol.
fn weaken(llvm_tools: &Path, archive: &Path) {
    let status =
        Command::new(llvm_tools.join("llvm-objcopy")).arg("--weaken").arg(archive).status();
    assert!(status.expect("llvm-objcopy runs").success(), "cannot weaken the library's symbols");
}
