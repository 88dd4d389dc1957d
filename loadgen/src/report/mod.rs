//! Results. Serialised, they are the versioned JSON output; displayed, they are the tables.

mod compare;
mod csv;
mod figures;
mod html;
mod logs;
mod plot;
mod results;
mod run;
mod sentences;
mod setup;
mod table;
mod text;

use serde::{Deserialize, Serialize};

pub use self::compare::{Comparison, Tolerance};
pub use self::figures::{Confidence, Figure, Interval, Percentiles, Unit};
pub use self::logs::Merged;
pub use self::results::Results;
pub use self::run::{
    Backlog, ClassResult, ClientCheck, Counts, Drift, Run, ServiceSource, Summary, Verdict,
};
pub use self::setup::{Client, Server, Setup, StallFloor};
pub(crate) use self::table::ALL_CLASSES;
pub use self::table::Table;
use crate::Rate;

/// The version of the JSON. Adding a field does not change it.
pub const VERSION: u32 = 1;

/// The result of one run at one rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadReport {
    /// What was measured.
    #[serde(flatten)]
    pub setup: Setup,
    /// How it went.
    #[serde(flatten)]
    pub run: Run,
}

/// The result of a search for the highest rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SweepReport {
    /// What was measured.
    #[serde(flatten)]
    pub setup: Setup,
    /// Whether it was stopped before it had found a rate.
    pub interrupted: bool,
    /// The confirmed rate, or zero if there is none.
    pub max_rate: Rate,
    /// `max_rate` times the mean service time, if that is known.
    pub useful_cores: Option<f64>,
    /// Every run, in order. If a rate was found, the last one confirmed it.
    pub points: Vec<Point>,
}

impl SweepReport {
    /// The run that confirmed `max_rate`.
    pub fn confirmation(&self) -> Option<&Run> {
        let last = self.points.last()?;
        (last.phase == Phase::Confirm && last.run.met).then_some(&last.run)
    }
}

/// Sweeps of several targets that took turns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sweeps {
    /// See [`VERSION`].
    pub version: u32,
    /// Which report this is.
    pub kind: Kind,
    /// One for each target.
    pub targets: Vec<SweepReport>,
}

impl From<Vec<SweepReport>> for Sweeps {
    fn from(targets: Vec<SweepReport>) -> Self {
        Self { version: VERSION, kind: Kind::Sweeps, targets }
    }
}

/// One run of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// Why it was run.
    pub phase: Phase,
    /// How it went.
    #[serde(flatten)]
    pub run: Run,
}

/// The purpose of a run within a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// A first try of a rate.
    Search,
    /// A second try, after a narrow failure.
    Repeat,
    /// A lower rate, which decides nothing but shows how latency grows.
    Curve,
    /// A long run at the rate that the search found, or just below it.
    Confirm,
}

/// The command that made a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// It is a [`LoadReport`].
    Load,
    /// It is a [`SweepReport`].
    Sweep,
    /// It is [`Sweeps`].
    Sweeps,
    /// It is a simulator's answer to how many cores a rate needs.
    Plan,
    /// It is a [`Comparison`].
    Compare,
    /// It is [`Merged`].
    Merge,
}
