//! HdrHistogram's interval logs, through which the runs of several clients merge.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::{Duration, SystemTime};

use concord_text::{Table, text_file};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{
    IntervalLogIterator, IntervalLogWriterBuilder, LogEntry, LogIteratorError, Tag,
};
use indexmap::IndexMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::Serialize;

use super::table::{ALL_CLASSES, micros_cell, percentile_cells};
use super::{Figure, Kind, LoadReport, Percentiles, Unit, VERSION};
use crate::Error;
use crate::measure::Distribution;

/// What a tag cannot hold.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b',').add(b'%');
const UNTAGGED: &str = "untagged";
const MAX_TAGS: usize = 1_024;
const MAX_LOG_MIB: usize = 128;
/// The line of column names, as HdrHistogram's own tools write it.
const LEGEND: &str =
    r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#;

impl LoadReport {
    /// A log of the timeline after the warm-up, for a run that has just been made.
    pub fn hdr_log(&self) -> String {
        let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(self.setup.started_unix_s);
        let mut writer = IntervalLogWriterBuilder::new()
            .add_comment("[Histogram log format version 1.3]")
            .add_comment(
                "Latency in nanoseconds. A request that was not completed counts as one hour.",
            )
            .with_start_time(start)
            .with_base_time(start)
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut log, &mut serializer)
            .expect("memory takes any write");
        for slice in self.run.timeline.iter().filter(|slice| slice.start_s >= self.run.warm_up_s) {
            let [start, length] = [slice.start_s, slice.length_s].map(Duration::from_secs_f64);
            for (name, class) in &slice.classes {
                let (histogram, tag) = (
                    Distribution::of(&class.buckets).to_histogram(),
                    utf8_percent_encode(name, ESCAPED),
                );
                let written =
                    writer.write_histogram(&histogram, start, length, Tag::new(&tag.to_string()));
                written.expect("memory takes any write");
            }
        }
        String::from_utf8(log).expect("a log is text").replacen(
            "\nTag=",
            &format!("\n{LEGEND}\nTag="),
            1,
        )
    }
}

/// The latencies in several logs, by tag.
#[derive(Clone, Debug, Serialize)]
pub struct Merged {
    version: u32,
    kind: Kind,
    #[serde(flatten)]
    overall: Pooled,
    classes: IndexMap<String, Pooled>,
}

#[derive(Clone, Debug, Serialize)]
struct Pooled {
    samples: u64,
    mean_us: Option<Figure>,
    latency_us: Option<Percentiles>,
}

impl From<&Distribution> for Pooled {
    fn from(latency: &Distribution) -> Self {
        Self {
            samples: latency.samples(),
            mean_us: latency.mean(),
            latency_us: latency.percentiles(),
        }
    }
}

impl Merged {
    /// Reads logs whose values are nanoseconds.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut classes = IndexMap::new();
        let mut seen = HashSet::new();
        for path in paths.iter().map(AsRef::as_ref) {
            if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
                return Err(Error::in_file(path, None, "it is given twice"));
            }
            add_log(path, &mut classes)?;
        }
        let overall = Pooled::from(&Distribution::pooled(classes.values()));
        let classes =
            classes.into_iter().map(|(name, latency)| (name, Pooled::from(&latency))).collect();
        Ok(Self { version: VERSION, kind: Kind::Merge, overall, classes })
    }
}

fn add_log(path: &Path, classes: &mut IndexMap<String, Distribution>) -> Result<(), Error> {
    let mut has_histogram = false;
    for (number, line) in (1..)
        .zip(text_file::read_at_most(path, MAX_LOG_MIB)?.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty())
    {
        let fault = |why: &str| Error::in_file(path, Some(number), why);
        match IntervalLogIterator::new(format!("{line}\n").as_bytes()).next() {
            Some(Ok(LogEntry::Interval(interval))) => {
                let name = interval.tag().map_or(UNTAGGED.into(), |tag| {
                    percent_decode_str(tag.as_str()).decode_utf8_lossy()
                });
                let latency = Distribution::decode(interval.encoded_histogram())
                    .map_err(|why| fault(&why))?;
                classes.entry(name.into_owned()).or_default().merge(&latency);
                has_histogram = true;
            }
            Some(Err(LogIteratorError::ParseError { .. })) => {
                return Err(fault("this is no HdrHistogram log, as `concord load --hdr` writes"));
            }
            Some(Ok(_)) | None => {}
        }
        if classes.len() > MAX_TAGS {
            return Err(fault(&format!("the logs have more than {MAX_TAGS} tags")));
        }
    }
    if has_histogram {
        Ok(())
    } else {
        Err(Error::in_file(path, None, "this log has no histogram"))
    }
}

impl Display for Merged {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let classes = self.classes.iter().map(|(name, pooled)| (name.as_str(), pooled));
        let rows = classes
            .chain((self.classes.len() > 1).then_some((ALL_CLASSES, &self.overall)))
            .map(|(name, pooled)| {
                let lead =
                    [name.to_owned(), pooled.samples.to_string(), micros_cell(pooled.mean_us)];
                [&lead[..], &percentile_cells(pooled.latency_us, Unit::Micros)].concat()
            });
        let header =
            [&["latency", "samples", "mean"][..], &Percentiles::LEVELS.map(|(name, _)| name)]
                .concat();
        Table::new(&header, 1..8, rows).fmt(f)
    }
}
