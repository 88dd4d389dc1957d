//! How many cores, and what quantum, a rate needs.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use concord_base::Nanos;
use concord_loadgen::report::{Kind, LoadReport, VERSION};
use concord_loadgen::{Error, Experiment, Observer, Rate, Target};
use serde::Serialize;

use crate::Simulator;
use crate::simulator::MAX_WORKERS;

/// About how many requests a trial has, unless its duration is given. It lasts at least
/// `SHORTEST_TRIAL`.
const REQUESTS: f64 = 400_000.0;
const SHORTEST_TRIAL: Nanos = Nanos::from_millis(50);
/// The run that confirms a choice is this many times longer, up to `MOST_TO_CONFIRM` requests.
const CONFIRMATION: f64 = 4.0;
const MOST_TO_CONFIRM: f64 = 2e7;
/// A fuller server may pass any short run, although its queue never stops growing.
const MAX_UTILISATION: f64 = 0.98;
/// The search gives up at this many times the cores that the work fills, since more cores will not
/// help.
const MAX_OVERPROVISIONING: f64 = 16.0;

/// The fewest cores with which each of several set-ups meets the objectives.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CapacityPlan {
    version: u32,
    kind: Kind,
    /// What must be served.
    pub rate: Rate,
    /// For each set-up, a run with the fewest workers that meet the objectives, or else with the
    /// most that were tried.
    pub choices: Vec<LoadReport>,
    /// The index of the first choice with the fewest cores, if any meets the objectives.
    pub best: Option<usize>,
    /// The server flags for that choice.
    pub flags: Option<String>,
}

impl CapacityPlan {
    /// Tries each set-up's experiment with its simulator, whose number of workers is varied.
    pub fn find(
        setups: &[(Experiment, Simulator)],
        rate: Rate,
        duration: Option<Nanos>,
        observer: &mut Observer<'_>,
    ) -> Result<Self, Error> {
        let duration = duration.unwrap_or(Self::usual_duration(rate));
        let longer =
            (MOST_TO_CONFIRM / rate.per_second() * 1e9).min(duration.0 as f64 * CONFIRMATION);
        let durations = [duration, duration.max(Nanos(longer as u64))];
        let fewest = |(experiment, simulator): &(Experiment, Simulator)| {
            fewest_workers(
                workers_to_try(experiment, simulator, rate)?,
                durations,
                &mut |workers, duration| {
                    let mut experiment = experiment.clone();
                    experiment.target = Target::Model(Arc::new(simulator.with_workers(workers)));
                    experiment.load(rate, duration, observer)
                },
            )
        };
        let choices = setups.iter().map(fewest).collect::<Result<Vec<_>, _>>()?;
        let best = (0..choices.len())
            .filter(|&index| choices[index].run.met)
            .min_by_key(|&index| cores(&choices[index]));
        let flags = best.map(|best| {
            let simulator = &setups[best].1;
            let workers = cores(&choices[best]) as usize - simulator.dispatchers;
            simulator.with_workers(workers).flags()
        });
        Ok(Self { version: VERSION, kind: Kind::Plan, rate, choices, best, flags })
    }

    /// Refuses at once a rate that is too high for any number of workers, or that would take too long to simulate.
    pub fn check(
        experiment: &Experiment,
        simulator: &Simulator,
        rate: Rate,
        duration: Option<Nanos>,
    ) -> Result<(), Error> {
        let fewest = simulator.with_workers(*workers_to_try(experiment, simulator, rate)?.start());
        experiment.check_simulation(
            &fewest,
            Some(rate),
            duration.or(Some(Self::usual_duration(rate))),
        )
    }

    /// How long a simulated run at `rate` lasts, unless the user says.
    pub fn usual_duration(rate: Rate) -> Nanos {
        Nanos::from_millis((REQUESTS / rate.per_second() * 1e3) as u64).max(SHORTEST_TRIAL)
    }
}

fn workers_to_try(
    experiment: &Experiment,
    simulator: &Simulator,
    rate: Rate,
) -> Result<RangeInclusive<usize>, Error> {
    let (least, serving_dispatchers) = if simulator.dispatcher_works {
        (0, simulator.dispatchers)
    } else {
        (simulator.dispatchers, 0)
    };
    let offered =
        rate.per_second() * experiment.mean_service_time().unwrap_or_default().0 as f64 / 1e9;
    let filled = offered * simulator.profile.slowdown;
    let least =
        ((filled / MAX_UTILISATION).ceil() as usize).saturating_sub(serving_dispatchers).max(least);
    if least > MAX_WORKERS {
        return Err(Error::Usage(format!(
            "that rate fills {filled:.0} cores, and a server has at most {MAX_WORKERS} workers: \
             plan for each server's share of it"
        )));
    }
    Ok(least..=((filled.max(1.0) * MAX_OVERPROVISIONING) as usize).clamp(least, MAX_WORKERS))
}

/// Doubles and bisects with `short` runs, and then adds workers until a `long` one passes.
fn fewest_workers(
    workers: RangeInclusive<usize>,
    [short, long]: [Nanos; 2],
    trial: &mut impl FnMut(usize, Nanos) -> Result<LoadReport, Error>,
) -> Result<LoadReport, Error> {
    let (least, most) = workers.into_inner();
    let (mut low, mut high, mut report) = (least, least, trial(least, short)?);
    while !report.run.met {
        if high == most {
            return Ok(report);
        }
        low = high + 1;
        high = (2 * high + 1).min(most);
        report = trial(high, short)?;
    }
    while low < high {
        let middle = low.midpoint(high);
        if trial(middle, short)?.run.met { high = middle } else { low = middle + 1 }
    }
    let mut step = 1;
    loop {
        report = trial(high, long)?;
        if report.run.met || high == most {
            return Ok(report);
        }
        high = (high + step).min(most);
        step *= 2;
    }
}

fn in_words(choice: &LoadReport) -> String {
    match cores(choice) {
        1 => "1 core".to_owned(),
        cores => format!("{cores} cores"),
    }
}

fn cores(choice: &LoadReport) -> u32 {
    choice.setup.server.as_ref().map_or(0, |server| server.dispatchers + server.workers)
}

impl fmt::Display for CapacityPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for choice in &self.choices {
            let name = choice.setup.label.as_ref().unwrap_or(&choice.setup.target);
            if choice.run.met {
                writeln!(f, "{name}: {}", in_words(choice))?;
            } else {
                writeln!(f, "{name}: not even {}; {}", in_words(choice), choice.run.conclusion())?;
            }
        }
        match self.best.map(|best| &self.choices[best]).zip(self.flags.as_ref()) {
            Some((best, flags)) => writeln!(
                f,
                "\n{best}\nplan:     {} for {}, with {flags} (simulated)",
                in_words(best),
                self.rate
            ),
            None => writeln!(
                f,
                "\nplan:     none serves {}: more --dispatchers or a looser objective may (simulated)",
                self.rate
            ),
        }
    }
}
