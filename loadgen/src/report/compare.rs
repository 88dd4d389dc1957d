//! Saved results, side by side.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::table::{self, objective_cell, percentile_cells};
use super::{Kind, LoadReport, ServiceSource, Unit, VERSION};
use crate::{Error, text_file};

/// Saved [`LoadReport`]s. They display as one table for each workload.
#[derive(Clone, Debug)]
pub struct Comparison {
    by_workload: IndexMap<String, Vec<Labelled>>,
}

#[derive(Clone, Debug)]
struct Labelled {
    label: String,
    report: LoadReport,
}

impl Comparison {
    /// Reads JSON files. A result without a label goes by its file's name.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut by_workload: IndexMap<_, Vec<_>> = IndexMap::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let report = read_report(path)?;
            let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let label = report.setup.label.clone().unwrap_or_else(stem);
            by_workload
                .entry(report.setup.workload.clone())
                .or_default()
                .push(Labelled { label, report });
        }
        Ok(Self { by_workload })
    }
}

fn read_report(path: &Path) -> Result<LoadReport, Error> {
    /// What every version of every report has.
    #[derive(Deserialize)]
    struct Envelope {
        version: u32,
        kind: Kind,
    }

    let text = text_file::read(path)?;
    let problem = match parse(path, &text)? {
        Envelope { version: VERSION, kind: Kind::Load } => return parse(path, &text),
        Envelope { version: VERSION, .. } => {
            "only results of `concord load` can be compared".to_owned()
        }
        Envelope { version, .. } => format!("this release reads version {VERSION}, not {version}"),
    };
    Err(Error::in_file(path, None, problem))
}

fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|why| {
        let message = format!("this is not the output of `concord load --json`: {why}");
        Error::in_file(path, Some(why.line()), message)
    })
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, (workload, results)) in self.by_workload.iter().enumerate() {
            if index > 0 {
                writeln!(f)?;
            }
            write_workload(f, workload, results)?;
        }
        Ok(())
    }
}

fn write_workload(f: &mut Formatter<'_>, workload: &str, results: &[Labelled]) -> fmt::Result {
    writeln!(f, "{workload}: latency ({})\n", results[0].report.setup.mode)?;
    let header = ["label", "rate", "class", "p50", "p95", "p99", "p99.9", "objective"];
    table::write(f, &header, 3..7, results.iter().flat_map(rows))?;
    writeln!(f)?;
    for Labelled { label, report: LoadReport { setup, run } } in results {
        let instrumented = run.service_source == ServiceSource::Instrumented;
        let service = if instrumented { "; instrumented service times" } else { "" };
        writeln!(f, "{label}: {}", run.conclusion())?;
        writeln!(f, "  {}; {} preemptions{service}", setup.server, run.overall.counts.preemptions)?;
        if run.overall.counts.completed < run.overall.counts.sent {
            writeln!(f, "  {}", run.overall.counts)?;
        }
        setup.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
    }
    let floors = results.iter().map(|result| &result.report.setup.stall_floor);
    let worst = floors.max_by(|a, b| a.delayed_share.total_cmp(&b.delayed_share));
    worst.map_or(Ok(()), |worst| writeln!(f, "stalls, at worst: {worst}"))
}

fn rows(Labelled { label, report }: &Labelled) -> impl Iterator<Item = Vec<String>> {
    let run = &report.run;
    run.classes.iter().enumerate().map(move |(index, (class, result))| {
        let [label, rate] =
            if index == 0 { [label.clone(), run.rate.to_string()] } else { Default::default() };
        let [p50, p95, p99, p99_9, _] = percentile_cells(result.summary.latency_us, Unit::Micros);
        vec![label, rate, class.clone(), p50, p95, p99, p99_9, objective_cell(run, class)]
    })
}
