//! Finds the highest rate at which a server meets its objectives.

mod search;

use concord_base::Nanos;
use indexmap::IndexMap;

use self::search::{Bracket, Grade};
use crate::driver::median;
use crate::rate::seconds;
use crate::report::{Kind, Phase, Point, Run, StallFloor, SweepReport, Unit, Verdict};
use crate::runner::Runner;
use crate::service_time::{MIN_ROUNDS, mean_seconds};
use crate::{Error, Event, Experiment, Observer, Rate};

/// About what one dispatcher can hand out. It caps the first guess for nearly empty handlers.
const DISPATCH_RATE: f64 = 4e6;
/// A server that fails at this share of its capacity does not fail because of load.
const LOWEST_LOAD: f64 = 1.0 / 128.0;
/// Fewer requests than this say nothing about a rate.
const FEWEST_REQUESTS: f64 = 20.0;
/// How many disturbed failures in a row are set aside. The next one counts, since the server may be what pauses.
const MAX_SET_ASIDE: usize = 2;

/// Searches with runs of `duration` each, or of a usual length, and then confirms each result in a longer one.
///
/// The experiments take turns, a point each, so that a slow minute of the machine falls on all alike.
pub fn sweep(
    experiments: &[Experiment],
    duration: Option<Nanos>,
    observer: &mut Observer<'_>,
) -> Result<Vec<SweepReport>, Error> {
    let runners = experiments.iter().map(Runner::new).collect::<Result<Vec<_>, _>>()?;
    if let Some(problem) = runners.iter().find_map(Runner::unusable_objective) {
        return Err(Error::Usage(problem));
    }
    if experiments.iter().any(|experiment| experiment.objectives().is_empty()) {
        return Err(Error::Usage("a sweep needs an objective, as in --slo 'p99<=5ms'".to_owned()));
    }
    let begin = |runner| Sweep::begin(runner, duration, observer);
    let mut sweeps = runners.into_iter().map(begin).collect::<Result<Vec<_>, _>>()?;
    'rounds: while sweeps.iter().any(|sweep| sweep.next_trial().is_some()) {
        for sweep in &mut sweeps {
            match sweep.advance(observer) {
                Err(Error::Interrupted) => break 'rounds,
                result => result?,
            }
        }
    }
    if sweeps.iter().all(|sweep| sweep.points.is_empty()) {
        observer.check_interrupted()?;
    }
    Ok(sweeps.into_iter().map(|sweep| sweep.report(observer)).collect())
}

struct Sweep<'a> {
    runner: Runner<'a>,
    duration: Nanos,
    bracket: Bracket,
    stall_floor: StallFloor,
    points: Vec<Point>,
}

impl<'a> Sweep<'a> {
    fn begin(
        mut runner: Runner<'a>,
        duration: Option<Nanos>,
        observer: &mut Observer<'_>,
    ) -> Result<Self, Error> {
        let stall_floor = runner.stall_floor(observer);
        let capacity = estimate_capacity(&mut runner, observer)?;
        let duration = duration.unwrap_or(runner.driver.usual_duration(Rate(capacity)));
        let highest = runner.driver.highest_rate(runner.driver.confirmation(duration)).0;
        let capacity = capacity.min(highest);
        let lowest = (capacity * LOWEST_LOAD).max(FEWEST_REQUESTS / seconds(duration));
        if lowest > capacity / 4.0 {
            let needed = Nanos::from_millis((4e3 * FEWEST_REQUESTS / capacity).ceil() as u64);
            return Err(Error::Usage(format!(
                "too few of these requests fit in {duration}: make --duration at least {needed}"
            )));
        }
        let bracket =
            Bracket { lowest: Rate(lowest), capacity: Rate(capacity), highest: Rate(highest) };
        Ok(Self { runner, duration, bracket, stall_floor, points: Vec::new() })
    }

    fn next_trial(&self) -> Option<(Rate, Phase)> {
        search::next_trial(self.bracket, self.deciding_runs().map(grade))
    }

    /// The runs that were not set aside.
    fn deciding_runs(&self) -> impl Iterator<Item = &Run> {
        self.points.iter().filter(|point| point.phase != Phase::Disturbed).map(|point| &point.run)
    }

    /// Measures the next point, if there is one.
    fn advance(&mut self, observer: &mut Observer<'_>) -> Result<(), Error> {
        let Some((rate, phase)) = self.next_trial() else { return Ok(()) };
        let duration = if phase == Phase::Confirm {
            self.runner.driver.confirmation(self.duration)
        } else {
            self.duration
        };
        let seed = self.runner.experiment.seed.wrapping_add(self.points.len() as u64);
        let mut run = self.runner.run(rate, duration, seed, observer)?;
        run.timeline.iter_mut().for_each(|slice| slice.classes = IndexMap::new());
        let is_excused = self.excuses(phase, &run);
        let point = Point { phase: if is_excused { Phase::Disturbed } else { phase }, run };
        // Part of a run says nothing of its rate.
        observer.check_interrupted()?;
        observer.announce(Event::Point(&point));
        self.points.push(point);
        Ok(())
    }

    /// Whether `run` may have failed only because of the machine, so that another try is worth its time.
    fn excuses(&self, phase: Phase, run: &Run) -> bool {
        let set_aside =
            self.points.iter().rev().take_while(|point| point.phase == Phase::Disturbed);
        // A pause can spoil all of a short run, but not the median of a long one.
        let is_explained = matches!(
            (phase, grade(run)),
            (Phase::Search, Grade::Fail) | (Phase::Search | Phase::Confirm, Grade::NarrowFail)
        );
        is_explained && run.is_disturbed() && set_aside.count() < MAX_SET_ASIDE
    }

    fn report(self, observer: &mut Observer<'_>) -> SweepReport {
        // A sweep is long enough for other work to have started on the machine meanwhile.
        let floors = [self.runner.stall_floor(observer), self.stall_floor.clone()];
        let worse = floors.into_iter().max_by(|a, b| a.delayed_share.total_cmp(&b.delayed_share));
        let (confirmed, main_run) = (Point::confirmed(&self.points), Point::main_run(&self.points));
        let mut setup = self.runner.setup(Kind::Sweep, worse.expect("there are two"), main_run);
        setup.notes.extend(self.notes(confirmed.map(|run| run.rate)));
        SweepReport {
            setup,
            interrupted: self.next_trial().is_some(),
            max_rate: confirmed.map_or(Rate(0.0), |run| run.rate),
            useful_cores: main_run
                .and_then(|run| run.offered_cores)
                .map(|cores| confirmed.map_or(0.0, |_| cores)),
            points: self.points,
        }
    }

    fn notes(&self, found: Option<Rate>) -> Vec<String> {
        let (runs, mut notes) = (|| self.points.iter().map(|point| &point.run), Vec::new());
        if found == Some(self.bracket.highest) {
            notes.push(
                "the server may manage more: the load generator can offer no higher rate"
                    .to_owned(),
            );
        }
        let failed = self.deciding_runs().filter(|run| !run.met && Some(run.rate) > found);
        let lowest_failed = failed.min_by(|a, b| a.rate.0.total_cmp(&b.rate.0));
        if let Some(run) = lowest_failed.filter(|run| run.is_disturbed()) {
            notes.push(format!(
                "the server may manage more: at {}, the machine disturbed the run",
                run.rate
            ));
        }
        if let Some(run) = lowest_failed.filter(|run| run.held_back_share().is_some()) {
            notes.push(format!("the server may manage more with more --connections: at {}, requests waited for one", run.rate));
        }
        let is_limiting =
            |run: &&Run| run.client_check.as_ref().is_some_and(|client| client.was_bottleneck);
        if let Some(run) = lowest_failed.filter(is_limiting) {
            notes.push(format!(
                "the server may manage more: at {}, the client was the bottleneck",
                run.rate
            ));
        }
        if let Some(failure) = runs().find_map(|run| run.first_failure.as_ref()) {
            notes.push(format!("some requests failed, the first being {failure}"));
        }
        notes
    }
}

/// In requests a second: what the server's cores could serve, or else one request for each round trip.
fn estimate_capacity(runner: &mut Runner<'_>, observer: &mut Observer<'_>) -> Result<f64, Error> {
    observer.announce(Event::Stage("trying the server unloaded"));
    let workload = &runner.experiment.workload;
    let classes: Vec<_> = (0..workload.classes.len()).collect();
    let timings = runner.driver.unloaded(&classes.repeat(MIN_ROUNDS), observer)?;
    if let Some(facts) = runner.driver.facts()
        && let Some(mean) = mean_seconds(
            workload,
            &runner.calibrator.calibrate(&mut *runner.driver, 0.0, Nanos::ZERO, observer)?,
        )
    {
        let most = DISPATCH_RATE * f64::from(facts.dispatchers.max(1));
        return Ok(most.min(f64::from(facts.serving_cores().max(1)) / mean));
    }
    let round_trip =
        |class| median(&timings, class, |timing| Some(timing.latency)).map_or(0.0, seconds);
    Ok(1.0 / workload.mean(classes.into_iter().map(round_trip)))
}

/// Overload slows most requests, but a stall only some: so a failure is narrow if the median
/// request of each class is still within the limits.
fn grade(run: &Run) -> Grade {
    let median_holds = |verdict: &Verdict| {
        let summary = run.classes.get(&verdict.class).map_or(&run.overall, |class| &class.summary);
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
