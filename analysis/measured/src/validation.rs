//! Tests a tree on the held-out samples, and replaces its formulas by percentiles.

use std::collections::BTreeMap;

use concord_analysis_interface::{Deployment, Metric, Node, percentile, rounded};

use crate::Sample;

/// A percentile with fewer requests than this above it gets a warning.
const FEWEST_BEYOND: f64 = 4.0;
/// The percentiles that a spread runs between.
const SPREAD: [f64; 2] = [5.0, 95.0];
/// A wait is named if it makes this much of the mean latency.
const LEAST_WAIT_SHARE: f64 = 0.02;

pub(crate) fn relative_error(predicted: f64, actual: f64) -> f64 {
    (predicted - actual).abs() / actual
}

/// Adds to each leaf its errors, its spreads and its waits. `level` is the percentile that the leaves
/// hold, if they have no formulas.
pub(crate) fn add_evidence(tree: &mut Node, samples: &[Sample], level: Option<f64>) {
    add_errors(tree, samples, level);
    tree.change_leaves(samples.iter().collect(), &mut |leaf, own| {
        for metric in Metric::MEASURED.into_iter().filter(|_| level.is_none()) {
            let ratio = |&sample: &&Sample| {
                Some((sample.cost(metric)? / leaf.predict(metric, sample)?.max(1.0), 1.0))
            };
            let [low, high] = SPREAD.map(|level| percentile(own.iter().filter_map(ratio), level));
            let spread =
                low.zip(high).map(|(low, high)| [low, high].map(|ratio| rounded(ratio, 3)));
            leaf.costs.entry(metric).and_modify(|cost| cost.spread = spread);
        }
        let mut waits = BTreeMap::<_, f64>::new();
        for (cause, time) in own.iter().flat_map(|sample| &sample.waits) {
            *waits.entry(cause).or_default() += time / own.len() as f64;
        }
        let latency = own.iter().filter_map(|sample| sample.cost(Metric::Latency)).sum::<f64>()
            / own.len() as f64;
        let notable = waits.into_iter().filter(|&(_, mean)| mean >= LEAST_WAIT_SHARE * latency);
        leaf.waits = notable.map(|(cause, mean)| (cause.clone(), rounded(mean, 2))).collect();
        leaf.waits.sort_by(|one, other| other.1.total_cmp(&one.1));
    });
}

/// Records each leaf's error on the held-out requests. A formula's is its median error. If the
/// leaves hold the percentile `level`, the error is against that percentile of the held-out
/// requests.
fn add_errors(tree: &mut Node, samples: &[Sample], level: Option<f64>) {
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

/// Replaces each formula by a percentile of the measured costs. Unlike a formula, that reflects how
/// the variables occur together, and rare events.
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
