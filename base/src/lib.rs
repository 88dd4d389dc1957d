//! Small things that Concord's servers and tools share. This crate's API is internal.

pub mod clock;
mod counter;
pub mod flags;
pub mod launch;
pub mod memory;
pub mod reactor;
pub mod set_aside;
mod share;
pub mod stop_signals;
pub mod sync;
mod time;
pub mod time_slice;
pub mod timer;

pub use counter::Counter;
pub use share::Share;
pub use time::{Nanos, ParseNanosError};
