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
mod time_plot;
mod timeline;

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
pub use self::timeline::{Disturbance, Slice, TimeSlice};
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
    /// Whether it was stopped before the search was over.
    pub interrupted: bool,
    /// The confirmed rate, or zero if there is none.
    pub max_rate: Rate,
    /// `max_rate` times the mean service time, if that is known.
    pub useful_cores: Option<f64>,
    /// Every run, in order.
    pub points: Vec<Point>,
}

impl SweepReport {
    /// The run that confirmed `max_rate`.
    pub fn confirmation(&self) -> Option<&Run> {
        Point::confirmed(&self.points)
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

impl Point {
    /// The highest rate's confirmation. After one has passed, only higher rates are tried.
    pub(crate) fn confirmed(points: &[Self]) -> Option<&Run> {
        let passed = points.iter().rfind(|point| point.phase == Phase::Confirm && point.run.met);
        passed.map(|point| &point.run)
    }

    /// The run that stands for a sweep: the confirmed one, or else the last.
    pub(crate) fn main_run(points: &[Self]) -> Option<&Run> {
        Self::confirmed(points).or(points.last().map(|point| &point.run))
    }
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
    /// A long run at the rate that the search found, or below it.
    Confirm,
    /// A failure that decides nothing, as the machine disturbed it. The next run tries its rate again.
    Disturbed,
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
