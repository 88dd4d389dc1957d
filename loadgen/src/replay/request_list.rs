//! The requests of one run, in shared memory.

use std::time::Duration;

use concord_base::{Nanos, Share};
use concord_net::kv;
use concord_net::replay::{self, MAX_SCHEDULE_BYTES, Schedule, ScheduleBuilder};
use concord_net::synthetic::MESSAGE_BYTES;

use super::exchange::{Exchange, Origin};
use crate::measure::Conditions;
use crate::rate::seconds;
use crate::workload::value::{self, Stamp};
use crate::workload::{Generator, Operation, Request, Shape};
use crate::{Error, Rate, Workload};

/// What a schedule spends on each request besides its payload and reply.
const BOOKKEEPING_BYTES: f64 = 48.0;
/// A workload that does not suit its server fails at once, so the first requests after the preload,
/// and the first of the preload, keep enough of their replies to hold an error message.
const EARLY_REQUESTS: usize = 256;
const MESSAGE_ROOM: usize = 200;
/// Of a longer value, only this much is checked.
const KEPT_VALUE_BYTES: u64 = 256;
/// Enough for a key-value reply without a value.
const TOTALS_BYTES: usize = 17;
/// For estimates: a key of unknown size, and what comes before it.
const KEY_BYTES: u64 = 64;
const KEY_HEADER_BYTES: u64 = 5;

pub(super) struct RequestList {
    pub(super) schedule: Schedule,
    origins: Vec<Origin>,
    sequential: usize,
    /// When a server that has fallen behind gives up, on the schedule's clock.
    pub(super) cutoff: Nanos,
    /// The longest time in which no request arrives.
    pub(super) longest_gap: Duration,
}

impl RequestList {
    /// The preload, then the workload's arrivals.
    pub(super) fn loaded(conditions: &Conditions<'_>) -> Result<Self, Error> {
        let &Conditions { workload, rate, duration, seed, .. } = conditions;
        if rate > highest_rate(workload, duration) {
            return Err(replay::Error::TooLarge.into());
        }
        let (mut generator, mut builder) =
            (Generator::new(workload, seed, Share::WHOLE), Builder::new(workload));
        generator.preload(Some((rate, duration)), |request| builder.push(None, request))?;
        builder.preloaded = builder.origins.len();
        for arrival in workload.arrivals.times(rate, duration, seed, Share::WHOLE)? {
            builder.push(Some(arrival?), generator.next()?)?;
        }
        builder.finish(conditions.cutoff())
    }

    /// The preload, then one request of each of `classes`, all sequential.
    /// A request may come with a seed of its own.
    pub(super) fn unloaded(
        workload: &Workload,
        classes: impl Iterator<Item = (usize, Option<u64>)>,
        seed: u64,
    ) -> Result<Self, Error> {
        let (mut generator, mut builder) =
            (Generator::new(workload, seed, Share::WHOLE), Builder::new(workload));
        generator.preload(None, |request| builder.push(None, request))?;
        builder.preloaded = builder.origins.len();
        for (class, seed) in classes {
            seed.inspect(|&seed| generator.reseed(seed));
            builder.push(None, generator.of_class(class))?;
        }
        builder.finish(Nanos::MAX)
    }

    /// A read of each of `keys`, all sequential.
    pub(super) fn inspecting(workload: &Workload, keys: &[Vec<u8>]) -> Result<Self, Error> {
        // An earlier run may have left longer values than this workload's.
        let mut builder =
            Builder { value_room: 1 + KEPT_VALUE_BYTES as usize, ..Builder::new(workload) };
        keys.iter().try_for_each(|key| builder.push(None, Request::inspecting(key)))?;
        builder.finish(Nanos::MAX)
    }

    /// The requests of a key-value workload, decoded again.
    pub(super) fn keyed_requests(&self) -> impl Iterator<Item = Request<'_>> {
        self.origins.iter().enumerate().filter_map(|(index, origin)| {
            let request = kv::Request::decode(self.schedule.payload(index)).ok()?;
            let (kv::Request::Get { key }
            | kv::Request::Put { key, .. }
            | kv::Request::Swap { key, .. }
            | kv::Request::Delete { key }
            | kv::Request::Scan { start: key, .. }) = request;
            Some(Request { class: origin.class, operation: Operation::of_key_value(request), key })
        })
    }

    pub(super) fn len(&self) -> usize {
        self.origins.len()
    }

    /// Forgets the requests after the last one that was answered. Returns when that arrived.
    pub(super) fn cut_short(&mut self) -> Option<Nanos> {
        let last =
            (self.sequential..self.len()).rfind(|&index| self.schedule.outcome(index).is_some())?;
        self.origins.truncate(last + 1);
        Some(self.schedule.arrival(last))
    }

    /// Each request with its outcome. Call this only once the server has exited.
    pub(super) fn exchanges(&self) -> impl Iterator<Item = Exchange<'_>> + Clone {
        let Self { schedule, origins, sequential, .. } = self;
        origins.iter().enumerate().map(move |(index, &origin)| Exchange {
            index,
            origin,
            arrival: (index >= *sequential).then(|| schedule.arrival(index)),
            payload: schedule.payload(index),
            outcome: schedule.outcome(index),
        })
    }
}

/// About the highest rate at which a run of `duration` fits in a schedule.
pub(super) fn highest_rate(workload: &Workload, duration: Nanos) -> Rate {
    let key = KEY_HEADER_BYTES
        + workload.key_space().and_then(|keys| keys.key_bytes()).unwrap_or(KEY_BYTES);
    let bytes = workload.classes.iter().map(|class| match &class.shape {
        Shape::Work(_) => (2 * MESSAGE_BYTES) as f64,
        Shape::Keyed { verb, amount, .. } => {
            let read = if verb.reads_value() { value_room(workload) } else { TOTALS_BYTES };
            key as f64 + read as f64 + if verb.writes_value() { amount.mean } else { 0.0 }
        }
        Shape::ScanAll => key as f64 + TOTALS_BYTES as f64,
        Shape::OneOf(range) => {
            let payloads = workload.payloads()[range.clone()].iter();
            let sizes = payloads
                .map(|one| one.bytes.len() + one.expected_reply.as_ref().map_or(0, Vec::len));
            sizes.sum::<usize>() as f64 / range.len() as f64
        }
    });
    Rate(MAX_SCHEDULE_BYTES as f64 / (BOOKKEEPING_BYTES + workload.mean(bytes)) / seconds(duration))
}

fn value_room(workload: &Workload) -> usize {
    1 + workload.value_sizes().1.min(KEPT_VALUE_BYTES) as usize
}

struct Builder<'w> {
    workload: &'w Workload,
    value_room: usize,
    schedule: ScheduleBuilder,
    origins: Vec<Origin>,
    preloaded: usize,
    sequential: usize,
    last_arrival: Nanos,
    longest_gap: Nanos,
    value: Vec<u8>,
    payload: Vec<u8>,
}

impl<'w> Builder<'w> {
    fn new(workload: &'w Workload) -> Self {
        Self {
            workload,
            value_room: value_room(workload),
            schedule: ScheduleBuilder::default(),
            origins: Vec::new(),
            preloaded: 0,
            sequential: 0,
            last_arrival: Nanos::ZERO,
            longest_gap: Nanos::ZERO,
            value: Vec::new(),
            payload: Vec::new(),
        }
    }

    fn push(&mut self, arrival: Option<Nanos>, request: Request<'_>) -> Result<(), Error> {
        if let Operation::Keyed(access) = request.operation
            && access.verb.writes_value()
        {
            let stamp = Stamp { writer: 0, version: self.origins.len() as u64 };
            value::write(access.key, access.amount as usize, stamp, &mut self.value);
        }
        self.payload.clear();
        request.encode(self.workload, &self.value, &mut self.payload);

        let is_early = self.origins.len() - self.preloaded < EARLY_REQUESTS;
        let room = self.reply_room(request.operation).max(if is_early { MESSAGE_ROOM } else { 0 });
        if let Some(arrival) = arrival {
            self.schedule.push_timed(arrival, &self.payload, room)?;
            self.longest_gap = self.longest_gap.max(arrival.since(self.last_arrival));
            self.last_arrival = arrival;
        } else {
            self.schedule.push_sequential(&self.payload, room)?;
            self.sequential += 1;
        }
        let payload = if let Operation::Payload(index) = request.operation { index } else { 0 };
        self.origins.push(Origin { class: request.class, payload });
        Ok(())
    }

    fn reply_room(&self, operation: Operation) -> usize {
        match operation {
            Operation::Work(_) => MESSAGE_BYTES,
            Operation::Keyed(access) if access.verb.reads_value() => self.value_room,
            Operation::Keyed(_) | Operation::ScanAll => TOTALS_BYTES,
            Operation::Payload(index) => {
                self.workload.payloads()[index as usize].expected_reply.as_ref().map_or(0, Vec::len)
            }
        }
    }

    fn finish(self, cutoff: Nanos) -> Result<RequestList, Error> {
        Ok(RequestList {
            schedule: self.schedule.finish(cutoff)?,
            origins: self.origins,
            sequential: self.sequential,
            cutoff,
            longest_gap: self.longest_gap.into(),
        })
    }
}
