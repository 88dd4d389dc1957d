//! Results side by side, and whether later ones are worse than the first.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use concord_text::Table;
use serde::Serialize;

use super::results::{Labelled, Report, group};
use super::table::{self, objective_cell, percentile_cells};
use super::{
    Figure, Interval, Kind, LoadReport, Percentiles, Results, ServiceSource, SweepReport, Unit,
    VERSION,
};
use crate::{ParseError, Rate};

/// How much worse a figure may get, beyond its noise: `10%`, or `off` to judge nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance(Option<f64>);

impl Tolerance {
    /// Whether a figure may grow by that share of itself.
    pub fn allows(self, growth: f64) -> bool {
        self.0.is_none_or(|most| growth <= most)
    }
}

impl FromStr for Tolerance {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.strip_suffix('%').and_then(|percent| percent.trim().parse().ok()) {
            Some(percent @ 0.0..=1e6) => Ok(Self(Some(percent / 100.0))),
            _ if text == "off" => Ok(Self(None)),
            _ => Err(ParseError("write a percentage, such as 10%, or `off`".to_owned())),
        }
    }
}

/// [`Results`], judged. It displays as one table for each workload.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison<'a> {
    version: u32,
    kind: Kind,
    /// How many figures were judged.
    judged: usize,
    /// Those that got worse, in words.
    pub regressions: Vec<String>,
    /// Whether there was something to judge, and yet nothing could be.
    #[serde(skip)]
    pub nothing_judged: bool,
    /// The results that could not be judged, and why.
    skipped: Vec<String>,
    #[serde(skip)]
    results: &'a Results,
}

impl Results {
    /// Judges each result against the first of its workload and, for single runs, of its rate. Results
    /// with one label are repeats, and their spread counts as noise.
    pub fn compare(&self, Tolerance(tolerance): Tolerance) -> Comparison<'_> {
        let mut comparison = Comparison {
            version: VERSION,
            kind: Kind::Compare,
            judged: 0,
            nothing_judged: false,
            regressions: Vec::new(),
            skipped: Vec::new(),
            results: self,
        };
        let Some(factor) = tolerance.map(|tolerance| 1.0 + tolerance) else { return comparison };
        for (conditions, alike) in group(&self.0, conditions) {
            let mut by_label = group(alike, |result| &*result.label).into_iter();
            let (first, reference) = by_label.next().expect("a group is not empty");
            if by_label.len() == 0 && self.0.len() > 1 {
                comparison.skipped.push(format!(
                    "{first} was not judged: no result with another label is {conditions}"
                ));
            }
            for (label, candidate) in by_label {
                let findings = [
                    highest_rate(&reference, &candidate, factor),
                    latencies(&reference, &candidate, factor),
                ]
                .concat();
                if findings.is_empty() {
                    comparison.skipped.push(format!(
                        "{label} was not judged against {first}: a sweep was interrupted"
                    ));
                }
                comparison.judged += findings.len();
                let worse = findings
                    .into_iter()
                    .flatten()
                    .map(|what| format!("{label} against {first} ({conditions}): {what}"));
                comparison.regressions.extend(worse);
            }
        }
        Comparison { nothing_judged: comparison.judged == 0 && self.0.len() > 1, ..comparison }
    }
}

/// What two results must have in common to be judged against each other.
fn conditions(result: &Labelled) -> String {
    let setup = result.report.setup();
    let load = match &result.report {
        Report::Load(load) => {
            format!("at {}", load.run.stages.clone().unwrap_or(load.run.rate.to_string()))
        }
        Report::Sweep(sweep) => format!("a sweep for {}", objectives(sweep)),
    };
    let client = setup.client.as_ref().map_or(String::new(), |client| format!(", {client}"));
    format!(
        "of {}, {load}, with {} arrivals, by {}{client}",
        setup.workload, setup.arrivals, setup.mode
    )
}

/// The objectives of all the sweep's points, since a rare class may be missing from some.
fn objectives(sweep: &SweepReport) -> String {
    let verdicts = sweep.points.iter().flat_map(|point| &point.run.objectives);
    let distinct: BTreeSet<_> =
        verdicts.map(|verdict| format!("{}:{}", verdict.class, verdict.objective)).collect();
    if distinct.is_empty() { "no objective".to_owned() } else { Vec::from_iter(distinct).join(" ") }
}

/// For each figure that was judged: what happened to it, if it got worse.
type Findings = Vec<Option<String>>;

fn highest_rate(reference: &[&Labelled], candidate: &[&Labelled], factor: f64) -> Findings {
    let rates = |results: &[&Labelled]| -> Vec<f64> {
        let finished = results
            .iter()
            .filter_map(|result| result.sweep())
            .filter(|(_, sweep)| !sweep.interrupted);
        finished.map(|(_, sweep)| sweep.max_rate.0).collect()
    };
    let (before, after) = (
        rates(reference).into_iter().reduce(f64::min),
        rates(candidate).into_iter().reduce(f64::max),
    );
    Vec::from_iter(before.zip(after).map(|(before, after)| {
        (after * factor < before)
            .then(|| format!("the highest rate fell from {} to {}", Rate(before), Rate(after)))
    }))
}

fn latencies(reference: &[&Labelled], candidate: &[&Labelled], factor: f64) -> Findings {
    let loads = |results| -> Vec<&LoadReport> {
        <[&Labelled]>::iter(results).filter_map(|result| Some(result.load()?.1)).collect()
    };
    let (reference, candidate, mut findings) = (loads(reference), loads(candidate), Vec::new());
    for class in reference.iter().take(1).flat_map(|load| load.run.classes.keys()) {
        findings.extend(completions(&reference, &candidate, class, factor));
        for (level, (name, _)) in Percentiles::LEVELS.into_iter().enumerate() {
            let Some((before, after)) =
                spread(&reference, class, level).zip(spread(&candidate, class, level))
            else {
                continue;
            };
            let floors = reference.iter().chain(&candidate).map(|load| &load.setup.stall_floor);
            let spoiling =
                floors.filter(|floor| floor.spoils.iter().any(|spoiled| spoiled == name));
            let stall_us = spoiling.map(|floor| floor.longest_us).fold(0.0, f64::max);
            let is_worse = after.low.0 > before.high.0 * factor + stall_us;
            findings
                .push(is_worse.then(|| format!("{name} of {class} rose from {before} to {after}")));
        }
    }
    findings
}

/// Judges the share of requests that were not completed, which needs no interval. A count's noise is three
/// times its square root.
fn completions(
    reference: &[&LoadReport],
    candidate: &[&LoadReport],
    class: &str,
    factor: f64,
) -> Option<Option<String>> {
    let missed = |load: &&LoadReport| {
        let counts = load.run.classes.get(class)?.summary.counts;
        (counts.sent > 0)
            .then(|| (counts.sent.saturating_sub(counts.completed) as f64, counts.sent as f64))
    };
    let before =
        reference.iter().filter_map(missed).map(|(missed, sent)| missed / sent).reduce(f64::max)?;
    let (missed, sent) =
        candidate.iter().filter_map(missed).min_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))?;
    let is_worse =
        (missed - 3.0 * (missed * (1.0 - missed / sent)).sqrt()) / sent > before * factor;
    Some(is_worse.then(|| {
        format!(
            "{:.2}% of {class} was not completed, up from {:.2}%",
            100.0 * missed / sent,
            100.0 * before
        )
    }))
}

/// The least interval that holds those of all `repeats`, if each has one.
fn spread(repeats: &[&LoadReport], class: &str, level: usize) -> Option<Interval> {
    let interval = |load: &&LoadReport| {
        *load.run.classes.get(class)?.summary.confidence_us.intervals().get(level)?
    };
    let intervals: Vec<_> = repeats.iter().map(interval).collect::<Option<_>>()?;
    intervals.into_iter().reduce(|a, b| Interval {
        low: Figure(a.low.0.min(b.low.0)),
        high: Figure(a.high.0.max(b.high.0)),
    })
}

impl Display for Comparison<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, (workload, results)) in self.results.by_workload().into_iter().enumerate() {
            let modes: Vec<_> =
                group(&results, |result| &*result.report.setup().mode).into_keys().collect();
            writeln!(
                f,
                "{}{workload} ({})\n",
                if index > 0 { "\n" } else { "" },
                modes.join("; ")
            )?;
            tables(&results).iter().try_for_each(|table| writeln!(f, "{table}"))?;
            write_conclusions(f, &results)?;
        }
        if self.judged > 0 || !self.skipped.is_empty() {
            writeln!(f)?;
        }
        self.skipped.iter().try_for_each(|why| writeln!(f, "{why}"))?;
        self.regressions.iter().try_for_each(|what| writeln!(f, "REGRESSION: {what}"))?;
        if self.judged > 0 && self.regressions.is_empty() {
            writeln!(f, "no regression beyond noise; figures judged: {}", self.judged)?;
        }
        Ok(())
    }
}

/// A table for the sweeps and one for the single runs, if there are any.
pub(super) fn tables(results: &[&Labelled]) -> Vec<Table> {
    let header = ["label", "rate", "class", "p50", "p95", "p99", "p99.9", "objective"];
    let loads =
        Table::new(&header, 3..7, results.iter().filter_map(|result| result.load()).flat_map(rows));
    let sweeps = table::highest_rates(results.iter().filter_map(|result| result.sweep()));
    [sweeps, loads].into_iter().filter(|table| !table.rows.is_empty()).collect()
}

fn rows((label, LoadReport { run, .. }): (&str, &LoadReport)) -> Vec<Vec<String>> {
    let mut lead = [label.to_owned(), run.rate.to_string()];
    let row = |(class, result): (&String, &super::ClassResult)| {
        let cells = percentile_cells(result.summary.latency_us, Unit::Micros);
        [
            &std::mem::take(&mut lead)[..],
            std::slice::from_ref(class),
            &cells[..4],
            &[objective_cell(run, class)],
        ]
        .concat()
    };
    run.classes.iter().map(row).collect()
}

fn write_conclusions(f: &mut Formatter<'_>, results: &[&Labelled]) -> fmt::Result {
    for Labelled { label, report } in results {
        let setup = report.setup();
        writeln!(f, "{label}: {}", report.conclusion())?;
        writeln!(
            f,
            "  {}",
            setup.server.as_ref().map_or(setup.target.clone(), ToString::to_string)
        )?;
        if let Some(run) = report.main_run() {
            writeln!(f, "  {}", run.overall.counts)?;
            let warnings = [
                (run.interrupted, "it was interrupted"),
                (run.is_disturbed(), "the machine disturbed it"),
                (
                    run.service_source == Some(ServiceSource::Instrumented),
                    "service times are instrumented",
                ),
                (
                    run.client_check.as_ref().is_some_and(|client| client.was_bottleneck),
                    "the client was the bottleneck",
                ),
                (
                    run.classes
                        .values()
                        .any(|class| class.drift.is_some_and(|drift| drift.drifting)),
                    "latency was still drifting",
                ),
            ];
            warnings
                .iter()
                .filter(|(applies, _)| *applies)
                .try_for_each(|(_, warning)| writeln!(f, "  {warning}"))?;
        }
        setup.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
    }
    let floors = results.iter().map(|result| &result.report.setup().stall_floor);
    let worst = floors.max_by(|a, b| a.delayed_share.total_cmp(&b.delayed_share));
    worst.map_or(Ok(()), |worst| writeln!(f, "stalls, at worst: {worst}"))
}
