//! Holding a tree against samples.

use concord_analysis_interface::{Deployment, Metric, Node, percentile, rounded};

use crate::Sample;

/// A percentile needs this many requests beyond it.
const FEWEST_BEYOND: f64 = 4.0;

pub(crate) fn relative_error(predicted: f64, actual: f64) -> f64 {
    (predicted - actual).abs() / actual
}

/// A formula is judged request by request. A percentile is judged against that of the held-out requests.
pub(crate) fn add_errors(tree: &mut Node, samples: &[Sample], level: Option<f64>) {
    tree.change_leaves(
        samples.iter().filter(|sample| sample.is_held_out).collect(),
        &mut |leaf, held_out| {
            for metric in Metric::MEASURED {
                let pairs = held_out.iter().filter_map(|&sample| {
                    Some((leaf.predict(metric, sample)?, sample.cost(metric)?, sample.weight))
                });
                let error = match level {
                    None => percentile(
                        pairs
                            .map(|(predicted, actual, _)| (relative_error(predicted, actual), 1.0)),
                        50.0,
                    ),
                    Some(level) => {
                        percentile(pairs.map(|(_, actual, weight)| (actual, weight)), level)
                            .map(|actual| relative_error(leaf.costs[&metric].constant, actual))
                    }
                };
                leaf.costs
                    .entry(metric)
                    .and_modify(|cost| cost.error = error.map(|error| rounded(error, 3)));
            }
        },
    );
}

/// Replaces each formula by a percentile of whole requests. That has the variables as they occur together, and
/// also the rare events that no formula has.
pub(crate) fn replace_with_percentiles(
    tree: &mut Node,
    samples: &[Sample],
    level: f64,
    notes: &mut Vec<String>,
) -> Deployment {
    let of = |metric, samples: &[&Sample]| {
        percentile(
            samples.iter().filter_map(|sample| Some((sample.cost(metric)?, sample.weight))),
            level,
        )
    };
    let fitted: Vec<_> = samples.iter().filter(|sample| !sample.is_held_out).collect();
    let overall = Metric::MEASURED
        .into_iter()
        .filter_map(|metric| Some((metric, of(metric, &fitted)?)))
        .collect();
    tree.change_leaves(fitted, &mut |leaf, own| {
        leaf.variables.clear();
        for (&metric, cost) in &mut leaf.costs {
            (cost.constant, cost.coefficients) = (of(metric, own).unwrap_or(cost.most), Vec::new());
        }
    });
    let fewest = tree.leaves().iter().map(|leaf| leaf.samples).min().unwrap_or(0);
    if level < 100.0 && fewest as f64 * (1.0 - level / 100.0) < FEWEST_BEYOND {
        notes.push(format!(
            "a p{level} of {fewest} requests is little more than their maximum: raise --samples"
        ));
    }
    Deployment { percentile: level, overall }
}
