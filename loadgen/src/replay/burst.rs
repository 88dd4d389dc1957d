//! Saturating a synthetic server, to find what its mechanisms cost.

use concord_base::Nanos;

use super::{Replay, RequestList, ServerCommand};
use crate::driver::{Driver, median};
use crate::measure::Conditions;
use crate::{Error, Experiment, Observer, Rate, Target, Workload};

/// The requests arrive within this time.
const INSTANT: Nanos = Nanos::from_micros(1);
const UNLOADED_REQUESTS: usize = 500;

/// How a server got through requests of one size that all came at once. Figures are for each request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Burst {
    /// From one reply to the next.
    pub interval_ns: f64,
    /// Its time on cores.
    pub service_ns: f64,
    /// How often it was preempted.
    pub preemptions: f64,
}

impl Burst {
    /// Sends `count` requests of `work` each. The server must finish them within a quarter of a
    /// second.
    pub fn run(
        server: &ServerCommand,
        work: Nanos,
        count: u64,
        observer: &mut Observer<'_>,
    ) -> Result<Self, Error> {
        let experiment =
            Experiment::new(Workload::of_one_size(work), Target::Replay(server.clone()));
        let (workload, rate) = (&experiment.workload, Rate::of(count, INSTANT));
        let conditions = Conditions {
            workload,
            objectives: &[],
            pooled: false,
            service_times: &[],
            rate,
            duration: INSTANT,
            seed: 1,
        };
        let mut list = RequestList::loaded(&conditions)?;
        Replay::new(&experiment, server).play(&mut list, observer)?;
        observer.check_interrupted()?;
        let outcomes = || list.exchanges().filter_map(|exchange| exchange.completed());
        let each = |total: u64| total as f64 / outcomes().count().max(1) as f64;
        Ok(Self {
            interval_ns: each(outcomes().map(|outcome| outcome.latency.0).max().unwrap_or(0)),
            service_ns: each(outcomes().map(|outcome| outcome.service.0).sum()),
            preemptions: each(outcomes().map(|outcome| u64::from(outcome.preemptions)).sum()),
        })
    }

    /// The median latency of such requests, when they come one at a time instead.
    pub fn unloaded_latency(
        server: &ServerCommand,
        work: Nanos,
        observer: &mut Observer<'_>,
    ) -> Result<Nanos, Error> {
        let experiment =
            Experiment::new(Workload::of_one_size(work), Target::Replay(server.clone()));
        let timings =
            Replay::new(&experiment, server).unloaded(&[0; UNLOADED_REQUESTS], observer)?;
        Ok(median(&timings, 0, |timing| Some(timing.latency)).unwrap_or_default())
    }
}
