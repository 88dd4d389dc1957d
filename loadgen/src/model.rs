//! Runs in virtual time, against a model of a server.

use std::fmt::{Debug, Display};
use std::time::Instant;

use concord_base::{Nanos, Share};
use concord_net::{ServerFacts, Status};

use crate::driver::{Driver, Timing};
use crate::machine::Stalls;
use crate::measure::{Conditions, Meter, Sample};
use crate::observer::TICK;
use crate::rate::seconds;
use crate::report::Run;
use crate::service_time::ServiceTime;
use crate::workload::Generator;
use crate::{Error, Event, Experiment, Observer, Rate};

const MAX_REQUESTS: f64 = 1e8;
/// The most [steps](Model::steps) in one run, which take a few minutes, and in a point of a sweep unless the user says.
const MAX_STEPS: f64 = 2e9;
const USUAL_STEPS: f64 = 1e8;
/// To stay within those, a point is shortened to as few requests as this.
const SHORTEST_POINT: f64 = 2_000.0;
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

    /// About how much simulating it takes to serve that many `requests` over `duration`, if each has `work` on average.
    /// A step takes some tens of nanoseconds.
    fn steps(&self, requests: f64, work: Nanos, duration: Nanos) -> f64;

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
pub struct Finished {
    /// Which it was.
    pub job: Job,
    /// When it was answered. `None` if it was lost, because too many were waiting.
    pub at: Option<Nanos>,
    /// How often it was preempted.
    pub preemptions: u16,
}

pub(crate) struct Simulation<'a> {
    pub(crate) model: &'a dyn Model,
    pub(crate) experiment: &'a Experiment,
}

impl Experiment {
    /// The mean service time of a request, if that is known without measuring.
    pub fn mean_service_time(&self) -> Option<Nanos> {
        let stated = || self.workload.classes.iter().map(|class| class.service_time).collect();
        let fixed = |times: &Vec<Option<ServiceTime>>| {
            times.iter().map(|time| Some(time.as_ref()?.typical())).collect()
        };
        let times: Option<Vec<Nanos>> = self.service_times.as_ref().map_or_else(stated, fixed);
        Some(
            Nanos(self.workload.mean(times?.into_iter().map(|time| time.0 as f64)).max(1.0) as u64),
        )
    }

    /// Refuses at once what `model` would take too long for: a run at that rate, or else a sweep.
    pub fn check_simulation(
        &self,
        model: &dyn Model,
        rate: Option<Rate>,
        duration: Option<Nanos>,
    ) -> Result<(), Error> {
        let simulation = Simulation { model, experiment: self };
        let capacity =
            Rate(f64::from(model.facts().serving_cores().max(1)) / seconds(simulation.work()));
        match (rate, duration) {
            (Some(rate), Some(duration)) => simulation.check(rate, duration),
            _ => {
                // A sweep starts at half of the capacity, and may find no more.
                let duration = simulation
                    .confirmation(duration.unwrap_or(simulation.usual_duration(capacity)));
                simulation.check(
                    Rate((capacity.0 / 2.0).min(simulation.highest_rate(duration).0)),
                    duration,
                )
            }
        }
    }
}

impl Simulation<'_> {
    fn work(&self) -> Nanos {
        self.experiment.mean_service_time().unwrap_or(Nanos(1))
    }

    fn check(&self, rate: Rate, duration: Nanos) -> Result<(), Error> {
        let steps = self.model.steps(rate.requests_in(duration), self.work(), duration);
        let problem = if rate > self.highest_rate(duration) {
            format!(
                "a simulated run has at most {MAX_REQUESTS} requests: lower the rate or the duration"
            )
        } else if steps > MAX_STEPS {
            format!(
                "{duration} of requests that take {} would need {steps:.0e} steps to simulate, and the limit is {MAX_STEPS:e}: \
                 raise --quantum, lower --duration, or use --profile ideal, which has no stalls",
                self.work()
            )
        } else {
            return Ok(());
        };
        Err(Error::Usage(problem))
    }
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
        let Conditions { workload, rate, duration, seed, .. } = conditions;
        self.check(rate, duration)?;
        observer.announce_run(&conditions);
        let (mut generator, mut meter, mut ended) =
            (Generator::new(workload, seed, Share::WHOLE), Meter::new(conditions), Ok(()));
        let (total, mut offered, mut announced_at) =
            (rate.requests_in(duration) as u64, 0_u64, Instant::now());
        let mut job = |arrival: Result<Nanos, Error>| -> Result<Job, Error> {
            observer.check_interrupted()?;
            offered += 1;
            if offered.is_multiple_of(64) && announced_at.elapsed() > TICK {
                announced_at = Instant::now();
                observer.announce(Event::Progress { answered: offered, total, latest: None });
            }
            let arrival = arrival?;
            let request = generator.next()?;
            let class = usize::from(request.class.expect("a timed request has a class"));
            let work = request.operation.work().or_else(|| conditions.service_time(class, arrival));
            Ok(Job {
                class,
                arrival,
                work: work.expect("a model is given every service time"),
                stretch: workload.classes[class].stretch,
            })
        };
        let times = workload.times(rate, duration, seed, Share::WHOLE)?;
        let mut jobs =
            times.map_while(|arrival| job(arrival).map_err(|error| ended = Err(error)).ok());
        self.model.serve(seed, &mut jobs, &mut |Finished { job, at, preemptions }| {
            let Job { class, arrival, work, .. } = job;
            let reply = at.map(|at| (Status::Ok, at.since(arrival)));
            meter.record(
                &Sample { class, arrival, work: Some(work), reply, preemptions: Some(preemptions) },
                String::new,
            );
        });
        let mut run = ended.map(|()| meter.finish(None))?;
        run.disturbance = None;
        run.timeline.iter_mut().for_each(|slice| slice.disturbance = None);
        Ok(run)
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
        let weights = self.experiment.workload.classes.iter().map(|class| class.weight);
        let rarity = weights.clone().sum::<f64>() / weights.fold(f64::MAX, f64::min);
        let requests =
            f64::from(requests).max((REQUESTS_PER_CLASS * rarity).min(MOST_FOR_RARE_CLASS));
        let duration =
            |requests: f64| Nanos::from_millis(1) * (requests / capacity.0 * 1e3).ceil() as u64;
        let affordable =
            requests * USUAL_STEPS / self.model.steps(requests, self.work(), duration(requests));
        duration(requests.min(affordable).max(SHORTEST_POINT))
    }

    fn confirmation(&self, duration: Nanos) -> Nanos {
        duration * CONFIRMATION
    }
}
