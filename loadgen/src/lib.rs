//! Concord's open-loop load generator.
//!
//! An [`Experiment`] runs a [`Workload`] against a server, at one [`Rate`] ([`Experiment::load`])
//! or in search of the highest one that meets some [`Objective`]s ([`Experiment::sweep`]).
//!
//! One run goes through the modules in this order: `workload` makes requests, `replay` has a server
//! answer them, `check` verifies the replies, `measure` turns the timings into figures, and
//! [`report`] presents them. Only `replay` knows how requests travel; what follows it sees a
//! sequence of `Exchange`s.

mod check;
mod error;
mod exchange;
mod experiment;
pub mod machine;
mod measure;
mod objective;
mod rate;
mod replay;
pub mod report;
mod service_time;
mod spelling;
mod sweep;
mod text_file;
mod workload;

pub use error::{Error, ParseError};
pub use experiment::{Event, Experiment};
pub use objective::Objective;
pub use rate::Rate;
pub use replay::ServerCommand;
pub use workload::Workload;
