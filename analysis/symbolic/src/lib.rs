//! Analyses one function for every input, by symbolic execution of its machine code.
//!
//! Start at [`Subject`], and then read `explore`, which follows every path. In the order of use:
//!
//! - `program` compiles and links the files, and reads their code and debug information.
//! - `world` makes the symbolic inputs: the arguments, and the objects in memory.
//! - `machine` executes one instruction on the expressions of `expr`.
//! - `solver` asks Z3 which branches are feasible, and `summary` replaces a loop by a formula.
//! - `flow` joins paths, for the costs of a function that has too many or no formula for a loop.
//! - `costs`, `cache` and `leaks` each make one kind of result from the paths.
//! - `text` writes expressions as Python, and `caveats` lists what a result leaves out.
//!
//! `c/` has the C that is linked with the analysed files. This crate's Rust API is internal.

mod cache;
mod caveats;
mod costs;
mod error;
mod explore;
mod expr;
mod flow;
mod leaks;
mod line_range;
mod machine;
mod path;
mod program;
mod solver;
mod stand_ins;
mod summary;
mod text;
mod world;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{panic, thread};

pub use self::cache::{CacheUse, Simulation};
pub use self::costs::{Capture, FunctionInterface};
pub use self::error::Error;
pub use self::leaks::{Leaks, Verdict};
use self::program::Program;

/// The stack of the analysis's thread. Expressions are deep and are walked recursively. Untouched
/// pages cost no memory.
const STACK_BYTES: usize = 1 << 30;

/// A function to analyse. Start from [`Subject::new`], and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subject {
    /// C, C++, Rust or bitcode.
    pub files: Vec<PathBuf>,
    /// The function's name.
    pub entry: String,
    /// Compiles every file that is not Rust, and links them all.
    pub clang: PathBuf,
    /// Flags for the compiler of the first file.
    pub flags: Vec<OsString>,
    /// What holds of every input: comparisons, and which pointers are separate or aligned.
    pub assumptions: Vec<String>,
    /// Each is `ARGUMENT=BYTES`.
    pub sizes: Vec<String>,
    /// The argument that points to an Ethernet frame.
    pub packet: Option<String>,
    /// The time for following paths. Checking and writing them may take 50% more.
    pub budget: Duration,
    /// An end pointer to place before the start of its array, as a faulty caller might. Only the
    /// search for leaks sets it.
    reversed_end: Option<String>,
}

impl Subject {
    /// The default of `budget`.
    pub const DEFAULT_BUDGET: Duration = Duration::from_secs(30);

    /// A subject with no assumptions.
    pub fn new(files: Vec<PathBuf>, entry: String, clang: PathBuf) -> Self {
        Self {
            files,
            entry,
            clang,
            flags: Vec::new(),
            assumptions: Vec::new(),
            sizes: Vec::new(),
            packet: None,
            budget: Self::DEFAULT_BUDGET,
            reversed_end: None,
        }
    }

    /// The function's latency interface for every input, or with a `capture` for that traffic.
    pub fn interface(
        &self,
        resolution: u64,
        capture: Option<&Capture>,
    ) -> Result<FunctionInterface, Error> {
        self.analyse(|program| FunctionInterface::new(program, self, resolution, capture))
    }

    /// The cache lines that it touches.
    pub fn cache(&self, simulation: &Simulation) -> Result<CacheUse, Error> {
        self.analyse(|program| CacheUse::find(program, self, simulation))
    }

    /// Looks for timing leaks. `secrets` name arguments or global variables.
    pub fn leaks(&self, secrets: &[String]) -> Result<Leaks, Error> {
        self.analyse(|program| Leaks::find(program, self, secrets))
    }

    fn analyse<T: Send>(
        &self,
        question: impl FnOnce(&Program) -> Result<T, Error> + Send,
    ) -> Result<T, Error> {
        thread::scope(|scope| {
            let analysis = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || question(&Program::build(self)?))?;
            analysis.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}
