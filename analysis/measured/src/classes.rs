//! What an interface keeps about each class of its workload, for diffs and simulations.

use std::collections::BTreeMap;

use concord_analysis_interface::{Class, Metric, Stretch, is_in_runtime, rounded};

use crate::Sample;

const TIME_DIGITS: usize = 2;
const BUSIEST_SITES: usize = 12;
/// A class's mean leaves out this share of its most expensive requests. Otherwise one rare event
/// could look like a change in the whole class.
const TRIMMED_SHARE: f64 = 0.005;

/// `sent` has each class's number of requests. Their longest stretches are left at zero.
pub(crate) fn summarise(shares: &[(&str, f64)], sent: &[usize], samples: &[Sample]) -> Vec<Class> {
    let class = |(index, &(name, share)): (usize, &(&str, f64))| {
        let own: Vec<_> = samples.iter().filter(|sample| sample.class == index).collect();
        let costs = |metric| {
            let mut costs: Vec<_> = own.iter().filter_map(|sample| sample.cost(metric)).collect();
            costs.sort_by(f64::total_cmp);
            costs
        };
        let trimmed_mean = |metric| {
            let costs = Some(costs(metric)).filter(|costs| !costs.is_empty())?;
            Some((
                metric,
                rounded(
                    mean(&costs[..costs.len() - (costs.len() as f64 * TRIMMED_SHARE) as usize]),
                    6,
                ),
            ))
        };
        let times: Vec<_> =
            costs(Metric::Time).iter().map(|&time| rounded(time, TIME_DIGITS) as u64).collect();

        let mut counts = BTreeMap::<_, u64>::new();
        for sample in &own {
            sample.counts.iter().for_each(|&(site, count)| {
                *counts.entry(&sample.sites[site]).or_default() += count
            });
        }
        let mut busiest =
            Vec::from_iter(counts.into_iter().filter(|(site, _)| !is_in_runtime(site)));
        busiest.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let busiest = busiest
            .into_iter()
            .take(BUSIEST_SITES)
            .map(|(site, count)| (site.clone(), rounded(count as f64 / own.len() as f64, 4)));
        Class {
            name: name.to_owned(),
            share,
            samples: times.len(),
            mean: Metric::MEASURED.into_iter().filter_map(trimmed_mean).collect(),
            sent: sent[index],
            times_ns: times.chunk_by(u64::eq).map(|same| (same[0], same.len())).collect(),
            longest_stretch: Stretch::default(),
            busiest: busiest.collect(),
        }
    };
    shares.iter().enumerate().map(class).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
