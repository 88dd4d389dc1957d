//! The places that a counting build counts. Each is stored as JSON in an ELF note.

use serde::{Deserialize, Serialize};

/// Something in the source that happens a number of times. Copies of it, as from inlining, are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    /// What is counted.
    pub event: Event,
    /// The function that it is in, perhaps mangled.
    pub function: String,
    /// Empty without debug information.
    pub file: String,
    /// Zero without debug information.
    pub line: u32,
}

/// What a [`Site`] counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Iterations of a loop as it was compiled.
    Turn {
        /// Tells apart the loops of one line, such as a vector loop and its remainder.
        part: u32,
    },
    /// Iterations of a loop whose trip count the compiler knows.
    FixedTurn {
        /// Tells apart the loops of one line.
        part: u32,
    },
    /// Calls of the function.
    Entry,
    /// The function's calls to a function of another module.
    Call {
        /// The callee's name, which may be mangled.
        callee: String,
    },
}
