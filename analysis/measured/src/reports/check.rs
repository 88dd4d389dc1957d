//! How well an interface predicts requests that it was not fitted on.

use std::fmt;

use concord_analysis_interface::{Class, Interface, Metric, VERSION, percentile, printable};
use concord_loadgen::Observer;
use concord_loadgen::report::Tolerance;
use concord_text::Table;
use serde::Serialize;

use super::percent;
use crate::{Error, Traffic, relative_error};

/// An interface's errors on a workload.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    version: u32,
    kind: &'static str,
    /// The metric that the tolerance applies to.
    metric: Metric,
    errors: Vec<ClassErrors>,
    notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct ClassErrors {
    class: String,
    metric: Metric,
    samples: usize,
    /// How many of those the interface has no answer for. They count as infinitely wrong.
    unknown: usize,
    median_cost: f64,
    median_error: f64,
    p95_error: f64,
}

impl Check {
    /// Measures the requests, and has `interface` predict them from their fields and
    /// counts.
    pub fn run(
        interface: &Interface,
        traffic: &Traffic,
        observer: &mut Observer<'_>,
    ) -> Result<Self, Error> {
        if interface.deployment.is_some() {
            return Err(Error::Usage(
                "an interface of percentiles predicts no single request: check the general case"
                    .to_owned(),
            ));
        }
        if !interface.metrics().contains(&traffic.metric()) {
            return Err(Error::Usage(format!(
                "the interface has no formulas for {}",
                traffic.metric()
            )));
        }
        let (measured, mut errors) = (traffic.measure(observer)?, Vec::new());
        for (class, Class { name, .. }) in measured.classes.iter().enumerate() {
            for metric in interface.metrics() {
                let own = measured.samples.iter().filter(|sample| sample.class == class);
                let pairs: Vec<_> = own
                    .filter_map(|sample| {
                        let actual = sample.cost(metric)?;
                        let leaf = interface.tree.leaf_for(sample);
                        Some((leaf.and_then(|leaf| leaf.predict(metric, sample)), actual))
                    })
                    .collect();
                let Some(median_cost) = percentile(pairs.iter().map(|pair| (pair.1, 1.0)), 50.0)
                else {
                    continue;
                };
                let error = |&(predicted, actual): &(Option<f64>, f64)| {
                    (
                        predicted
                            .map_or(f64::INFINITY, |predicted| relative_error(predicted, actual)),
                        1.0,
                    )
                };
                let [median_error, p95_error] = [50.0, 95.0]
                    .map(|level| percentile(pairs.iter().map(error), level).unwrap_or_default());
                let unknown = pairs.iter().filter(|pair| pair.0.is_none()).count();
                errors.push(ClassErrors {
                    class: name.to_owned(),
                    metric,
                    samples: pairs.len(),
                    unknown,
                    median_cost,
                    median_error,
                    p95_error,
                });
            }
        }
        Ok(Self {
            version: VERSION,
            kind: "check",
            metric: traffic.metric(),
            errors,
            notes: measured.notes,
        })
    }

    /// Describes the first class that fails: one with an unknown request, or whose median error in
    /// the chosen metric is beyond `tolerance`.
    pub fn failure(&self, tolerance: Tolerance) -> Option<String> {
        self.errors.iter().filter(|row| row.metric == self.metric).find_map(|row| {
            let ClassErrors { metric, unknown, median_error, .. } = *row;
            let class = printable(&row.class);
            if unknown > 0 && !tolerance.allows(f64::INFINITY) {
                return Some(format!("the interface does not know {unknown} requests of {class}"));
            }
            let error = percent(median_error);
            (!tolerance.allows(median_error)).then(|| {
                format!("for {class} it is off by {error} in {metric}, beyond --tolerance")
            })
        })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |row: &ClassErrors| {
            let figures = [row.samples as f64, row.unknown as f64, row.median_cost]
                .map(|figure| figure.to_string());
            let errors = [row.median_error, row.p95_error]
                .map(|error| if error.is_finite() { percent(error) } else { "-".to_owned() });
            [&[printable(&row.class), row.metric.to_string()][..], &figures, &errors].concat()
        };
        let header =
            ["class", "metric", "requests", "unknown", "median", "median error", "p95 error"];
        write!(f, "{}", Table::new(&header, 2..7, self.errors.iter().map(row)))?;
        if self.errors.iter().any(|row| row.unknown > 0) {
            writeln!(
                f,
                "note: a request is unknown if its kind was never seen, if it lacks a field, or if its variables have moved in the source"
            )?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
