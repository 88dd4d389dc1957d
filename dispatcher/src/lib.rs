//! Scheduling decisions.
mod time;
pub use time::{Nanos, ParseNanosError};
