//! The three builds of each program: without probes, with Concord's, and with the paper's.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Alignment alone can move a tight loop's time by more than probes do, so it is fixed.
const C_FLAGS: &str = "-falign-functions=64 -falign-loops=64";
const RUST_FLAGS: &str = "-Cllvm-args=-align-all-functions=6 -Cllvm-args=-x86-experimental-pref-innermost-loop-alignment=6";
const TARGET: &str = "x86_64-unknown-linux-gnu";
const PACKAGE: &str = "concord-probe-programs";

pub(crate) struct Built {
    pub(crate) path: PathBuf,
    /// Processor time for the program's own crates.
    pub(crate) compile_seconds: f64,
    /// The size of its functions, without those that a server with no program has too.
    pub(crate) code_bytes: u64,
}

pub(crate) struct Builder {
    concord: PathBuf,
    scratch: PathBuf,
    empty_code_bytes: [u64; 3],
}

impl Builder {
    /// Builds the server with no program, so that the runtime is not counted later.
    pub(crate) fn new(concord: PathBuf, scratch: PathBuf) -> Result<Self> {
        let mut builder = Self { concord, scratch, empty_code_bytes: [0; 3] };
        builder.empty_code_bytes = builder.build("")?.map(|empty| empty.code_bytes);
        Ok(builder)
    }

    /// The three run at once, so that the machine's changing speed affects them alike.
    pub(crate) fn build(&self, program: &str) -> Result<[Built; 3]> {
        let [plain, concord, paper] = std::thread::scope(|scope| {
            let threads =
                [0, 1, 2].map(|index| scope.spawn(move || self.build_one(program, index)));
            threads.map(|thread| thread.join().expect("a build does not panic"))
        });
        Ok([plain?, concord?, paper?])
    }

    fn build_one(&self, program: &str, index: usize) -> Result<Built> {
        let target = self.scratch.join(["plain", "concord", "paper"][index]);
        // The shell's `times` adds up the processor time of everything that cargo starts.
        let mut cargo = Command::new("bash");
        cargo.args(["-c", r#""$@" && times"#, "bash"]).env("LC_ALL", "C");
        match index {
            0 => cargo.env("CC", "clang-22").env("CXX", "clang++-22"),
            1 => cargo.arg(&self.concord),
            _ => cargo.arg(&self.concord).env("CONCORD_PLACEMENT", "paper"),
        };
        cargo.args([
            "cargo",
            "build",
            "--quiet",
            "--locked",
            "--jobs=1",
            "--profile=stock",
            "--target",
            TARGET,
        ]);
        cargo.args(["--package", PACKAGE, "--features", program, "--target-dir"]).arg(&target);
        cargo.envs([("CFLAGS", C_FLAGS), ("CXXFLAGS", C_FLAGS), ("RUSTFLAGS", RUST_FLAGS)]);
        // Otherwise it would link the system's library, which has no probes.
        cargo.env("PCRE2_SYS_STATIC", "1");
        let times = stdout_of(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
        let compile_seconds = times.split_whitespace().filter_map(seconds).sum();

        let path = target.join(format!("{program}-server"));
        std::fs::copy(target.join(TARGET).join("stock").join(PACKAGE), &path)?;
        let symbols = stdout_of(Command::new("nm").args(["--size-sort", "--radix=d"]).arg(&path))?;
        let sizes =
            symbols.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [size, "t" | "T" | "W", ..] => size.parse::<u64>().ok(),
                _ => None,
            });
        let code_bytes = sizes.sum::<u64>().saturating_sub(self.empty_code_bytes[index]);
        Ok(Built { path, compile_seconds, code_bytes })
    }
}

/// Reads a time such as `1m2.345s`.
fn seconds(time: &str) -> Option<f64> {
    let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
    Some(minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?)
}

/// Also fails if the pass warned that its verifier was not satisfied.
pub(crate) fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && !stderr.contains("bug in Concord"),
        "{command:?}: {}\n{stderr}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
