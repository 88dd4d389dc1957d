//! The requests of one run, in shared memory.

use std::ops::Range;
use std::time::Duration;

use concord_base::{Nanos, Share};
use concord_net::kv;
use concord_net::replay::{self, MAX_SCHEDULE_BYTES, Schedule, ScheduleBuilder};
use concord_net::synthetic::MESSAGE_BYTES;

use super::exchange::{Exchange, Origin};
use super::size::{KEPT_VALUE_BYTES, Size, TOTALS_BYTES, value_room};
use crate::measure::{Conditions, Distribution};
use crate::report::Percentiles;
use crate::workload::value::{self, Stamp};
use crate::workload::{Generator, Operation, Request};
use crate::{Error, Workload};

/// A workload that does not suit its server fails at once, so the first requests after the preload,
/// and the first of the preload, keep enough of their replies to hold an error message.
const EARLY_REQUESTS: usize = 256;
const MESSAGE_ROOM: usize = 200;
/// Live percentiles are of this many requests.
const LATEST_REQUESTS: usize = 2_000;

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
        let (mut generator, mut builder) =
            (Generator::new(workload, seed, Share::WHOLE), Builder::new(workload));
        builder.reserve(
            Size::of_preload(workload).plus(rate.requests_in(duration), Size::of_request(workload)),
        )?;
        generator.preload(Some((rate, duration)), |request| builder.push(None, request))?;
        builder.preloaded = builder.origins.len();
        for arrival in workload.times(rate, duration, seed, Share::WHOLE)? {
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
        builder.reserve(Size::of_preload(workload))?;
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

    /// About how far a running server has come: the arrival of the last request, if it answers them in order.
    pub(super) fn progress(&self) -> Nanos {
        let answered = (self.schedule.answered() as usize).min(self.len());
        answered.checked_sub(1).map_or(Nanos::ZERO, |last| self.schedule.arrival(last))
    }

    /// The latency of the timed requests that a running server has answered last.
    pub(super) fn latest(&self) -> Option<Percentiles> {
        let (end, mut latency) =
            ((self.schedule.answered() as usize).min(self.len()), Distribution::default());
        let latest = end.saturating_sub(LATEST_REQUESTS).max(self.sequential)..end;
        latest
            .filter_map(|index| self.schedule.latency(index))
            .for_each(|one| latency.record(Some(one.0)));
        latency.percentiles()
    }

    /// The times in which the server did not look for requests, although it had room for them.
    pub(super) fn pauses(&self) -> impl Iterator<Item = Range<Nanos>> {
        (self.sequential..self.len()).filter_map(|index| {
            let (start, length) = (self.schedule.arrival(index), self.schedule.pause(index)?);
            Some(start..start + length)
        })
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

    /// Refuses at once what will not fit.
    fn reserve(&mut self, size: Size) -> Result<(), replay::Error> {
        if size.total() > MAX_SCHEDULE_BYTES as f64 {
            return Err(replay::Error::TooLarge);
        }
        // A little more, since chance adds to it and growing would double it.
        let [requests, bytes] =
            [size.requests, size.payload_bytes].map(|amount| (amount * 1.02) as usize);
        self.origins.try_reserve(requests)?;
        self.schedule.reserve(requests, bytes)?;
        // The shared memory is made last, and must fit beside those.
        Ok(Vec::<u8>::new().try_reserve(size.total() as usize)?)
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
        let (payload, key) = if let Operation::Payload { index, key } = request.operation {
            (index, key)
        } else {
            (0, 0)
        };
        self.origins.push(Origin { class: request.class, payload, key });
        Ok(())
    }

    fn reply_room(&self, operation: Operation) -> usize {
        match operation {
            Operation::Work(_) => MESSAGE_BYTES,
            Operation::Keyed(access) if access.verb.reads_value() => self.value_room,
            Operation::Keyed(_) | Operation::ScanAll => TOTALS_BYTES,
            Operation::Payload { index, .. } => {
                self.workload.payloads()[index as usize].expected_bytes()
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
