//! Concord's scheduling decisions: which request runs where, and when it is preempted.
//!
//! There are no threads, clocks or I/O here. Events go in through `Scheduler::handle_*`, decisions
//! come out of [`Scheduler::poll_action`], and the time is always a parameter. Nothing allocates
//! after [`Scheduler::new`].
//!
//! This crate's Rust API is internal.

#![forbid(unsafe_code)]

mod admission;
mod config;
mod core_queue;
mod policy;
mod scheduler;
mod task;

pub use admission::Admission;
pub use config::Config;
pub use policy::{PolicyName, UnknownPolicy};
pub use scheduler::{Action, Scheduler, Stop};
pub use task::{CoreId, TaskId};
