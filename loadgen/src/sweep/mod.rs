//! Finds the highest rate at which a server meets its objectives.

mod search;

use std::iter;

use concord_dispatcher::Nanos;

use self::search::{Bracket, Grade};
use crate::experiment::Bench;
use crate::rate::seconds;
use crate::replay::{self, Plan};
use crate::report::{Kind, Phase, Point, Run, SweepReport, Unit, Verdict};
use crate::service_time::mean_seconds;
use crate::{Error, Event, Experiment, Rate, measure};

/// The least time over which the final rate must hold.
const CONFIRMATION: Nanos = Nanos::from_millis(5_000);
/// About what one dispatcher can hand out. It caps the first guess for nearly empty handlers.
const DISPATCH_RATE: f64 = 4e6;
/// A server that fails at this share of its capacity does not fail because of load.
const LOWEST_LOAD: f64 = 1.0 / 128.0;
/// Fewer requests than this say nothing about a rate.
const FEWEST_REQUESTS: f64 = 20.0;

impl Experiment {
    /// Searches with runs of `duration` each, then confirms the result over at least five seconds.
    pub fn sweep(
        &self,
        duration: Nanos,
        mut observer: impl FnMut(Event<'_>),
    ) -> Result<SweepReport, Error> {
        let mut bench = Bench::new(self, &mut observer)?;
        let bracket = self.bracket(&mut bench, duration)?;
        let mut points: Vec<Point> = Vec::new();
        let found = search::highest_passing(bracket, |rate, phase| {
            let duration =
                if phase == Phase::Confirm { duration.max(CONFIRMATION) } else { duration };
            let run = bench.run(rate, duration, self.seed.wrapping_add(points.len() as u64))?;
            let (grade, point) = (grade(&run), Point { phase, run });
            bench.supervisor.announce(Event::Point(&point));
            points.push(point);
            Ok::<_, Error>(grade)
        })?;

        let last = &points.last().expect("a search tries at least one rate").run;
        let mut setup = bench.setup(Kind::Sweep, last);
        // A sweep is long enough for other work to have started on the machine meanwhile.
        let floor_at_end = measure::stall_floor();
        if floor_at_end.delayed_share > setup.stall_floor.delayed_share {
            setup.stall_floor = floor_at_end;
        }
        if found == Some(bracket.highest) {
            setup
                .notes
                .push("the server may manage more: no faster schedule fits in memory".to_owned());
        }
        if let Some(failure) = points.iter().find_map(|point| point.run.first_failure.as_ref()) {
            setup.notes.push(format!("some requests failed, the first being {failure}"));
        }
        Ok(SweepReport {
            setup,
            max_rate: found.unwrap_or(Rate(0.0)),
            useful_cores: found.map_or(0.0, |_| last.offered_cores),
            points,
        })
    }

    fn bracket(&self, bench: &mut Bench<'_>, duration: Nanos) -> Result<Bracket, Error> {
        bench.supervisor.announce(Event::Stage("asking the server for its set-up"));
        let plan = Plan::unloaded(&self.workload, iter::once(0), self.seed)?;
        let facts = self.play(&mut bench.supervisor, &self.server, plan)?.facts;
        let cores = (facts.workers + u32::from(facts.dispatcher_works)).max(1);
        let service_times = bench.calibrator.calibrate(&mut bench.supervisor)?;

        // Half, because a schedule is held twice while it is being made.
        let highest = replay::highest_rate(&self.workload, duration.max(CONFIRMATION)).0 / 2.0;
        let capacity = f64::from(cores) / mean_seconds(&self.workload, &service_times);
        let capacity = capacity.min(DISPATCH_RATE).min(highest);
        let lowest = (capacity * LOWEST_LOAD).max(FEWEST_REQUESTS / seconds(duration));
        if lowest > capacity / 4.0 {
            let needed = Nanos::from_millis((4e3 * FEWEST_REQUESTS / capacity).ceil() as u64);
            return Err(Error::Usage(format!(
                "too few of these requests fit in {duration}: make --duration at least {needed}"
            )));
        }
        Ok(Bracket { lowest: Rate(lowest), capacity: Rate(capacity), highest: Rate(highest) })
    }
}

/// Overload slows most requests, but a stall only some: so a failure is narrow if the median
/// request of each class is still within the limits.
fn grade(run: &Run) -> Grade {
    let median_holds = |verdict: &Verdict| {
        let summary = &run.classes[&verdict.class].summary;
        let percentiles = match verdict.unit {
            Unit::Micros => summary.latency_us,
            Unit::Slowdown => summary.slowdown,
        };
        percentiles.is_some_and(|percentiles| percentiles.p50.0 <= verdict.limit)
    };
    match run.met {
        true => Grade::Pass,
        false if run.objectives.iter().all(median_holds) => Grade::NarrowFail,
        false => Grade::Fail,
    }
}
