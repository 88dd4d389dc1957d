//! The machine's stall floor: how often a core is taken away from a thread that only spins.

use std::ops::Range;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use concord_net::replay::SHORTEST_PAUSE;

use crate::report::{Percentiles, StallFloor};

const SPIN: Duration = Duration::from_millis(200);
const THRESHOLD: Duration = Duration::from_nanos(SHORTEST_PAUSE.0);

/// The cores that this process may use. `None` stands for whichever the system chooses.
pub(crate) fn every_core() -> Vec<Option<usize>> {
    let cores = core_affinity::get_core_ids().filter(|cores| !cores.is_empty());
    cores.map_or(vec![None], |cores| cores.into_iter().map(|core| Some(core.id)).collect())
}

/// The times for which cores were taken away.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stalls {
    /// Only those of 50 µs or more are measured, or count towards the floor.
    pub lengths: Vec<Duration>,
    /// How long cores were watched for, in all.
    pub core_time: Duration,
    /// The times for which all cores were away at once. `None` unless several were watched.
    pub joint_lengths: Option<Vec<Duration>>,
}

impl Stalls {
    /// Occupies `cores` for a moment, so call it while no server is busy on them.
    pub(crate) fn measure(cores: &[Option<usize>]) -> Self {
        let all_ready = Barrier::new(cores.len());
        let watch = |core: Option<usize>| {
            core.map(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
            all_ready.wait();
            spin()
        };
        let each: Vec<_> = thread::scope(|scope| {
            let spinners: Vec<_> =
                cores.iter().map(|&core| scope.spawn(move || watch(core))).collect();
            spinners
                .into_iter()
                .map(|spinner| spinner.join().expect("spinning cannot panic"))
                .collect()
        });
        let lengths = |stalls: Vec<Range<Instant>>| {
            stalls.into_iter().map(|stall| stall.end - stall.start).collect()
        };
        Self {
            lengths: lengths(each.concat()),
            core_time: SPIN * cores.len() as u32,
            joint_lengths: each
                .into_iter()
                .reduce(overlaps)
                .filter(|_| cores.len() > 1)
                .map(lengths),
        }
    }

    /// Measures the stalls of every core that this process may use.
    pub fn of_this_machine() -> Self {
        Self::measure(&every_core())
    }

    pub(crate) fn floor(&self) -> StallFloor {
        let joint_share =
            self.joint_lengths.as_ref().map(|joint| summarise(joint, SPIN).delayed_share);
        StallFloor {
            joint_share,
            ..summarise(&self.lengths, self.core_time.max(Duration::from_nanos(1)))
        }
    }
}

/// The gaps between readings of the clock that pass the threshold.
fn spin() -> Vec<Range<Instant>> {
    let mut stalls = Vec::with_capacity(SPIN.div_duration_f64(THRESHOLD) as usize + 1);
    let mut previous = Instant::now();
    let end = previous + SPIN;
    while previous < end {
        let now = Instant::now().min(end);
        if now - previous > THRESHOLD {
            stalls.push(previous..now);
        }
        previous = now;
    }
    stalls
}

/// The times that are in both lists.
fn overlaps(ours: Vec<Range<Instant>>, theirs: Vec<Range<Instant>>) -> Vec<Range<Instant>> {
    let with_theirs = |ours: Range<Instant>| {
        let later = &theirs[theirs.partition_point(|theirs| theirs.end <= ours.start)..];
        let overlapping = later.iter().take_while(move |theirs| theirs.start < ours.end);
        overlapping.map(move |theirs| ours.start.max(theirs.start)..ours.end.min(theirs.end))
    };
    ours.into_iter().flat_map(with_theirs).collect()
}

fn summarise(stalls: &[Duration], core_time: Duration) -> StallFloor {
    let stalls: Vec<_> = stalls.iter().copied().filter(|&stall| stall >= THRESHOLD).collect();
    // An arrival waits longer than the threshold unless it comes near the end of a stall.
    let exposed: Duration = stalls.iter().map(|&stall| stall.saturating_sub(THRESHOLD)).sum();
    let delayed_share = exposed.div_duration_f64(core_time);
    let spoiled =
        Percentiles::LEVELS.iter().filter(|(_, level)| delayed_share > 1.0 - level / 100.0);
    StallFloor {
        threshold_us: THRESHOLD.as_micros() as f64,
        stalls_per_second: stalls.len() as f64 / core_time.as_secs_f64(),
        delayed_share,
        joint_share: None,
        longest_us: stalls.iter().max().map_or(0.0, |longest| longest.as_micros() as f64),
        spoils: spoiled.map(|&(name, _)| name.to_owned()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_spoil_the_percentiles_that_their_share_reaches() {
        let floor = summarise(&[Duration::from_micros(150); 100], Duration::from_millis(500));
        assert_eq!((floor.stalls_per_second, floor.longest_us), (200.0, 150.0));
        assert_eq!(floor.delayed_share, 0.02);
        assert_eq!(floor.spoils, ["p99", "p99.9", "max"]);
        assert!(summarise(&[], SPIN).spoils.is_empty());
    }

    #[test]
    fn only_what_stalls_every_core_is_joint() {
        let origin = Instant::now();
        let stalls = |micros: &[(u64, u64)]| {
            let at = |micros| origin + Duration::from_micros(micros);
            micros.iter().map(|&(start, end)| at(start)..at(end)).collect::<Vec<_>>()
        };
        let joint = overlaps(
            stalls(&[(0, 10), (20, 90), (95, 99)]),
            stalls(&[(10, 30), (40, 50), (80, 95)]),
        );
        assert_eq!(joint, stalls(&[(20, 30), (40, 50), (80, 90)]));
    }

    #[test]
    fn a_models_stalls_below_the_threshold_are_not_counted() {
        let floor = summarise(&[10, 60].map(Duration::from_micros), Duration::from_secs(1));
        assert_eq!(floor.stalls_per_second, 1.0);
    }
}
