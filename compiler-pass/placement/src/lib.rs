//! Decides where probes go, so that no path does more than a bound of work between two of them.
//!
//! This knows nothing of LLVM. A [`Function`] is a graph of [`Node`]s, each with a [`Summary`] of
//! what it does; *work* is counted in machine instructions, roughly. [`place`] chooses probes, and
//! [`verify`] checks a function that has them. [`cycles_to_unroll`], [`Interpreters`] and [`runs_seldom`]
//! help to make them cheaper.
//!
//! Separately compiled functions cooperate through a convention, [`Limits::unknown_call`]: any
//! function that unknown code may call either returns quickly or reaches a probe soon after its
//! entry, and returns soon after its last probe.

#![forbid(unsafe_code)]

mod cut;
mod cycles;
mod flow;
mod graph;
mod interpreters;
mod limits;
mod loops;
mod pacing;
mod place;
mod seldom;
mod summary;
mod unroll;
mod verify;

pub use cycles::Tally;
pub use graph::{Function, Loop, Node, NodeId, Probe};
pub use interpreters::Interpreters;
pub use limits::{Callers, Limits};
pub use place::{ProbePlan, place, place_as_published};
pub use seldom::runs_seldom;
pub use summary::{Summary, Work};
pub use unroll::cycles_to_unroll;
pub use verify::{Verified, Violation, verify};
