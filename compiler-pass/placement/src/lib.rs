//! Decides where probes go, so that no path does more than a bound of work between two of them.
//!
//! This knows nothing of LLVM. A [`Function`] is a graph of [`Node`]s, each with a [`Summary`] of
//! what it does; *work* is counted in machine instructions, roughly. [`place`] chooses probes, and
//! [`verify`] checks a function that has them.
//!
//! Separately compiled functions cooperate through a convention, [`Limits::unknown_call`]: any
//! function that unknown code may call either returns quickly or reaches a probe soon after its
//! entry, and returns soon after its last probe.

#![forbid(unsafe_code)]

mod cut;
mod flow;
mod graph;
mod limits;
mod loops;
mod pacing;
mod place;
mod summary;
mod verify;

pub use graph::{Function, Loop, Node, NodeId, Probe};
pub use limits::{Callers, Limits};
pub use loops::LoopBound;
pub use place::{ProbePlan, place, place_as_published};
pub use summary::{Summary, Work};
pub use verify::{Verified, Violation, verify};
