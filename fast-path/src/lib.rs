//! Small handlers that deal with a request before it is queued, after XPS (Kumar, *Taming Latency in
//! Data Center Applications*, 2019).
//!
//! The application changes a [`FastPath`] and its [`Map`]s. Each dispatcher reads them through its own
//! [`Rules`], which never waits for a writer. The kernel may hold a copy too, and passes on to the dispatcher
//! any request that it cannot decide with certainty. So a request gets the same verdict in both places.
//!
//! This crate's Rust API is internal, except for what `concord-runtime` re-exports.

mod entries;
mod error;
mod hits;
mod map;
mod registry;
mod rule;
mod rules;
mod tables;
#[cfg_attr(not(feature = "xdp"), path = "xdp/absent.rs")]
pub mod xdp;

pub use error::Error;
pub use hits::Hits;
pub use map::Map;
pub use registry::FastPath;
pub use rule::{Call, Key, Rule, Verdict};
pub use rules::{Origin, Rules};

const MAX_RULES: usize = 32;
const MAX_MAPS: usize = 32;
/// The capacities of all maps together.
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME: usize = 64;
const MAX_PATTERN: usize = 32;
const MAX_KEY: usize = 1 << 10;
const MAX_ANSWER: usize = 16 << 10;
