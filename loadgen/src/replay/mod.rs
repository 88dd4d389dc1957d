//! Replay: each run starts a server and hands it all its requests in shared memory.

mod command;
mod output;
mod process;
mod signals;

use std::time::Duration;

use concord_dispatcher::Nanos;
use concord_net::ServerFacts;
use concord_net::replay::{self, MAX_SCHEDULE_BYTES, Schedule, ScheduleBuilder};

pub use self::command::ServerCommand;
pub(crate) use self::process::Supervisor;
use crate::exchange::Exchange;
use crate::rate::seconds;
use crate::workload::{Generator, Origin, Request, poisson};
use crate::{Error, Rate, Workload};

/// What a schedule spends on each request besides its payload and reply.
const BOOKKEEPING_BYTES: f64 = 48.0;
/// A workload that does not suit its server fails at once, so the first requests after the preload,
/// and the first of the preload, keep enough of their replies to hold an error message.
const EARLY_REQUESTS: usize = 256;
const MESSAGE_ROOM: usize = 200;

/// The requests of one run.
pub(crate) struct Plan {
    schedule: Schedule,
    origins: Vec<Origin>,
    sequential: usize,
    /// When a server that has fallen behind gives up, on the schedule's clock.
    cutoff: Nanos,
    /// The longest time in which no request arrives.
    longest_gap: Duration,
}

impl Plan {
    /// The preload, then Poisson arrivals.
    pub(crate) fn loaded(
        workload: &Workload,
        rate: Rate,
        duration: Nanos,
        seed: u64,
    ) -> Result<Self, Error> {
        if rate > highest_rate(workload, duration) {
            return Err(replay::Error::TooLarge.into());
        }
        let mut generator = Generator::new(workload, seed);
        let mut draft = Draft::with_preload(&mut generator)?;
        for arrival in poisson(rate, duration, seed) {
            draft.push(Some(arrival), generator.any())?;
        }
        // Late enough that a stall near the end loses nothing; soon enough to end an overload.
        draft.finish(duration + Nanos(duration.0 / 4) + Nanos::from_millis(250))
    }

    /// The preload, then one request of each of `classes`, all sequential.
    pub(crate) fn unloaded(
        workload: &Workload,
        classes: impl Iterator<Item = usize>,
        seed: u64,
    ) -> Result<Self, Error> {
        let mut generator = Generator::new(workload, seed);
        let mut draft = Draft::with_preload(&mut generator)?;
        for class in classes {
            draft.push(None, generator.of_class(class))?;
        }
        draft.finish(Nanos::MAX)
    }
}

/// The highest rate at which a run of `duration` fits in a schedule.
pub(crate) fn highest_rate(workload: &Workload, duration: Nanos) -> Rate {
    let requests = MAX_SCHEDULE_BYTES as f64 / (BOOKKEEPING_BYTES + workload.bytes_per_request());
    Rate(requests / seconds(duration))
}

#[derive(Default)]
struct Draft {
    builder: ScheduleBuilder,
    origins: Vec<Origin>,
    preloaded: usize,
    sequential: usize,
    last_arrival: Nanos,
    longest_gap: Nanos,
}

impl Draft {
    fn with_preload(generator: &mut Generator<'_>) -> Result<Self, Error> {
        let mut draft = Self::default();
        while let Some(request) = generator.preload(draft.origins.len()) {
            draft.push(None, request)?;
        }
        draft.preloaded = draft.origins.len();
        Ok(draft)
    }

    fn push(&mut self, arrival: Option<Nanos>, request: Request<'_>) -> Result<(), Error> {
        let is_early = self.origins.len() - self.preloaded < EARLY_REQUESTS;
        let room = request.reply_room.max(if is_early { MESSAGE_ROOM } else { 0 });
        if let Some(arrival) = arrival {
            self.builder.push_timed(arrival, request.payload, room)?;
            self.longest_gap = self.longest_gap.max(arrival.since(self.last_arrival));
            self.last_arrival = arrival;
        } else {
            self.builder.push_sequential(request.payload, room)?;
            self.sequential += 1;
        }
        self.origins.push(request.origin);
        Ok(())
    }

    fn finish(self, cutoff: Nanos) -> Result<Plan, Error> {
        Ok(Plan {
            schedule: self.builder.finish(cutoff)?,
            origins: self.origins,
            sequential: self.sequential,
            cutoff,
            longest_gap: self.longest_gap.into(),
        })
    }
}

/// A plan that a server has played to its end.
pub(crate) struct Recording {
    plan: Plan,
    pub(crate) facts: ServerFacts,
}

impl Recording {
    pub(crate) fn exchanges(&self) -> impl Iterator<Item = Exchange<'_>> + Clone {
        let Plan { schedule, origins, sequential, .. } = &self.plan;
        origins.iter().enumerate().map(move |(index, &origin)| Exchange {
            index,
            origin,
            arrival: (index >= *sequential).then(|| schedule.arrival(index)),
            payload: schedule.payload(index),
            outcome: schedule.outcome(index),
        })
    }
}
