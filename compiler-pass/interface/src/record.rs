//! The report file: a line of JSON for each function.

use serde::{Deserialize, Serialize};

/// The version of [`FunctionRecord`]'s format.
pub const RECORD_VERSION: u32 = 1;

/// What the pass did to one function. A place is `file:line`, or empty without debug information.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionRecord {
    /// [`RECORD_VERSION`].
    pub version: u32,
    /// Its name for the linker.
    pub symbol: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// Where it is defined.
    pub place: String,
    /// Where each of its probes is.
    pub probes: Vec<String>,
    /// The most work without a probe on any path in it, as the verifier found.
    pub longest_gap: Option<u64>,
    /// Its calls by name to functions that were not given probes along with it. Whether those get
    /// them elsewhere shows only in the records of the whole build.
    pub calls_out: Vec<Call>,
}

/// A call by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The callee's name for the linker.
    pub symbol: String,
    /// Where the call is.
    pub place: String,
}
