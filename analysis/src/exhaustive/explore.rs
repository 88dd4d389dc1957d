//! Follows every path of a function.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::rc::Rc;
use std::time::{Duration, Instant};

use concord_loadgen::Error;
use rustc_hash::FxHashSet;

use super::Subject;
use super::expr::{Expr, MAX_NODES, Model, node_count};
use super::leaks::Findings;
use super::machine::{Frame, Mode, State, Step, Stop};
use super::program::Program;
use super::solver::{Answer, Facts, Solver};
use super::world::{Call, World};

const MAX_PATHS: usize = 5_000;
const MAX_STEPS: u64 = 2_000_000;
/// A loop that depends on no input gets a formula too, if it is this long.
const LONG_LOOP: u32 = 4_096;
/// Deeper expressions would overflow the stack.
const MAX_DEPTH: usize = 100_000;
const STEPS_BETWEEN_CHECKS: u64 = 256;
/// So that one hard question does not take the whole budget.
const QUESTIONS_IN_BUDGET: u32 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Costs,
    Cache,
    Leaks,
    /// One input after the other, on the real code.
    Run,
}

pub(crate) struct Path {
    pub(super) state: State,
    pub(super) stop: Option<Stop>,
}

impl Path {
    /// Why it was not followed to its end.
    pub(super) fn gap(&self) -> Option<&String> {
        if let Some(Stop::Unsupported(why) | Stop::Spent(why)) = &self.stop {
            Some(why)
        } else {
            None
        }
    }
}

pub(crate) struct Explorer<'program> {
    pub(super) world: World<'program>,
    pub(super) solver: Solver,
    pub(super) goal: Goal,
    pub(super) has_floats: bool,
    /// The heads of the loops that fit no formula.
    unrolled: FxHashSet<u64>,
    /// Dear instructions by site and mnemonic, with whether a secret goes into them.
    pub(super) dear: BTreeMap<(u64, String), bool>,
    /// The functions for which a contract or a stand-in was used.
    pub(super) modelled: BTreeSet<String>,
    stand_ins: BTreeSet<u64>,
    pub(super) findings: Findings,
    /// Where the lowest bits of a pointer that is an input were looked at.
    pub(super) alignment_tests: BTreeSet<u64>,
    pub(super) has_read_secret: bool,
    notes: Vec<String>,
    budget: Duration,
}

impl<'program> Explorer<'program> {
    pub(super) fn new(
        program: &'program Program,
        subject: &Subject,
        goal: Goal,
        secrets: &[String],
    ) -> Result<(Self, Call), Error> {
        let mut world = World::new(program);
        let (call, budget) = (world.call(subject, secrets)?, subject.budget);
        world.is_concrete = goal == Goal::Run;
        let explorer = Self {
            world,
            solver: Solver::start(Instant::now() + budget, budget / QUESTIONS_IN_BUDGET)?,
            goal,
            has_floats: !call.floats.is_empty(),
            unrolled: FxHashSet::default(),
            dear: BTreeMap::new(),
            modelled: BTreeSet::new(),
            stand_ins: BTreeSet::new(),
            findings: Findings::default(),
            alignment_tests: BTreeSet::new(),
            has_read_secret: false,
            notes: call.notes.clone(),
            budget,
        };
        Ok((explorer, call))
    }

    /// An input that meets every `--assume`.
    pub(super) fn meet_assumptions(&mut self, call: &Call) -> Result<Model, Error> {
        match self.solver.find(&[], Expr::all(call.assumptions.iter().copied())) {
            Answer::Yes(witness) => Ok(witness),
            Answer::No => Err(Error::Usage("no input meets every --assume".to_owned())),
            Answer::Unsure => {
                Err(Error::Usage("--budget is too short even for --assume".to_owned()))
            }
        }
    }

    /// They cover every input. Afterwards the solver has some more time, for presenting them.
    pub(super) fn all_paths(&mut self, call: &Call) -> Result<Vec<Path>, Error> {
        let mut facts = Facts { conditions: call.assumptions.clone(), ..Facts::default() };
        if !facts.conditions.is_empty() {
            facts.witness = self.meet_assumptions(call)?;
        }
        let paths = loop {
            let mut state = State::new(&self.world, call, facts.clone());
            let stop = self.track_loops(&mut state).err();
            match self.explore(Path { state, stop }, MAX_PATHS) {
                Ok(paths) => break paths,
                Err(head) => assert!(self.unrolled.insert(head), "an unrolled loop loses nothing"),
            }
        };
        self.solver.deadline = Instant::now() + self.budget / 4;
        Ok(paths)
    }

    /// Each path runs to its end, and then the oldest of those that parted from it. The error is the head of a
    /// loop that must be unrolled.
    pub(super) fn explore(&mut self, start: Path, most: usize) -> Result<Vec<Path>, u64> {
        let (mut waiting, mut done, mut forks) = (VecDeque::from([start]), Vec::new(), Vec::new());
        while let Some(Path { mut state, stop }) = waiting.pop_front() {
            let room = most.saturating_sub(done.len() + waiting.len());
            match stop.unwrap_or_else(|| self.run(&mut state, &mut forks, room)) {
                Stop::Misfit(head) => return Err(head),
                Stop::Impossible => {}
                stop => done.push(Path { state, stop: Some(stop) }),
            }
            waiting.extend(forks.drain(..));
        }
        Ok(done)
    }

    /// `room` is for so many paths, this one included.
    pub(super) fn run(&mut self, state: &mut State, forks: &mut Vec<Path>, room: usize) -> Stop {
        loop {
            if forks.len() >= room {
                return Stop::Spent(
                    self.at(state, format_args!("there are over {MAX_PATHS} paths")),
                );
            }
            let stepped = self
                .check_limits(state)
                .and_then(|()| Step::run(self, state, forks))
                .and_then(|()| self.track_loops(state));
            match stepped {
                Err(Stop::NeedsFormula) => match self.summarise(state) {
                    Ok(last_turn) => *state = last_turn,
                    Err(stop) => return stop,
                },
                Err(stop) => return stop,
                Ok(()) => {}
            }
        }
    }

    fn check_limits(&mut self, state: &mut State) -> Result<(), Stop> {
        state.steps += 1;
        let limit = match state.steps % STEPS_BETWEEN_CHECKS {
            2.. | 0 => return Ok(()),
            _ if state.steps > MAX_STEPS => {
                format!("a path goes on for over {MAX_STEPS} instructions")
            }
            _ if self.solver.is_out_of_time() => "the budget ran out".to_owned(),
            _ if node_count() > MAX_NODES
                || state.registers.iter().any(|value| value.depth > MAX_DEPTH) =>
            {
                "the expressions grow too large".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Stop::Spent(self.at(state, limit)))
    }

    /// For each new instruction.
    fn track_loops(&mut self, state: &mut State) -> Result<(), Stop> {
        let (program, ip, depth) = (self.world.program, state.ip, state.calls.len());
        if program.is_stand_in(ip) {
            self.stand_ins.insert(ip);
        }
        if self.goal == Goal::Run {
            return Ok(());
        }
        let body = |head| program.code.get(&head).and_then(|code| code.body.as_ref());
        let is_left = |frame: &mut Frame| {
            frame.depth > depth
                || frame.depth == depth && body(frame.head).is_some_and(|body| !body.contains(&ip))
        };
        while let Some(frame) = state.loops.pop_if(is_left) {
            if matches!(frame.mode, Mode::AnyTurn) {
                return Err(Stop::Left);
            }
        }
        if body(ip).is_none() {
            return Ok(());
        }
        let Some(own) =
            state.loops.iter().rposition(|frame| (frame.head, frame.depth) == (ip, depth))
        else {
            let mode = if self.unrolled.contains(&ip) {
                Mode::Unrolled
            } else {
                Mode::Fresh { entry: Rc::new(state.clone()), turns: 0 }
            };
            state.loops.push(Frame { head: ip, depth, mode });
            return Ok(());
        };
        // Loops that share instructions need not be nested.
        if state.loops.drain(own + 1..).any(|frame| matches!(frame.mode, Mode::AnyTurn)) {
            return Err(Stop::Left);
        }
        match &mut state.loops[own].mode {
            Mode::Fresh { turns: LONG_LOOP, .. } => return Err(Stop::NeedsFormula),
            Mode::Fresh { turns, .. } => *turns += 1,
            Mode::Unrolled => {}
            Mode::AnyTurn => return Err(Stop::Turned),
            Mode::LastTurn { is_certain: true } => return Err(Stop::Impossible),
            Mode::LastTurn { is_certain: false } => {
                return Err(Stop::Unsupported(
                    self.at(state, "a loop's counter can step past its end"),
                ));
            }
        }
        Ok(())
    }

    /// Says where, after `what`.
    pub(super) fn at(&self, state: &State, what: impl Display) -> String {
        format!("{what} at {}", self.world.program.place(state.site(&self.world)))
    }

    /// What makes the counts differ from those of a real build.
    pub(super) fn notes(&self) -> Vec<String> {
        let list = |names: BTreeSet<String>| {
            Some(Vec::from_iter(names).join(", ")).filter(|list| !list.is_empty())
        };
        let stand_ins = self
            .stand_ins
            .iter()
            .filter_map(|&address| self.world.program.name_at(address))
            .collect();
        let (helpers, contracts) =
            self.modelled.iter().cloned().partition(|name| is_kernel_helper(name));
        let notes = [
            list(stand_ins).map(|names| {
                format!(
                    "{names}: a stand-in was analysed, and the C library's own code will differ"
                )
            }),
            list(helpers).map(|names| format!("{names}: the kernel's work is left out")),
            list(contracts).map(|names| format!("{names}: a contract was used")),
        ];
        notes.into_iter().flatten().chain(self.notes.iter().cloned()).collect()
    }

    pub(super) fn forget_contracts(&mut self) {
        self.modelled.retain(|name| is_kernel_helper(name));
    }

    /// What was left out because objects are taken to be aligned.
    pub(super) fn unaligned(&self) -> Vec<String> {
        let places = BTreeSet::from_iter(
            self.alignment_tests.iter().map(|&site| self.world.program.place(site)),
        );
        places.iter().map(|place| format!("a pointer's alignment is tested, and only an aligned one was followed, at {place}")).collect()
    }
}

/// Each reason once, the commonest first.
pub(super) fn gaps<'a>(reasons: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    reasons.into_iter().for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter().map(|(reason, _)| reason.clone()).collect()
}

/// Paths that have made their first `depth` decisions alike, divided by the next one that they differ in.
pub(super) struct Parting<'a> {
    pub(super) depth: usize,
    /// Those for which its condition holds, and the others.
    pub(super) sides: [Vec<&'a Path>; 2],
}

/// `None` for one path. A decision whose other side turned out impossible is passed over.
pub(super) fn part<'a>(paths: &[&'a Path], from: usize) -> Option<Parting<'a>> {
    (from..paths[0].state.decisions.len()).find_map(|depth| {
        let (holding, others): (Vec<_>, Vec<_>) =
            paths.iter().partition(|path| path.state.decisions[depth].holds);
        (!holding.is_empty() && !others.is_empty())
            .then_some(Parting { depth, sides: [holding, others] })
    })
}

fn is_kernel_helper(name: &str) -> bool {
    name.starts_with("bpf_")
}
