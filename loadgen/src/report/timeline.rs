//! A run over time.

use concord_text::Table;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::table::percentile_cells;
use super::{Counts, Percentiles, Run, Unit};
use crate::Rate;
use crate::measure::{Buckets, Distribution};

/// The most rows in the table of a timeline.
const ROWS: usize = 20;

/// One interval of a run, with the requests that were due in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TimeSlice {
    /// From the start of the run.
    pub start_s: f64,
    /// All are of one length, unless the run was interrupted.
    pub length_s: f64,
    /// All classes together.
    #[serde(flatten)]
    pub overall: Slice,
    /// Each class. A sweep leaves them out.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub classes: IndexMap<String, Slice>,
    /// A simulation has none.
    pub disturbance: Option<Disturbance>,
}

/// Some of the requests of one interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Slice {
    /// How they ended.
    #[serde(flatten)]
    pub counts: Counts,
    /// `None` without requests.
    pub latency_us: Option<Percentiles>,
    /// Only a class of a run that has just been made has these.
    #[serde(skip)]
    pub(crate) buckets: Buckets,
}

/// What the machine did to a run, or to part of one. Shares are from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Disturbance {
    /// The share of the time in which the client, or in a replay the whole server, did not run.
    pub paused_share: f64,
    /// The longest such pause.
    pub longest_pause_us: f64,
    /// The share of the cores' time that the host took.
    pub stolen_share: f64,
    /// In a replay, the share that other processes took from the server.
    pub others_share: f64,
    /// Whether that is enough to change the figures.
    pub disturbed: bool,
}

impl TimeSlice {
    pub(super) fn is_disturbed(&self) -> bool {
        self.disturbance.is_some_and(|disturbance| disturbance.disturbed)
    }
}

impl Run {
    pub(crate) fn is_disturbed(&self) -> bool {
        self.disturbance.is_some_and(|disturbance| disturbance.disturbed)
    }

    /// `None` unless the run changed as it went on, so that its totals say little.
    pub(super) fn timeline_table(&self) -> Option<Table> {
        let has_errors = self.client_check.as_ref().is_some_and(|client| client.errors > 0);
        let has_classes = self.timeline.iter().any(|slice| !slice.classes.is_empty());
        if !has_classes || self.stages.is_none() && !has_errors {
            return None;
        }
        let row = |slices: &[TimeSlice]| {
            let (mut counts, mut latency) = (Counts::default(), Distribution::default());
            for class in slices.iter().flat_map(|slice| slice.classes.values()) {
                counts += class.counts;
                latency.add(&class.buckets);
            }
            let length_s: f64 = slices.iter().map(|slice| slice.length_s).sum();
            let lead = [
                format!("{:.2}s", slices[0].start_s),
                Rate(counts.sent as f64 / length_s).to_string(),
                (counts.sent - counts.completed).to_string(),
            ];
            let mark = if slices.iter().any(TimeSlice::is_disturbed) { "disturbed" } else { "" };
            [&lead[..], &percentile_cells(latency.percentiles(), Unit::Micros), &[mark.to_owned()]]
                .concat()
        };
        let header = [
            &["from", "due", "not completed"][..],
            &Percentiles::LEVELS.map(|(name, _)| name),
            &[""],
        ]
        .concat();
        let rows = self.timeline.chunks(self.timeline.len().div_ceil(ROWS).max(1)).map(row);
        Some(Table::new(&header, 0..8, rows))
    }
}
