//! Turns a workload and a seed into request payloads.

use std::io::Write;

use concord_dispatcher::Nanos;
use concord_net::{kv, synthetic};
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::{Payload, Protocol, Shape, Workload};

const KEYS: usize = 15_000;
const KEY_BYTES: usize = 16;
const VALUE_BYTES: usize = 32;
/// The size of every key with its value.
pub(crate) const ENTRY_BYTES: u64 = (KEY_BYTES + VALUE_BYTES) as u64;
/// The longest key-value reply: a kind byte and a value.
const KV_REPLY_BYTES: usize = 1 + VALUE_BYTES;
/// The longest key-value request, a PUT.
const KV_REQUEST_BYTES: usize = 5 + KEY_BYTES + VALUE_BYTES;

/// Where in its workload a request comes from. It is small, as a run keeps millions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    class: Option<u8>,
    payload: u32,
}

impl Origin {
    const PRELOAD: Self = Self { class: None, payload: 0 };

    pub(crate) fn of_class(class: usize) -> Self {
        Self { class: Some(class.try_into().expect("workloads have few classes")), payload: 0 }
    }

    /// The index of its class, or `None` for a preload request.
    pub(crate) fn class(self) -> Option<usize> {
        self.class.map(usize::from)
    }

    /// Its index in [`Workload::payloads`], if the workload has any.
    pub(crate) fn payload(self) -> usize {
        self.payload as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Request<'a> {
    pub(crate) origin: Origin,
    pub(crate) payload: &'a [u8],
    /// How much of the reply it takes to check it.
    pub(crate) reply_room: usize,
}

pub(crate) struct Generator<'w> {
    workload: &'w Workload,
    mix: WeightedIndex<f64>,
    rng: Xoshiro256PlusPlus,
    puts: u64,
    buffer: Vec<u8>,
}

impl<'w> Generator<'w> {
    pub(crate) fn new(workload: &'w Workload, seed: u64) -> Self {
        let mix = WeightedIndex::new(workload.classes.iter().map(|class| class.weight))
            .expect("a workload has classes, and their weights are positive and bounded");
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { workload, mix, rng, puts: 0, buffer: Vec::new() }
    }

    /// Request number `index` of those that set the server up, or `None` past the last.
    pub(crate) fn preload(&mut self, index: usize) -> Option<Request<'_>> {
        match self.workload.protocol {
            Protocol::KeyValue if index < KEYS => Some(self.put(Origin::PRELOAD, index)),
            Protocol::Opaque { preload, .. } if index < preload => {
                Some(self.opaque(Origin::PRELOAD, index))
            }
            _ => None,
        }
    }

    /// A request of a class that is drawn by weight.
    pub(crate) fn any(&mut self) -> Request<'_> {
        let class = self.rng.sample(&self.mix);
        self.of_class(class)
    }

    pub(crate) fn of_class(&mut self, class: usize) -> Request<'_> {
        let origin = Origin::of_class(class);
        let mut any_key = || self.rng.random_range(0..KEYS);
        match self.workload.classes[class].shape.clone() {
            Shape::FixedWork(work) => self.synthetic(origin, work),
            Shape::ExponentialWork { mean } => {
                let work_ns = self.rng.sample::<f64, _>(Exp1) * mean.0 as f64;
                self.synthetic(origin, Nanos(work_ns.ceil() as u64))
            }
            Shape::Get => {
                let key = &key(any_key());
                self.key_value(origin, kv::Request::Get { key })
            }
            Shape::Put => {
                let key_number = any_key();
                self.put(origin, key_number)
            }
            Shape::Delete => {
                let key = &key(any_key());
                self.key_value(origin, kv::Request::Delete { key })
            }
            Shape::ScanAll => {
                self.key_value(origin, kv::Request::Scan { start: b"", limit: u32::MAX })
            }
            Shape::OneOf(payloads) => {
                let index = self.rng.random_range(payloads);
                self.opaque(origin, index)
            }
        }
    }

    fn synthetic(&mut self, origin: Origin, work: Nanos) -> Request<'_> {
        self.buffer.clear();
        self.buffer.extend(synthetic::Request { work, nonce: self.rng.random() }.encode());
        Request { origin, payload: &self.buffer, reply_room: synthetic::MESSAGE_BYTES }
    }

    /// No two PUTs write the same value, so a GET's reply tells which one it saw.
    fn put(&mut self, origin: Origin, key_number: usize) -> Request<'_> {
        let mut value = [0; VALUE_BYTES];
        write!(&mut value[..], "key-{key_number:012} put-{:011}", self.puts).expect("it fits");
        self.puts += 1;
        self.key_value(origin, kv::Request::Put { key: &key(key_number), value: &value })
    }

    fn key_value(&mut self, origin: Origin, request: kv::Request<'_>) -> Request<'_> {
        self.buffer.clear();
        request.encode(|piece| self.buffer.extend_from_slice(piece));
        Request { origin, payload: &self.buffer, reply_room: KV_REPLY_BYTES }
    }

    fn opaque(&self, origin: Origin, index: usize) -> Request<'w> {
        let payload = &self.workload.payloads()[index];
        let origin = Origin { payload: index as u32, ..origin };
        Request { origin, payload: &payload.bytes, reply_room: payload.reply_room() }
    }
}

fn key(number: usize) -> [u8; KEY_BYTES] {
    let mut key = [0; KEY_BYTES];
    write!(&mut key[..], "key-{number:012}").expect("it fits");
    key
}

impl Payload {
    fn reply_room(&self) -> usize {
        self.expected_reply.as_ref().map_or(0, Vec::len)
    }
}

impl Workload {
    /// Roughly the mean size of a payload and its reply room, erring upwards.
    pub(crate) fn bytes_per_request(&self) -> f64 {
        self.mean(self.classes.iter().map(|class| match &class.shape {
            Shape::FixedWork(_) | Shape::ExponentialWork { .. } => {
                (2 * synthetic::MESSAGE_BYTES) as f64
            }
            Shape::Get | Shape::Put | Shape::Delete | Shape::ScanAll => {
                (KV_REQUEST_BYTES + KV_REPLY_BYTES) as f64
            }
            Shape::OneOf(range) => {
                let payloads = self.payloads()[range.clone()].iter();
                let bytes: usize = payloads.map(|one| one.bytes.len() + one.reply_room()).sum();
                bytes as f64 / range.len() as f64
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn draw(name: &str, seed: u64, count: usize) -> Vec<Vec<u8>> {
        let workload = Workload::find(name).unwrap();
        let mut generator = Generator::new(&workload, seed);
        (0..count).map(|_| generator.any().payload.to_vec()).collect()
    }

    #[test]
    fn the_seed_decides_the_requests() {
        assert_eq!(draw("zippydb", 1, 100), draw("zippydb", 1, 100));
        assert_ne!(draw("zippydb", 1, 100), draw("zippydb", 2, 100));
    }

    #[test]
    fn synthetic_mixes_have_their_mean_work() {
        for (name, mean_ns) in
            [("bimodal-ycsb", 50_500.0), ("exp-1us", 1_000.0), ("tpcc", 19_068.0)]
        {
            let work = |payload: &Vec<u8>| synthetic::Request::decode(payload).unwrap().work.0;
            let drawn_ns = draw(name, 1, 40_000).iter().map(work).sum::<u64>() as f64 / 40_000.0;
            assert!((drawn_ns / mean_ns - 1.0).abs() < 0.02, "{name}: {drawn_ns}");
        }
    }

    #[test]
    fn preloading_writes_every_key_with_a_value_that_names_it() {
        let workload = Workload::find("get-scan").unwrap();
        let mut generator = Generator::new(&workload, 1);
        let mut keys = HashSet::new();
        while let Some(request) = generator.preload(keys.len()) {
            let Ok(kv::Request::Put { key, value }) = kv::Request::decode(request.payload) else {
                panic!("{request:?} is no PUT");
            };
            assert!(value.starts_with(key) && !value.contains(&0));
            assert_eq!(request.payload.len(), KV_REQUEST_BYTES);
            assert!(keys.insert(key.to_vec()));
        }
        assert_eq!(keys.len(), 15_000);
    }
}
