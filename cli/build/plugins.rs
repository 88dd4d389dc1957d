//! One plugin for each LLVM whose development files are installed.
//!
//! LLVM's C++ interface changes with each major version, and its C interface hardly does. So the Rust part is built once, and linked
//! with a bridge for each version. LLVM itself is not linked.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub(crate) const BRIDGE: &str = "compiler-pass/plugin/bridge";
/// The first includes the others.
const BRIDGE_FILES: [&str; 3] = ["bridge.cpp", "copies.cpp", "unroll.cpp"];
/// Lists the `llvm-config` programs to use, separated by colons.
pub(crate) const CONFIGS_VARIABLE: &str = "LLVM_CONFIG";

const VERSIONS: RangeInclusive<u32> = 19..=23;
/// The bridge is written for later versions too, but no failure with one of those should keep Concord from being built.
const NEWEST_TESTED: u32 = 22;

pub(crate) struct Llvm {
    pub(crate) major: u32,
    pub(crate) bin_dir: PathBuf,
    version: String,
    include_dir: PathBuf,
}

/// There is at least one, and the newest comes last.
pub(crate) fn find_llvms() -> Vec<Llvm> {
    let configs: Vec<PathBuf> = match env::var_os(CONFIGS_VARIABLE) {
        Some(chosen) => env::split_paths(&chosen).collect(),
        None => ["llvm-config".into()]
            .into_iter()
            .chain(VERSIONS.map(|major| format!("llvm-config-{major}").into()))
            .collect(),
    };
    let by_major: BTreeMap<_, _> =
        configs.iter().filter_map(|config| ask(config)).map(|llvm| (llvm.major, llvm)).collect();
    if by_major.is_empty() {
        eprintln!(
            "Concord needs the headers of some LLVM from {} to {NEWEST_TESTED} (Debian: llvm-{NEWEST_TESTED}-dev), and tried \
             {configs:?}. Install them, or set {CONFIGS_VARIABLE} to their llvm-config.",
            VERSIONS.start()
        );
        std::process::exit(1);
    }
    by_major.into_values().collect()
}

fn ask(config: &Path) -> Option<Llvm> {
    let output =
        Command::new(config).args(["--version", "--includedir", "--bindir"]).output().ok()?;
    let [version, include_dir, bin_dir] =
        str::from_utf8(&output.stdout).ok()?.lines().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let major = version.split('.').next()?.parse().ok().filter(|major| VERSIONS.contains(major))?;
    let llvm = Llvm {
        major,
        version: version.into(),
        include_dir: include_dir.into(),
        bin_dir: bin_dir.into(),
    };
    llvm.include_dir.join("llvm/Pass.h").exists().then_some(llvm)
}

/// `CXX` names clang 22 in this workspace, which need not be installed.
fn compiler() -> Command {
    let runs = |program: &_| Command::new(program).arg("--version").output().is_ok();
    Command::new(env::var_os("CXX").filter(runs).unwrap_or("c++".into()))
}

impl Llvm {
    /// Compiles the bridge, unless `cache` has it. `None` if this version is too new for it.
    pub(crate) fn compile_bridge(&self, workspace: &Path, cache: &Path) -> Option<PathBuf> {
        let sources = BRIDGE_FILES.map(|name| workspace.join(BRIDGE).join(name));
        let mut compile = compiler();
        // The compilers that load the plugin are built without LLVM's assertions.
        compile.args([
            "-c",
            "-std=c++17",
            "-O1",
            "-fPIC",
            "-fno-exceptions",
            "-fno-rtti",
            "-DNDEBUG",
            "-isystem",
        ]);
        compile.arg(&self.include_dir).arg(&sources[0]);
        let mut key = DefaultHasher::new();
        (
            sources.map(|source| fs::read(source).expect("the bridge is in the workspace")),
            &self.version,
            format!("{compile:?}"),
        )
            .hash(&mut key);
        let object = cache.join(format!("bridge-{}-{:016x}.o", self.major, key.finish()));
        if object.exists() {
            return Some(object);
        }
        // Another profile's build may be doing the same.
        let partial = object.with_extension(std::process::id().to_string());
        fs::create_dir_all(cache).expect("the target directory is writable");
        if compile.arg("-o").arg(&partial).status().expect("Concord needs a C++ compiler").success()
        {
            fs::rename(partial, &object).expect("the target directory is writable");
            return Some(object);
        }
        assert!(self.major > NEWEST_TESTED, "cannot compile the bridge for LLVM {}", self.version);
        println!(
            "cargo::warning=the plugin does not compile for LLVM {}, which is left out",
            self.version
        );
        None
    }
}

pub(crate) fn link(bridge: &Path, rust_part: &Path, plugin: &Path) {
    let exports = plugin.with_extension("exports");
    fs::write(&exports, "{ global: llvmGetPassPluginInfo; local: *; };")
        .expect("OUT_DIR is writable");
    let mut link = compiler();
    link.args([
        "-shared",
        "-Wl,--gc-sections,--strip-debug",
        "-Xlinker",
        "--version-script",
        "-Xlinker",
    ])
    .arg(exports);
    link.args([bridge, rust_part]).args(["-lpthread", "-ldl", "-o"]).arg(plugin);
    assert!(link.status().expect("it has run before").success(), "cannot link the plugin");
}
