//! A discrete-event simulator of Concord's runtime.
//!
//! Every decision is made by the runtime's own [`Group`](concord_dispatcher::Group). The simulator adds what
//! carrying one out costs, from a [`Profile`]. A [`Simulator`] is a target for the load generator, so it
//! has the same workloads, sweeps and reports as a server.
//!
//! This crate's Rust API is internal.

mod capacity;
mod core;
mod group;
mod measure;
mod profile;
mod simulator;
mod timeline;

pub use capacity::CapacityPlan;
pub use profile::Profile;
pub use simulator::Simulator;
