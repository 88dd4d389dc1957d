//! How many cores, and what quantum, a rate needs.

use std::fmt;
use std::sync::Arc;

use concord_dispatcher::Nanos;
use concord_loadgen::report::{Kind, LoadReport, VERSION};
use concord_loadgen::{Error, Experiment, Observer, Rate, Target};
use serde::Serialize;

use crate::Simulator;
use crate::simulator::MAX_WORKERS;

/// About how many requests a trial has, unless its duration is given; and the least time that it covers.
const REQUESTS: f64 = 400_000.0;
const SHORTEST_TRIAL: Nanos = Nanos::from_millis(50);
/// If this many times the cores that the work fills do not do, then cores are not what is lacking.
const MOST_SPARE: f64 = 16.0;

/// The fewest cores with which each of several set-ups meets the objectives.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    version: u32,
    kind: Kind,
    /// What must be served.
    pub rate: Rate,
    /// For each set-up, a run with the fewest workers that do, or else with the most that were tried.
    pub choices: Vec<LoadReport>,
    /// The index of the first choice with the fewest cores, if any meets the objectives.
    pub best: Option<usize>,
}

impl Plan {
    /// Tries each set-up's experiment with its simulator, whose number of workers is varied.
    pub fn find(
        setups: &[(Experiment, Simulator)],
        rate: Rate,
        duration: Option<Nanos>,
        observer: &mut Observer<'_>,
    ) -> Result<Self, Error> {
        let duration = duration.unwrap_or(Self::usual_duration(rate));
        let fewest = |(experiment, simulator): &(Experiment, Simulator)| {
            let mut trial = |workers| {
                let mut experiment = experiment.clone();
                experiment.target =
                    Target::Model(Arc::new(Simulator { workers, ..simulator.clone() }));
                experiment.load(rate, duration, observer)
            };
            fewest_workers(
                if simulator.dispatcher_works { 0 } else { simulator.dispatchers },
                &mut trial,
            )
        };
        let choices = setups.iter().map(fewest).collect::<Result<Vec<_>, _>>()?;
        let best = (0..choices.len())
            .filter(|&index| choices[index].run.met)
            .min_by_key(|&index| cores(&choices[index]));
        Ok(Self { version: VERSION, kind: Kind::Plan, rate, choices, best })
    }

    /// How long a simulated run at `rate` lasts, unless the user says.
    pub fn usual_duration(rate: Rate) -> Nanos {
        Nanos::from_millis((REQUESTS / rate.per_second() * 1e3) as u64).max(SHORTEST_TRIAL)
    }
}

/// Doubles, and then bisects.
fn fewest_workers(
    least: usize,
    trial: &mut impl FnMut(usize) -> Result<LoadReport, Error>,
) -> Result<LoadReport, Error> {
    let (mut low, mut high, mut report) = (least, least, trial(least)?);
    let filled = report.run.offered_cores.unwrap_or_default();
    let most = ((filled.max(1.0) * MOST_SPARE) as usize).clamp(least, MAX_WORKERS);
    while !report.run.met && high < most {
        (low, high) = (high + 1, (2 * high + 1).max(filled as usize).min(most));
        report = trial(high)?;
    }
    while report.run.met && low < high {
        let middle = low.midpoint(high);
        match trial(middle)? {
            fewer if fewer.run.met => (high, report) = (middle, fewer),
            _ => low = middle + 1,
        }
    }
    Ok(report)
}

fn cores(choice: &LoadReport) -> u32 {
    choice.setup.server.as_ref().map_or(0, |server| server.dispatchers + server.workers)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for choice in &self.choices {
            let name = choice.setup.label.as_ref().unwrap_or(&choice.setup.target);
            if choice.run.met {
                writeln!(f, "{name}: {} cores", cores(choice))?;
            } else {
                writeln!(
                    f,
                    "{name}: {} cores do not do; {}",
                    cores(choice),
                    choice.run.conclusion()
                )?;
            }
        }
        match self.best.map(|best| &self.choices[best]) {
            Some(best) => writeln!(
                f,
                "\n{best}\nplan:     {} cores serve {} (simulated)",
                cores(best),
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
