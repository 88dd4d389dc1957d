//! One recorded request.

use std::collections::BTreeMap;
use std::rc::Rc;

use concord_analysis_interface::{Input, Inputs, Metric};
use concord_net::recording::{Field, Log, Record};
use concord_pass_interface::{Event, Site};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

const HELD_OUT_ONE_IN: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) class: usize,
    /// The share of the workload that it represents. Rare classes are recorded more often than they
    /// occur.
    pub(crate) weight: f64,
    pub(crate) is_held_out: bool,
    /// Its costs in the metrics that its run measured.
    pub(crate) costs: BTreeMap<Metric, f64>,
    /// What a live request has waited for, and for how many nanoseconds.
    pub(crate) waits: Vec<(String, f64)>,
    pub(crate) fields: Vec<(Input, Field)>,
    /// Each index into `sites` with its count, sorted, and without zero counts.
    pub(crate) counts: Vec<(usize, u64)>,
    /// The sites of its run, sorted.
    pub(crate) sites: Rc<[Site]>,
}

/// The sites of one run.
pub(crate) struct Sites {
    pub(crate) distinct: Rc<[Site]>,
    /// The compiler may copy a site. This has each copy's address, and its index in `distinct`.
    copies: Vec<(u64, usize)>,
}

impl Sites {
    pub(crate) fn of(log: &Log) -> Result<Self, serde_json::Error> {
        let all = log
            .sites
            .iter()
            .map(|(_, text)| serde_json::from_slice(text))
            .collect::<Result<Vec<Site>, _>>()?;
        let mut distinct = all.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let place = |site| distinct.binary_search(site).expect("it is among them");
        let copies = log
            .sites
            .iter()
            .zip(&all)
            .map(|((address, _), site)| (*address, place(site)))
            .collect();
        Ok(Self { distinct: distinct.into(), copies })
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<&Site> {
        let entries = self
            .copies
            .iter()
            .filter(|copy| copy.0 <= address && self.distinct[copy.1].event == Event::Entry);
        entries.max().map(|copy| &self.distinct[copy.1])
    }

    pub(crate) fn counts(&self, record: &Record) -> Vec<(usize, u64)> {
        let mut counts = BTreeMap::new();
        for &(copy, count) in &record.counts {
            self.copies
                .get(copy as usize)
                .inspect(|copy| *counts.entry(copy.1).or_default() += count);
        }
        counts.into_iter().collect()
    }
}

/// Gives the samples their weights, and holds some out. That is at random, so that the choice follows
/// no periodic behaviour of the server. The seed makes it the same in every run.
pub(crate) fn hold_out(samples: &mut [Sample], shares: &[(&str, f64)], seed: u64) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    for (class, (_, share)) in shares.iter().enumerate() {
        let mut own: Vec<_> = samples.iter_mut().filter(|sample| sample.class == class).collect();
        own.shuffle(&mut rng);
        let weight = share / own.len() as f64;
        for (index, sample) in own.into_iter().enumerate() {
            (sample.weight, sample.is_held_out) = (weight, index % HELD_OUT_ONE_IN == 0);
        }
    }
}

/// The application's description, or else the request's length and bytes.
pub(crate) fn fields(record: &Record, is_described: bool) -> Vec<(Input, Field)> {
    if is_described {
        return record
            .fields
            .iter()
            .map(|(name, value)| (Input::Field(name.clone()), value.clone()))
            .collect();
    }
    let bytes = (0..)
        .zip(&record.start)
        .map(|(offset, &byte)| (Input::Byte(offset), Field::Number(byte.into())));
    bytes.chain([(Input::Length, Field::Number(record.len))]).collect()
}

impl Sample {
    fn field(&self, wanted: &Input) -> Option<&Field> {
        self.fields.iter().find(|(input, _)| input == wanted).map(|(_, value)| value)
    }

    pub(crate) fn cost(&self, metric: Metric) -> Option<f64> {
        self.costs.get(&metric).copied()
    }
}

impl Inputs for Sample {
    /// `None` for a site that this build lacks.
    fn number(&self, input: &Input) -> Option<u64> {
        match (input, self.field(input)) {
            (Input::Count(site), _) => {
                let index = self.sites.binary_search(site).ok()?;
                Some(
                    self.counts
                        .binary_search_by_key(&index, |count| count.0)
                        .map_or(0, |found| self.counts[found].1),
                )
            }
            (_, Some(Field::Number(number))) => Some(*number),
            _ => None,
        }
    }

    fn kind(&self, input: &Input) -> Option<&str> {
        if let Some(Field::Kind(kind)) = self.field(input) { Some(kind) } else { None }
    }
}
