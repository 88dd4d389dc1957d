//! Runs in virtual time, against a model of a server.

use std::fmt::{Debug, Display};

use concord_base::{Nanos, Share};
use concord_net::{ServerFacts, Status};

use crate::driver::{Driver, Timing};
use crate::machine::Stalls;
use crate::measure::{Conditions, Meter, Sample};
use crate::rate::seconds;
use crate::report::Run;
use crate::workload::Generator;
use crate::{Error, Observer, Rate, Workload};

/// The most requests in one run. An overloaded model holds nearly all of them in memory.
const MAX_REQUESTS: f64 = 1e8;
/// About how many requests a sweep's point has for each core. It has at least `FEWEST_REQUESTS`.
const REQUESTS_PER_CORE: u32 = 12_000;
const FEWEST_REQUESTS: u32 = 150_000;
/// A rare class may decide the result. So a point is lengthened until it has this many requests of
/// each class, or `MOST_FOR_RARE_CLASS` in all.
const REQUESTS_PER_CLASS: f64 = 4_000.0;
const MOST_FOR_RARE_CLASS: f64 = 1e6;
/// How many times longer a sweep's confirmation is.
const CONFIRMATION: u64 = 4;

/// A simulated server. It displays as its set-up.
pub trait Model: Debug + Display + Send + Sync {
    /// The server that it stands for.
    fn facts(&self) -> ServerFacts;

    /// The stalls of its cores.
    fn stalls(&self) -> Stalls;

    /// Serves every one of `jobs`, which are in order of arrival, and tells `done` of each.
    fn serve(&self, seed: u64, jobs: &mut dyn Iterator<Item = Job>, done: &mut dyn FnMut(Finished));
}

/// A request, as far as a [`Model`] cares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    /// The index of its class.
    pub class: usize,
    /// From the start of the run.
    pub arrival: Nanos,
    /// Its service time, without probes or interruptions.
    pub work: Nanos,
    /// How much of that cannot be preempted, in one piece.
    pub stretch: Nanos,
}

/// What became of a [`Job`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub struct Finished {
    pub job: Job,
    pub at: Nanos,
    pub preemptions: u16,
}

pub(crate) struct Simulation<'a> {
    pub(crate) model: &'a dyn Model,
    pub(crate) workload: &'a Workload,
}

impl Driver for Simulation<'_> {
    /// A model knows no service time that it is not told.
    fn unloaded(&mut self, _: &[usize], _: &mut Observer<'_>) -> Result<Vec<Timing>, Error> {
        Ok(Vec::new())
    }

    fn loaded(
        &mut self,
        conditions: Conditions<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        let Conditions { workload, service_times, rate, duration, seed, .. } = conditions;
        if rate > self.highest_rate(duration) {
            return Err(Error::Usage(format!(
                "a simulated run has at most {MAX_REQUESTS} requests: lower the rate or the duration"
            )));
        }
        observer.announce_run(&conditions);
        let (mut generator, mut meter, mut ended) =
            (Generator::new(workload, seed, Share::WHOLE), Meter::new(conditions), Ok(()));
        let mut job = |arrival: Result<Nanos, Error>| {
            observer.check_interrupted()?;
            let request = generator.next()?;
            let class = usize::from(request.class.expect("a timed request has a class"));
            let work = request.operation.work().or(service_times[class].map(|time| time.typical));
            Ok(Job {
                class,
                arrival: arrival?,
                work: work.expect("a model is given every service time"),
                stretch: workload.classes[class].stretch,
            })
        };
        let times = workload.arrivals.times(rate, duration, seed, Share::WHOLE)?;
        let mut jobs =
            times.map_while(|arrival| job(arrival).map_err(|error| ended = Err(error)).ok());
        self.model.serve(seed, &mut jobs, &mut |Finished { job, at, preemptions }| {
            let Job { class, arrival, work, .. } = job;
            let reply = Some((Status::Ok, at.since(arrival)));
            meter.record(
                &Sample { class, arrival, work: Some(work), reply, preemptions: Some(preemptions) },
                String::new,
            );
        });
        ended.map(|()| meter.finish(None))
    }

    fn highest_rate(&self, duration: Nanos) -> Rate {
        Rate(MAX_REQUESTS / seconds(duration))
    }

    fn facts(&self) -> Option<ServerFacts> {
        Some(self.model.facts())
    }

    /// A simulation's cost depends on the number of requests, so that decides the duration.
    fn usual_duration(&self, capacity: Rate) -> Nanos {
        let requests =
            (REQUESTS_PER_CORE * self.model.facts().serving_cores()).max(FEWEST_REQUESTS);
        let weights = self.workload.classes.iter().map(|class| class.weight);
        let rarity = weights.clone().sum::<f64>() / weights.fold(f64::MAX, f64::min);
        let requests =
            f64::from(requests).max((REQUESTS_PER_CLASS * rarity).min(MOST_FOR_RARE_CLASS));
        Nanos::from_millis((requests / capacity.0 * 1e3).ceil() as u64)
    }

    fn confirmation(&self, duration: Nanos) -> Nanos {
        duration * CONFIRMATION
    }
}
