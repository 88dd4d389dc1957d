//! Hits and misses when calls of one class follow each other, with one argument varied.

use std::fmt;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use super::LINE_BYTES;
use super::footprint::{inputs_of, lines_of};
use crate::Error;
use crate::expr::{Assignment, Evaluator, Expr, scramble};
use crate::machine::{Access, State, TraceEvent};
use crate::world::{Argument, Call, ObjectId, ObjectOrigin, World};

/// Misses count as having begun once a call averages this many.
const ONSET: f64 = 0.05;
const MAX_DISTINCT: u64 = 1 << 22;
const MAX_CACHE_BYTES: u64 = 1 << 30;
const MAX_WAYS: u64 = 64;
/// Only this many accesses of a call are simulated.
const MAX_ACCESSES: usize = 4096;
/// For each distinct value, this many calls warm the cache up, and as many again are measured.
const CALLS_PER_INPUT: u64 = 4;
const LEAST_LINES: u64 = 100_000;

/// A cache that evicts the least recently used line, and the calls that go through it. Start from
/// the default.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Simulation {
    /// The cache's size.
    pub bytes: u64,
    /// Its associativity.
    pub ways: u64,
    /// The argument that differs from call to call. It defaults to the only argument that any
    /// address depends on.
    pub vary: Option<String>,
    /// How many values that argument takes.
    pub distinct: Option<u64>,
    /// The Zipf exponent of the values' popularity. At 0 it is uniform.
    pub zipf: f64,
}

impl Default for Simulation {
    fn default() -> Self {
        Self { bytes: 32 << 10, ways: 8, vary: None, distinct: None, zipf: 0.0 }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Forecast {
    argument: String,
    /// The number of distinct values at which misses begin.
    onset: Option<u64>,
    /// The greatest number of values that was tried and gave no misses.
    no_misses_up_to: u64,
    /// The mean for a call, with `--distinct` values. Consecutive accesses to one line count once.
    hits: Option<f64>,
    misses: Option<f64>,
}

impl Simulation {
    pub(super) fn check(&self, call: &Call) -> Result<(), Error> {
        self.vary.iter().try_for_each(|name| call.argument(name, "--vary").map(drop))?;
        let problem = match self.ways.checked_mul(LINE_BYTES) {
            _ if !(1..=MAX_WAYS).contains(&self.ways) => {
                format!("--ways must be from 1 to {MAX_WAYS}")
            }
            Some(set)
                if !(set..=MAX_CACHE_BYTES).contains(&self.bytes)
                    || !self.bytes.is_multiple_of(set) =>
            {
                format!(
                    "--cache must be a multiple of {set} bytes for {} ways, as 32KiB is for 8, and at most 1GiB",
                    self.ways
                )
            }
            _ if self.distinct.is_some_and(|distinct| !(1..=MAX_DISTINCT).contains(&distinct)) => {
                format!("--distinct must be from 1 to {MAX_DISTINCT}")
            }
            _ if !(0.0..=4.0).contains(&self.zipf) => "--zipf must be from 0 to 4".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::Usage(problem))
    }

    /// `None` if there is nothing to vary.
    pub(super) fn forecast(
        &self,
        world: &World<'_>,
        call: &Call,
        state: &State,
        time: Duration,
    ) -> Option<Forecast> {
        let mut accesses = Vec::new();
        flatten(&state.trace, &state.facts.witness, &mut accesses);
        let inputs: Vec<_> = accesses
            .iter()
            .flat_map(|access| inputs_of(world, access.object, access.offset))
            .collect();
        let is_varied = |argument: &&Argument| match &self.vary {
            Some(name) => call.argument(name, "").is_ok_and(|named| named.name == argument.name),
            None => inputs.contains(&argument.name),
        };
        let [argument] = call.arguments.iter().filter(is_varied).collect::<Vec<_>>()[..] else {
            return None;
        };
        let mut calls = Calls {
            world,
            argument,
            accesses,
            assignment: Assignment { has_noise: true, ..state.facts.witness.clone() },
            lines: Vec::new(),
        };
        let given = self.distinct.map(|distinct| self.run(&mut calls, distinct));

        let (deadline, most) = (
            Instant::now() + time,
            argument
                .number
                .map_or(MAX_DISTINCT, |(value, _)| value.most.saturating_add(1).min(MAX_DISTINCT)),
        );
        let (mut below, mut onset) = (0, None);
        // Double the number of values until misses begin, and then bisect to within 1%.
        while onset.map_or(
            below < most && Instant::now() < deadline && inputs.contains(&argument.name),
            |onset| onset - below > 1 + onset / 100,
        ) {
            let distinct = onset.map_or((2 * below).clamp(1, most), |onset| below.midpoint(onset));
            if self.run(&mut calls, distinct).1 < ONSET {
                below = distinct
            } else {
                onset = Some(distinct)
            }
        }
        Some(Forecast {
            argument: argument.name.clone(),
            onset,
            no_misses_up_to: below,
            hits: given.map(|given| given.0),
            misses: given.map(|given| given.1),
        })
    }

    /// The hits and misses of a call, once the cache is warm.
    fn run(&self, calls: &mut Calls<'_, '_>, distinct: u64) -> (f64, f64) {
        let (ways, count) = (
            self.ways as usize,
            (CALLS_PER_INPUT * distinct).max(LEAST_LINES / calls.lines(0).len().max(1) as u64),
        );
        let mut cache = vec![u64::MAX; (self.bytes / LINE_BYTES) as usize];
        let weight = |sum: &mut f64, rank: u64| {
            *sum += (rank as f64).powf(-self.zipf);
            Some(*sum)
        };
        let (popularity, mut rng): (Vec<_>, _) =
            ((1..=distinct).scan(0.0, weight).collect(), Xoshiro256PlusPlus::seed_from_u64(1));
        let mut outcomes = [0_u64; 2];
        for call in 0..2 * count {
            let draw = rng.random::<f64>() * popularity[popularity.len() - 1];
            for &line in calls.lines(popularity.partition_point(|&sum| sum < draw)) {
                let start = line as usize % (cache.len() / ways) * ways;
                let set = &mut cache[start..start + ways];
                let found = set.iter().position(|&held| held == line);
                set[..=found.unwrap_or(ways - 1)].rotate_right(1);
                set[0] = line;
                outcomes[usize::from(found.is_none())] += u64::from(call >= count);
            }
        }
        outcomes.map(|outcome| (outcome as f64 / count as f64 * 1e3).round() / 1e3).into()
    }
}

/// Lists the accesses in `events`, with each loop unrolled as it runs for `witness`.
fn flatten(events: &[TraceEvent], witness: &Assignment, accesses: &mut Vec<Access>) {
    for event in events {
        match event {
            TraceEvent::Data(access) if accesses.len() < MAX_ACCESSES => accesses.push(*access),
            TraceEvent::Loop { index, count, turns } => {
                for number in (0..witness.value_of(*count).min(MAX_ACCESSES as u64)).map(Expr::word)
                {
                    let (turn, start) = (
                        turns
                            .iter()
                            .find(|turn| witness.holds(turn.0.substitute(*index, number)))
                            .or(turns.first()),
                        accesses.len(),
                    );
                    turn.into_iter()
                        .filter(|_| start < MAX_ACCESSES)
                        .for_each(|turn| flatten(&turn.1, witness, accesses));
                    accesses[start..].iter_mut().for_each(|access| {
                        access.offset = access.offset.substitute(*index, number)
                    });
                }
            }
            _ => {}
        }
    }
}

struct Calls<'a, 'program> {
    world: &'a World<'program>,
    argument: &'a Argument,
    accesses: Vec<Access>,
    /// The path's witness, with pseudo-random bytes for the state that the path does not constrain.
    assignment: Assignment,
    /// The lines of a call, for each value of the argument that has been tried.
    lines: Vec<Vec<u64>>,
}

impl Calls<'_, '_> {
    fn lines(&mut self, value: usize) -> &[u64] {
        while self.lines.len() <= value {
            let next = self.lines.len() as u64;
            self.assignment
                .values
                .extend(self.argument.number.map(|(variable, _)| (variable, next & variable.most)));
            if let Some(id) = self.argument.object {
                self.assignment.bytes.retain(|(source, _), _| source.id != id);
                self.assignment.seeds.insert(id, next);
            }
            let mut evaluator = Evaluator::new(&self.assignment);
            let lines = self.accesses.iter().flat_map(|access| {
                lines_of(
                    address(self.world, &mut evaluator, access.object, access.offset),
                    access.bytes.into(),
                )
            });
            let mut lines = Vec::from_iter(lines);
            lines.dedup();
            self.lines.push(lines);
        }
        &self.lines[value]
    }
}

/// The simulated address of an access. An object behind a pointer in memory lies at a hash of that
/// pointer's own address, so each such pointer leads somewhere else.
fn address(world: &World<'_>, evaluator: &mut Evaluator<'_>, id: ObjectId, offset: Expr) -> u64 {
    let object = &world.objects[id];
    let start = match object.origin {
        ObjectOrigin::BehindPointer(parent, offset) => {
            scramble(address(world, evaluator, parent, offset)) / 2 / LINE_BYTES * LINE_BYTES
        }
        _ => object.address,
    };
    let offset = evaluator.value_of(offset);
    start.wrapping_add(
        object
            .size
            .and_then(Expr::value)
            .and_then(|size| offset.checked_rem(size))
            .unwrap_or(offset),
    )
}

impl Forecast {
    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, simulation: &Simulation) -> fmt::Result {
        let (cache, argument) = (
            format!("{} KiB with {} ways", simulation.bytes as f64 / 1024.0, simulation.ways),
            &self.argument,
        );
        match self.onset {
            Some(onset) => writeln!(
                f,
                "    In {cache}, misses begin at {onset} distinct values of {argument}"
            )?,
            None if self.no_misses_up_to > 0 => writeln!(
                f,
                "    In {cache}, there are no misses up to {} distinct values of {argument}",
                self.no_misses_up_to
            )?,
            None => {}
        }
        let given = simulation.distinct.zip(self.hits.zip(self.misses));
        given.into_iter().try_for_each(|(distinct, (hits, misses))| writeln!(f, "    With {distinct} values of {argument}, a call has {hits} hits and {misses} misses"))
    }
}
