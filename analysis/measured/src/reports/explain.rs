//! What the slowest requests of a workload spend their cost on.

use std::collections::BTreeMap;
use std::fmt;

use concord_analysis_interface::{
    Input, InputNames, Inputs, Metric, VERSION, describe_site, percentile, printable,
};
use concord_loadgen::Observer;
use concord_pass_interface::Site;
use concord_text::Table;
use serde::Serialize;

use super::percent;
use crate::{Candidates, Error, Sample, Traffic};

/// The variables behind a workload's slowest requests, by falling share of their cost.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    version: u32,
    kind: &'static str,
    metric: Metric,
    percentile: f64,
    median_cost: f64,
    /// The cost at the percentile. Requests that reach it count as slow.
    slow_cost: f64,
    /// Each class's share of the slow requests.
    slow_classes: BTreeMap<String, f64>,
    causes: Vec<Cause>,
    notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Cause {
    name: String,
    site: Site,
    /// Its share of the slow requests' cost.
    share: f64,
    slow_mean: f64,
    /// Its median count over all requests.
    median: f64,
}

impl Explanation {
    /// Measures the requests. Those at or above `level`, a percentile, count as slow.
    pub fn find(traffic: &Traffic, level: f64, observer: &mut Observer<'_>) -> Result<Self, Error> {
        let (measured, metric) = (traffic.measure(observer)?, traffic.metric());
        let tree = traffic.grow(&measured.samples, Candidates::Counters, observer)?;
        let samples: Vec<_> =
            measured.samples.iter().filter(|sample| sample.cost(metric).is_some()).collect();
        let cost = |sample: &Sample| sample.costs[&metric];
        let at = |level, figure: &dyn Fn(&Sample) -> f64| {
            percentile(samples.iter().map(|sample| (figure(sample), sample.weight)), level)
                .unwrap_or_default()
        };
        let slow_cost = at(level, &cost);
        let slow: Vec<_> =
            samples.iter().copied().filter(|sample| cost(sample) >= slow_cost).collect();
        let slow_weight: f64 = slow.iter().map(|sample| sample.weight).sum();
        let slow_mean = |figure: &dyn Fn(&Sample) -> f64| {
            slow.iter().map(|sample| figure(sample) * sample.weight).sum::<f64>() / slow_weight
        };

        let (mut spent, mut slow_classes, classes) =
            (BTreeMap::<&Input, f64>::new(), BTreeMap::new(), &measured.classes);
        for &sample in &slow {
            let weight = sample.weight / slow_weight;
            *slow_classes.entry(classes[sample.class].name.clone()).or_default() += weight;
            let Some(leaf) = tree.leaf_for(sample) else { continue };
            for (variable, term) in
                leaf.variables.iter().zip(leaf.terms(metric, sample).unwrap_or_default())
            {
                *spent.entry(&variable.input).or_default() += term * weight;
            }
        }
        let mut spent: Vec<_> = spent.into_iter().filter(|&(_, cost)| cost > 0.0).collect();
        spent.sort_by(|one, other| other.1.total_cmp(&one.1));
        let names = InputNames::new(spent.iter().map(|&(input, _)| input));
        let cause = |&(input, spent): &(&Input, f64)| {
            let Input::Count(site) = input else { return None };
            let count = |sample: &Sample| sample.number(input).unwrap_or(0) as f64;
            let share = spent / slow_mean(&cost);
            Some(Cause {
                name: names.of(input),
                site: site.clone(),
                share,
                slow_mean: slow_mean(&count),
                median: at(50.0, &count),
            })
        };
        Ok(Self {
            version: VERSION,
            kind: "explanation",
            metric,
            percentile: level,
            median_cost: at(50.0, &cost),
            slow_cost,
            slow_classes,
            causes: spent.iter().filter_map(cause).collect(),
            notes: measured.notes.clone(),
        })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { percentile, median_cost, slow_cost, metric, .. } = self;
        let classes: Vec<_> = self
            .slow_classes
            .iter()
            .map(|(name, &share)| format!("{} {}", percent(share), printable(name)))
            .collect();
        writeln!(
            f,
            "The median request takes {median_cost} {}. The slow ones, from p{percentile} up, take {slow_cost} or more.",
            metric.unit()
        )?;
        writeln!(f, "They are {}.\n", classes.join(", "))?;
        let row = |cause: &Cause| {
            vec![
                cause.name.clone(),
                percent(cause.share),
                format!("{:.1}", cause.slow_mean),
                cause.median.to_string(),
                describe_site(&cause.site),
            ]
        };
        if self.causes.is_empty() {
            writeln!(f, "No loop or call that varies explains their cost.")?;
        } else {
            let header =
                ["variable", "of their cost", "their mean", "median of all", "what it counts"];
            write!(f, "{}", Table::new(&header, 1..4, self.causes.iter().map(row)))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
