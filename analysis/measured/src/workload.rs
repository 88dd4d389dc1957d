//! Turns a measured interface back into a workload, for `concord sim --interface`.

use std::iter::repeat_n;

use concord_analysis_interface::Interface;
use concord_base::Nanos;
use concord_loadgen::{MeasuredClass, Workload};

use crate::{Error, MAX_SAMPLES};

/// A workload for the simulator, whose requests take as long as the measured ones and are as hard
/// to preempt.
pub fn simulated_workload(interface: &Interface) -> Result<Workload, Error> {
    let times: Vec<Vec<_>> = interface
        .classes
        .iter()
        .map(|class| {
            class
                .times_ns
                .iter()
                .flat_map(|&(ns, count)| repeat_n(Nanos(ns), count))
                .take(MAX_SAMPLES as usize)
                .collect()
        })
        .collect();
    let classes: Vec<_> = (interface.classes.iter().zip(&times))
        .map(|(class, times)| MeasuredClass {
            name: &class.name,
            share: class.share,
            times,
            stretch: Nanos(class.longest_stretch.ns),
        })
        .collect();
    let objectives = interface
        .origin
        .objectives
        .iter()
        .map(|text| text.parse())
        .collect::<Result<_, concord_loadgen::ParseError>>();
    (objectives.map_err(|why| why.to_string()))
        .and_then(|objectives| {
            Workload::of_measured(&interface.origin.workload, &classes, objectives)
        })
        .map_err(|why| Error::Usage(format!("the interface cannot be simulated: {why}")))
}
