//! Turns a workload and a seed into requests.

use concord_base::{Nanos, Share};
use concord_net::synthetic;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::trace::{self, Row, Rows};
use super::value::{self, Fingerprint};
use super::{Access, Operation, Popularity, Protocol, Request, Shape, Verb, Workload};
use crate::{Error, Rate};

/// The keys of at least this many rows of a trace are loaded, however short the run.
const EARLY_ROWS: usize = 10_000;

/// Each of several threads draws numbers of its own.
pub(super) fn rng(seed: u64, share: Share) -> Xoshiro256PlusPlus {
    let own = if share.index == 0 { 0 } else { value::mix(share.index as u64) };
    Xoshiro256PlusPlus::seed_from_u64(seed ^ own)
}

pub(crate) struct Generator<'w> {
    workload: &'w Workload,
    share: Share,
    mix: WeightedIndex<f64>,
    rng: Xoshiro256PlusPlus,
    inserts: u64,
    /// How many keys it has drawn.
    draws: u64,
    key: Vec<u8>,
    /// The reader of a trace, which is opened for the first request.
    rows: Option<Rows>,
}

impl<'w> Generator<'w> {
    pub(crate) fn new(workload: &'w Workload, seed: u64, share: Share) -> Self {
        let mix = WeightedIndex::new(workload.classes.iter().map(|class| class.weight))
            .expect("a workload has classes, and their weights are positive and bounded");
        Self {
            workload,
            share,
            mix,
            rng: rng(seed, share),
            inserts: 0,
            draws: 0,
            key: Vec::new(),
            rows: None,
        }
    }

    /// Passes `send` the requests that set a server up for a run at that rate and for that long, or else
    /// for an unloaded run.
    pub(crate) fn preload(
        &mut self,
        pace: Option<(Rate, Nanos)>,
        mut send: impl FnMut(Request<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match (&self.workload.protocol, &self.workload.trace) {
            (Protocol::Synthetic, _) => Ok(()),
            (Protocol::KeyValue(_), Some(trace)) => {
                let rows = match pace {
                    Some((rate, duration)) => {
                        let times = self.workload.times(rate, duration, 0, Share::WHOLE)?;
                        // A repeat of the trace has no new keys.
                        times
                            .take(trace.rows as usize)
                            .try_fold(0, |rows, time| time.map(|_| rows + 1))?
                    }
                    None => 0,
                };
                // Add a margin, since chance and the number of threads change how far a run gets.
                let rows = (rows + rows / 16 + EARLY_ROWS) as u64;
                trace.keys_to_load(rows, |key, size| send(keyed(None, Verb::Put, key, None, size)))
            }
            (Protocol::KeyValue(keys), None) => (0..keys.count).try_for_each(|number| {
                keys.write_key(number, &mut self.key);
                send(keyed(
                    None,
                    Verb::Put,
                    &self.key,
                    Some(number),
                    keys.value_size.draw(&mut self.rng),
                ))
            }),
            (Protocol::Opaque { payloads, preload, keys }, _) => {
                for (index, payload) in (0..).zip(&payloads[..*preload]) {
                    for key in 0..if payload.has_key() { *keys as u32 } else { 1 } {
                        send(Request {
                            class: None,
                            operation: Operation::Payload { index, key },
                            key: &[],
                        })?;
                    }
                }
                Ok(())
            }
        }
    }

    /// A request of a class that is drawn by weight, or a trace's next.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Request<'_>, Error> {
        let Some(trace) = &self.workload.trace else {
            let class = self.rng.sample(&self.mix);
            return Ok(self.of_class(class));
        };
        // The rows in between are other threads'.
        let gap = if self.rows.is_none() { self.share.index } else { self.share.count - 1 } as u64;
        let rows = match &mut self.rows {
            Some(rows) => rows,
            none => none.insert(trace.rows()?),
        };
        for _ in 0..=gap {
            rows.advance_cyclically()?;
        }
        let class = self.workload.classes.iter().position(|class| class.name == rows.row.class);
        let class = class.ok_or_else(|| rows.error(trace::CHANGED))?;
        Ok(traced(class, &rows.row, self.rng.random()))
    }

    /// Makes what is drawn next depend on `seed` alone.
    pub(crate) fn reseed(&mut self, seed: u64) {
        self.rng = rng(seed, self.share);
    }

    #[inline]
    pub(crate) fn of_class(&mut self, index: usize) -> Request<'_> {
        let (class, workload) = (Some(index as u8), self.workload);
        if let Some(trace) = &workload.trace {
            let row = trace.examples[index].choose(&mut self.rng).expect("a class has a row");
            return traced(index, row, self.rng.random());
        }
        let operation = match &workload.classes[index].shape {
            Shape::Work(work) => {
                let work = Nanos(work.draw(&mut self.rng));
                Operation::Work(synthetic::Request { work, nonce: self.rng.random() })
            }
            Shape::ScanAll => Operation::ScanAll,
            Shape::OneOf { payloads, popularity } => Operation::Payload {
                index: self.rng.random_range(payloads.clone()) as u32,
                key: popularity
                    .map_or(0, |popularity| self.draw_key(popularity, workload.key_count()) as u32),
            },
            &Shape::Keyed { verb, popularity, ref amount } => {
                let keys = workload.key_space().expect("a keyed class has keys");
                // Threads insert at one rate, so each can tell about how far the others have come.
                let existing = keys.count + self.inserts * self.share.count as u64;
                let number = if verb == Verb::Insert {
                    self.inserts += 1;
                    existing + self.share.index as u64
                } else {
                    self.draw_key(popularity, existing)
                };
                keys.write_key(number, &mut self.key);
                return keyed(class, verb, &self.key, Some(number), amount.draw(&mut self.rng));
            }
        };
        Request { class, operation, key: &[] }
    }

    #[inline]
    fn draw_key(&mut self, popularity: Popularity, existing: u64) -> u64 {
        let turn = self.draws * self.share.count as u64 + self.share.index as u64;
        self.draws += 1;
        popularity.draw(self.workload.key_count(), existing, turn, &mut self.rng)
    }
}

#[inline]
fn keyed(
    class: Option<u8>,
    verb: Verb,
    key: &[u8],
    number: Option<u64>,
    amount: u64,
) -> Request<'_> {
    let access = Access { verb, number, key: Fingerprint::of(key), amount: amount as u32 };
    Request { class, operation: Operation::Keyed(access), key }
}

fn traced(class: usize, row: &Row, nonce: u64) -> Request<'_> {
    let class = Some(class as u8);
    match row.verb {
        Some(verb) => keyed(class, verb, &row.key, None, row.amount),
        None => {
            let work = synthetic::Request { work: Nanos(row.amount), nonce };
            Request { class, operation: Operation::Work(work), key: &[] }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn draw(name: &str, seed: u64, share: Share, count: usize) -> Vec<Operation> {
        let workload = Workload::find(name).unwrap();
        let mut generator = Generator::new(&workload, seed, share);
        (0..count).map(|_| generator.next().unwrap().operation).collect()
    }

    #[test]
    fn the_seed_and_the_thread_decide_the_requests() {
        let draw = |seed, index| draw("zippydb", seed, Share { index, count: 2 }, 100);
        assert_eq!(draw(1, 1), draw(1, 1));
        assert_ne!(draw(1, 0), draw(2, 0));
        assert_ne!(draw(1, 1), draw(1, 0));
    }

    #[test]
    fn synthetic_mixes_have_their_mean_work() {
        for (name, mean_ns) in
            [("bimodal-ycsb", 50_500.0), ("exp-1us", 1_000.0), ("tpcc", 19_068.0)]
        {
            let work = |operation: &Operation| match operation {
                Operation::Work(request) => request.work.0,
                other => panic!("{other:?}"),
            };
            let drawn_ns =
                draw(name, 1, Share::WHOLE, 40_000).iter().map(work).sum::<u64>() as f64 / 40_000.0;
            assert!((drawn_ns / mean_ns - 1.0).abs() < 0.02, "{name}: {drawn_ns}");
        }
    }

    #[test]
    fn preloading_writes_every_key_once() {
        let (workload, mut keys) = (Workload::find("get-scan").unwrap(), HashSet::new());
        let note = |request: Request<'_>| {
            assert!(matches!(
                request.operation,
                Operation::Keyed(Access { verb: Verb::Put, amount: 32, .. })
            ));
            assert!(request.key.len() == 16 && keys.insert(request.key.to_vec()));
            Ok(())
        };
        Generator::new(&workload, 1, Share::WHOLE).preload(None, note).unwrap();
        assert_eq!(keys.len(), 15_000);
    }
}
