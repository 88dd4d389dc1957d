//! Concord's open-loop load generator.
//!
//! An [`Experiment`] runs a [`Workload`] against a [`Target`], at one [`Rate`] ([`Experiment::load`])
//! or in search of the highest one that meets some [`Objective`]s ([`sweep`]).
//!
//! `runner` takes one run through the modules in this order: `workload` makes requests, a `driver`
//! (`replay`, `network` or `model`) has a server answer them, `check` verifies the replies,
//! `measure` turns the timings into figures, and [`report`] presents them.
//!
//! This crate's Rust API is internal.

mod check;
mod driver;
mod error;
mod experiment;
pub mod machine;
mod measure;
pub mod model;
mod network;
mod objective;
mod observer;
mod rate;
mod replay;
pub mod report;
mod runner;
mod service_time;
mod spelling;
mod sweep;
mod target;
mod toml_file;
mod workload;
mod write_guard;

pub use error::{Error, ParseError};
pub use experiment::Experiment;
pub use network::{ClientOptions, Dpdk, Endpoint, TlsOptions};
pub use objective::Objective;
pub use observer::{Event, Observer};
pub use rate::{Rate, parse_duration};
pub use replay::ServerCommand;
pub use sweep::sweep;
pub use target::Target;
pub use toml_file::read_toml;
pub use workload::{Arrivals, Header, MeasuredClass, Stages, Workload};
