//! Measuring a [`Profile`], by saturating the real runtime in set-ups that each show one cost.

use std::io;

use concord_base::Nanos;
use concord_dispatcher::Config;
use concord_loadgen::machine::{self, Burst, Stalls};
use concord_loadgen::{Error, Event, Observer, ServerCommand};

use crate::Profile;

/// Each figure is the median of this many rounds.
const ROUNDS: usize = 5;
/// Probes and a drifting clock cannot explain a greater slowdown, so it shows a busy machine.
const MOST_SLOWDOWN: f64 = 1.6;
const EMPTY: (Nanos, u64) = (Nanos(1), 60_000);
const SHORT: (Nanos, u64) = (Nanos::from_micros(2), 8_000);
const LONG: (Nanos, u64) = (Nanos::from_micros(100), 300);

impl Profile {
    /// The costs on this machine, from `concord-synthetic`. It takes a few seconds, and two cores.
    pub fn measure(synthetic: &ServerCommand, observer: &mut Observer<'_>) -> Result<Self, Error> {
        if std::thread::available_parallelism().is_ok_and(|cores| cores.get() < 2) {
            return Err(Error::Usage(
                "measuring the costs takes two cores: choose a --profile instead".to_owned(),
            ));
        }
        let (mut rounds, mut stalls) = (Vec::new(), Stalls::default());
        for _ in 0..ROUNDS {
            observer.announce(Event::Stage("measuring this machine's costs"));
            rounds.push(round(synthetic, observer)?);
            let more = Stalls::of_this_machine();
            stalls.lengths.extend(more.lengths);
            stalls.core_time += more.core_time;
        }
        let median = |figure: fn(&Self) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(figure).collect();
            to_thousandths(figures.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1.max(0.0))
        };
        let [dispatch_ns, handoff_ns] =
            [median(|one| one.dispatch_ns), median(|one| one.handoff_ns)].map(f64::round);
        let slowdown = median(|one| one.slowdown);
        if slowdown > MOST_SLOWDOWN {
            return Err(Error::Io(io::Error::other(format!(
                "the machine is too busy to measure, as work took {slowdown:.1} times as long as it \
                 should: stop other programs, or choose a --profile"
            ))));
        }
        Ok(Self {
            name: machine::describe(),
            dispatch_ns,
            // A signal is one more line for the dispatcher to write, and for the worker to fetch.
            signalling_ns: (dispatch_ns / 4.0).round(),
            handoff_ns,
            signal_ns: handoff_ns,
            request_ns: median(|one| one.request_ns).round(),
            own_request_ns: median(|one| one.own_request_ns).round(),
            preemption_ns: median(|one| one.preemption_ns).round(),
            look_ns: median(|one| one.look_ns).round().max(1.0),
            slowdown,
            stalls_per_second: per_running_second(&stalls),
            stalls_us: stalls.lengths.iter().map(|length| length.as_micros() as f64).collect(),
            ..Self::ideal()
        })
    }
}

fn to_thousandths(figure: f64) -> f64 {
    (figure * 1e3).round() / 1e3
}

fn per_running_second(stalls: &Stalls) -> f64 {
    let running = stalls.core_time.saturating_sub(stalls.lengths.iter().sum());
    to_thousandths(stalls.lengths.len() as f64 / running.as_secs_f64())
}

fn round(synthetic: &ServerCommand, observer: &mut Observer<'_>) -> Result<Profile, Error> {
    // Use few contexts, as a server does when it keeps up with its load. Many would not stay in the
    // cache.
    let server = synthetic.with("--contexts 16");
    let worker = server.with("--workers 1 --no-dispatcher-work");
    let mut burst = |server: &ServerCommand, flags, (work, count)| {
        Burst::run(&server.with(flags), work, count, observer)
    };
    let alone = burst(&server, "--workers 0", EMPTY)?;
    let flooded = burst(&worker, "--jbsq 8", EMPTY)?;
    let short = burst(&worker, "--quantum off", SHORT)?;
    let long = burst(&worker, "--quantum off", LONG)?;
    let preempted = burst(&worker, "--quantum 1us --policy round-robin", LONG)?;
    // A short quantum makes the dispatcher's rounds so frequent that their cost stands out from the
    // drift in a core's speed. With one context, nothing waits.
    let looking = burst(&synthetic.with("--contexts 1"), "--workers 0 --quantum 1us", LONG)?;
    let plain = burst(&server, "--workers 0 --quantum off", LONG)?;
    let round_trip = Burst::unloaded_latency(&worker, EMPTY.0, observer)?.0 as f64;

    let (work, request_ns) =
        (LONG.0.0 as f64, short.interval_ns - short.service_ns + flooded.service_ns);
    let interval =
        Config { quantum: Some(Nanos::from_micros(1)), ..Config::DEFAULT }.round_interval();
    Ok(Profile {
        dispatch_ns: flooded.interval_ns,
        handoff_ns: (round_trip - request_ns - flooded.interval_ns / 2.0) / 2.0,
        request_ns,
        own_request_ns: alone.interval_ns,
        preemption_ns: (preempted.interval_ns - long.interval_ns) / preempted.preemptions.max(1.0),
        slowdown: long.interval_ns / work,
        look_ns: (looking.interval_ns / plain.interval_ns - 1.0) * interval.0 as f64,
        ..Profile::ideal()
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_rare_stalls_of_a_large_quiet_machine_are_kept() {
        let lengths = vec![Duration::from_millis(1); 16];
        let stalls = Stalls { lengths, core_time: Duration::from_secs(64), joint_lengths: None };
        assert_eq!(per_running_second(&stalls), 0.25);
    }
}
