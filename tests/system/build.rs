//! Builds the servers under test.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use crate::run::succeed;
use crate::running::can_run;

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
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(name)
}

/// One of the workspace's servers, as `concord cargo build --release` makes it.
pub(crate) fn probed(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let packages = [
            "-pconcord-leveldb",
            "-pconcord-synthetic",
            "-pconcord-test-server",
            "-pconcord-tiny-http-service",
        ];
        let mut cargo = concord();
        cargo.args(["cargo", "build", "--release"]).args(packages);
        // LTO would take minutes more, and `drop_in_rust` covers it.
        cargo.envs([
            ("CARGO_PROFILE_RELEASE_LTO", "off"),
            ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "4"),
        ]);
        cargo.args(
            can_build_features().then_some("--features=concord-runtime/dpdk,concord-runtime/xdp"),
        );
        let output = succeed(cargo.arg("--target-dir").arg(scratch("probed")));
        assert!(!output.stderr.contains("warning"), "{}", output.stderr);
        scratch("probed/x86_64-unknown-linux-gnu/release")
    });
    DIRECTORY.join(name)
}

/// The same, if it has the features `dpdk` and `xdp`.
pub(crate) fn with_features(name: &str) -> Option<PathBuf> {
    can_build_features().then(|| probed(name))
}

fn can_build_features() -> bool {
    can_run(Command::new("pkg-config").args(["--exists", "libdpdk", "libbpf"]))
}

/// The Rust test server, an example or the sidecar, as plain `cargo build` makes it, which is far quicker.
pub(crate) fn plain(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "build",
            "-pconcord-test-server",
            "-pconcord-examples",
            "-pconcord-replica",
            "-pconcord-axum-example",
            "--target-dir",
        ]);
        succeed(cargo.arg(scratch("plain")));
        scratch("plain/debug")
    });
    DIRECTORY.join(name)
}

/// Has `build` make the program `name`, unless it has in this run. Another test may be about to start it.
fn build_once(name: &str, build: impl FnOnce(&Path)) -> PathBuf {
    static BUILDS: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let program = scratch(&name.replace(['.', '/'], "_"));
    let once = BUILDS.lock().unwrap().entry(program.clone()).or_default().clone();
    once.get_or_init(|| build(&program));
    program
}

/// Compiles and links one C or C++ file with the matching driver.
pub(crate) fn server(file: &str) -> PathBuf {
    build_once(file, |program| {
        let driver = if file.ends_with(".c") { "cc" } else { "c++" };
        let mut compiler = concord();
        compiler.args([driver, "-O2", "-g", "-Wall", "-Werror"]).arg(source(file));
        assert_eq!(succeed(compiler.args(["-lconcord", "-o"]).arg(program)).stderr, "");
    })
}

/// The same with GCC, which adds no probes.
pub(crate) fn gcc_server(file: &str) -> PathBuf {
    build_once(&format!("gcc-{file}"), |program| {
        let library = succeed(concord().args(["cc", "-print-file-name=libconcord.a"])).stdout;
        let mut gcc = Command::new("gcc");
        gcc.args(["-O2", "-I"]).arg(include_dir()).arg(source(file));
        succeed(gcc.arg(library.trim()).arg("-o").arg(program));
    })
}

/// What links a program with `libconcord.so`, where `-lconcord` alone gives it the static library.
pub(crate) fn shared_library_flags() -> [String; 3] {
    static DIRECTORY: LazyLock<String> = LazyLock::new(|| {
        succeed(concord().arg("install-c-library").arg(scratch("prefix")));
        scratch("prefix/lib").display().to_string()
    });
    [format!("-L{}", *DIRECTORY), format!("-Wl,-rpath,{}", *DIRECTORY), "-lconcord".into()]
}

pub(crate) fn include_dir() -> PathBuf {
    source("../runtime/c/include")
}

/// A user's directory, with a space in its path, and Concord installed on the `PATH`.
pub(crate) struct Project(tempfile::TempDir);

impl Project {
    pub(crate) fn empty() -> Self {
        let project = Self(tempfile::TempDir::with_prefix("a project ").unwrap());
        fs::create_dir(project.path("bin")).unwrap();
        for name in [
            "concord",
            "concord-cc",
            "concord-c++",
            "concord-clang-scan-deps",
            "concord-llvm-ar",
            "concord-llvm-ranlib",
        ] {
            std::os::unix::fs::symlink(
                env!("CARGO_BIN_EXE_concord"),
                project.path("bin").join(name),
            )
            .unwrap();
        }
        project
    }

    /// Drops each file's `.in` ending, which hides manifests from the cargo that runs the tests.
    pub(crate) fn copy_of(directory: &str) -> Self {
        fn copy(from: &Path, to: &Path) {
            fs::create_dir_all(to).unwrap();
            for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
                let to = to.join(entry.file_name().to_str().unwrap().trim_end_matches(".in"));
                if entry.path().is_dir() {
                    copy(&entry.path(), &to);
                } else {
                    fs::copy(entry.path(), to).unwrap();
                }
            }
        }
        let project = Self::empty();
        copy(&source(directory), project.0.path());
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs here, with Concord's compilers as `CC` and `CXX`, reporting to the file `report`.
    pub(crate) fn command(&self, program: &str) -> Command {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("PATH", path)
            .env("CC", "concord-cc")
            .env("CXX", "concord-c++");
        command
            .env("CONCORD_CACHE_DIR", scratch("cache"))
            .env("CONCORD_REPORT", self.path("report"));
        command
    }

    /// What one of the project's programs prints.
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> String {
        succeed(self.command(self.path(program).to_str().unwrap()).args(arguments)).stdout
    }

    pub(crate) fn report(&self) -> serde_json::Value {
        serde_json::from_str(
            &succeed(self.command("concord").args(["probes", "report", "--json"])).stdout,
        )
        .unwrap()
    }

    pub(crate) fn assert_each_function_was_done_once(&self) {
        let records = fs::read_to_string(self.path("report")).unwrap();
        let symbol =
            |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["symbol"].to_string();
        let symbols: HashSet<_> = records.lines().map(symbol).collect();
        assert!(!symbols.is_empty() && symbols.len() == records.lines().count(), "{records}");
    }
}
