//! Latency interfaces: small programs that say what each request costs. The idea is that of chapters 4 and 5 of
//! R. Iyer, *Latency Interfaces for Systems Code* (EPFL, 2023).
//!
//! A [`Study`] runs a server and records samples, from which `measured` grows an [`Interface`]. A [`Subject`] is one
//! function, of which `exhaustive` follows every path. `interface` holds what they share: the tree, merging it to a
//! resolution, and writing it as Python. `reports` has the [`Check`], the [`Diff`] and the [`Explanation`].
//!
//! The formats are stable. This crate's Rust API is internal.

mod exhaustive;
mod interface;
mod measured;
mod reports;

pub use exhaustive::{CacheUse, Capture, FunctionInterface, Leaks, Simulation, Subject, Verdict};
pub use interface::{Interface, Metric};
pub use measured::Study;
pub use reports::{Check, Diff, Explanation};

/// Of every JSON document that this crate writes.
const VERSION: u32 = 1;
