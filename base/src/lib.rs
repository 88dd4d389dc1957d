//! Small things that Concord's servers and tools share. This crate's API is internal.

pub mod memory;
pub mod stop_signals;
