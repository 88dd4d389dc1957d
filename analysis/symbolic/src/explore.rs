//! Follows every path of a function.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::caveats::Caveats;
use crate::expr::{Assignment, Expr, MAX_NODES, node_count};
use crate::leaks::Findings;
use crate::machine::{LoopFrame, LoopMode, State, Step, Stop};
use crate::path::Path;
use crate::program::Program;
use crate::solver::{Answer, Facts, Solver};
use crate::text::Printer;
use crate::world::{Call, ObjectId, World};
use crate::{Error, Subject};

const MAX_PATHS: usize = 5_000;
const MAX_STEPS: u64 = 2_000_000;
/// A loop that depends on no input is summarised too, once it has turned this often.
const LONG_LOOP: u32 = 4_096;
/// Deeper expressions would overflow the stack.
const MAX_DEPTH: usize = 100_000;
const STEPS_BETWEEN_CHECKS: u64 = 256;
/// One query may take the budget divided by this, so that a hard one cannot use it all.
const QUERY_TIMEOUT_DIVISOR: u32 = 6;
/// Checking the paths and writing them each get the budget divided by this, as extra time.
const STAGE_TIME_DIVISOR: u32 = 4;
const UNROLLING_TIME_DIVISOR: u32 = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Costs,
    Cache,
    Leaks,
    /// Runs given inputs one after the other, as for a capture.
    ConcreteRun,
}

pub(crate) struct Explorer<'program> {
    pub(crate) world: World<'program>,
    pub(crate) solver: Solver,
    pub(crate) goal: Goal,
    pub(crate) caveats: Caveats<'program>,
    pub(crate) findings: Findings,
    /// Pairs of an object that was written, and one that was read afterwards and may overlap it.
    pub(crate) overlaps: BTreeSet<(ObjectId, ObjectId)>,
    /// Whether a branch has depended on the addresses of several objects.
    pub(crate) has_compared_objects: bool,
    /// Whether to assume that such pairs do not overlap. Every path found is then feasible, but
    /// some are missed.
    pub(crate) ignores_overlaps: bool,
    /// For each loop that can exceed the first of `TURN_LIMITS`, its head and the limit that it
    /// needs.
    pub(crate) long_loops: FxHashMap<u64, u64>,
    /// Whether `flow` is stepping. A path may then fork on anything, since it will be joined again.
    pub(crate) is_joining: bool,
    /// The heads of the loops that fit no formula.
    unrolled: FxHashSet<u64>,
    pub(crate) budget: Duration,
}

impl<'program> Explorer<'program> {
    pub(crate) fn new(
        program: &'program Program,
        subject: &Subject,
        goal: Goal,
        secrets: &[String],
    ) -> Result<(Self, Call), Error> {
        let mut world = World::new(program, goal == Goal::ConcreteRun);
        let (call, budget) = (world.call(subject, secrets)?, subject.budget);
        let explorer = Self {
            world,
            solver: Solver::start(budget, budget / QUERY_TIMEOUT_DIVISOR)?,
            goal,
            caveats: Caveats::new(program, call.notes.clone()),
            findings: Findings::default(),
            overlaps: BTreeSet::new(),
            has_compared_objects: false,
            ignores_overlaps: false,
            long_loops: FxHashMap::default(),
            is_joining: false,
            unrolled: FxHashSet::default(),
            budget,
        };
        Ok((explorer, call))
    }

    /// An input that meets every `--assume`.
    pub(crate) fn meet_assumptions(&mut self, call: &Call) -> Result<Assignment, Error> {
        match self.solver.find(&[], Expr::all(call.assumptions.iter().copied())) {
            Answer::Sat(witness) => Ok(witness),
            Answer::Unsat => Err(Error::Usage("no input meets every --assume".to_owned())),
            Answer::Unknown => {
                Err(Error::Usage("--budget is too short even for --assume".to_owned()))
            }
        }
    }

    /// The state at the function's first instruction.
    pub(crate) fn first_state(&mut self, call: &Call) -> Result<State, Error> {
        let mut facts = Facts { conditions: call.assumptions.clone(), ..Facts::default() };
        if !facts.conditions.is_empty() {
            facts.witness = self.meet_assumptions(call)?;
        }
        Ok(State::new(&self.world, call, facts))
    }

    /// Finds paths that together cover every input.
    pub(crate) fn all_paths(&mut self, call: &Call) -> Result<Vec<Path>, Error> {
        let first = self.first_state(call)?;
        Ok(self.paths_from(&first, MAX_PATHS, |_| false))
    }

    /// Finds the paths from `first`, up to one that `is_last` accepts. It starts again whenever a
    /// loop turns out to need unrolling.
    pub(crate) fn paths_from(
        &mut self,
        first: &State,
        most: usize,
        is_last: fn(&Path) -> bool,
    ) -> Vec<Path> {
        let mut paths = loop {
            let mut state = first.clone();
            let stop = self.track_loops(&mut state).err();
            match self.explore(Path { state, stop }, most, is_last) {
                Ok(paths) => break paths,
                Err(head) => assert!(self.unrolled.insert(head), "an unrolled loop loses nothing"),
            }
            // For costs, unrolling only pays if the loop is short, and then it is quick.
            if self.goal == Goal::Costs && most < MAX_PATHS {
                self.solver.shorten_deadline(self.budget / UNROLLING_TIME_DIVISOR);
            }
        };
        self.unrolled.clear();
        if paths.is_empty() {
            let stop = Stop::Unsupported(self.at(first, "no input leaves a loop"));
            paths.push(Path { state: first.clone(), stop: Some(stop) });
        }
        paths.iter_mut().for_each(|path| path.state.cost.add_table_misses());
        paths
    }

    /// While paths are being joined, follows each by itself up to the [`LoopMode::Boundary`] that
    /// `state` has. `None` if one meets an obstacle. It may take half of the time that is left.
    pub(crate) fn explore_region(&mut self, mut state: State, most: usize) -> Option<Vec<Path>> {
        let spared = self.solver.time_left() / 2;
        self.solver.shorten_deadline(spared);
        self.is_joining = false;
        let stop = self.track_loops(&mut state).err();
        let paths = self.explore(Path { state, stop }, most, Path::is_obstacle).ok();
        self.is_joining = true;
        self.solver.reset_deadline(self.solver.time_left() + spared);
        paths.filter(|paths| !paths.iter().any(Path::is_obstacle))
    }

    /// Lets `write` use a printer that has no solver, and whose names are then free again.
    pub(crate) fn rehearse<T>(
        &mut self,
        call: &Call,
        write: impl FnOnce(&mut Printer<'_, '_>) -> T,
    ) -> T {
        let (identifiers, variables) =
            (self.world.identifiers.clone(), self.world.variables.clone());
        let time = self.solver.time_left();
        self.solver.reset_deadline(Duration::ZERO);
        let written = write(&mut Printer::new(&mut self.world, &mut self.solver, call));
        self.solver.reset_deadline(time);
        (self.world.identifiers, self.world.variables) = (identifiers, variables);
        written
    }

    /// Gives the solver time for one more stage, however long following the paths took.
    pub(crate) fn start_stage(&mut self) {
        self.solver.reset_deadline(self.budget / STAGE_TIME_DIVISOR);
    }

    /// Starts the stage in which paths are written.
    pub(crate) fn printer<'a>(&'a mut self, call: &'a Call) -> Printer<'a, 'program> {
        self.start_stage();
        Printer::new(&mut self.world, &mut self.solver, call)
    }

    /// Runs each path to its end, and then the oldest fork that is waiting, until `is_last` accepts
    /// one. The error is the head of a loop that must be unrolled.
    pub(crate) fn explore(
        &mut self,
        start: Path,
        most: usize,
        is_last: fn(&Path) -> bool,
    ) -> Result<Vec<Path>, u64> {
        let (mut waiting, mut done, mut forks) = (VecDeque::from([start]), Vec::new(), Vec::new());
        while let Some(Path { mut state, stop }) = waiting.pop_front() {
            let room = most.saturating_sub(done.len() + waiting.len());
            match stop.unwrap_or_else(|| self.run(&mut state, &mut forks, room)) {
                Stop::CannotSummarise(head) => return Err(head),
                Stop::Infeasible => {}
                stop => done.push(Path { state, stop: Some(stop) }),
            }
            if done.last().is_some_and(is_last) {
                break;
            }
            waiting.extend(forks.drain(..));
        }
        Ok(done)
    }

    /// Runs one path until it stops. `room` limits the number of paths, counting this one and its
    /// forks.
    pub(crate) fn run(&mut self, state: &mut State, forks: &mut Vec<Path>, room: usize) -> Stop {
        loop {
            if forks.len() >= room {
                return Stop::LimitReached(self.at(state, "there are too many paths"));
            }
            let stepped = self
                .check_limits(state, || self.solver.is_out_of_time())
                .and_then(|()| Step::run(self, state, forks))
                .and_then(|()| self.track_loops(state));
            match stepped {
                Err(Stop::NeedsSummary) => match self.summarise(state) {
                    Ok(last_turn) => *state = last_turn,
                    Err(stop) => return stop,
                },
                Err(stop) => return stop,
                Ok(()) => {}
            }
        }
    }

    pub(crate) fn check_limits(
        &self,
        state: &mut State,
        is_late: impl Fn() -> bool,
    ) -> Result<(), Stop> {
        state.steps += 1;
        let limit = match state.steps % STEPS_BETWEEN_CHECKS {
            2.. | 0 => return Ok(()),
            _ if state.steps > MAX_STEPS => {
                format!("a path goes on for over {MAX_STEPS} instructions")
            }
            _ if is_late() => "the budget ran out".to_owned(),
            _ if node_count() > MAX_NODES
                || state.registers.iter().any(|value| value.depth > MAX_DEPTH) =>
            {
                "the expressions grow too large".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Stop::LimitReached(self.at(state, limit)))
    }

    /// Updates the path's stack of loops after a step, and stops the path where a loop's mode
    /// requires that.
    pub(crate) fn track_loops(&mut self, state: &mut State) -> Result<(), Stop> {
        let (program, ip, depth) = (self.world.program, state.ip, state.calls.len());
        if self.goal == Goal::ConcreteRun {
            return Ok(());
        }
        let body = |head| program.code.get(&head).and_then(|code| code.body.as_ref());
        let is_left = |frame: &mut LoopFrame| {
            let body = match &frame.mode {
                LoopMode::Boundary(body) => body.as_ref(),
                _ => body(frame.head),
            };
            frame.depth > depth
                || frame.depth == depth && body.is_some_and(|body| !body.contains(&ip))
        };
        while let Some(frame) = state.loops.pop_if(is_left) {
            if matches!(frame.mode, LoopMode::AnyTurn | LoopMode::Boundary(_)) {
                return Err(Stop::LeftLoop);
            }
        }
        if body(ip).is_none() {
            return Ok(());
        }
        let is_boundary = |frame: &LoopFrame| matches!(frame.mode, LoopMode::Boundary(_));
        let is_own = |frame: &LoopFrame| (frame.head, frame.depth) == (ip, depth);
        let nearest = state.loops.iter().rposition(|frame| is_boundary(frame) || is_own(frame));
        let Some(own) = nearest.filter(|&index| !is_boundary(&state.loops[index])) else {
            let mode = if self.unrolled.contains(&ip) {
                LoopMode::Unrolled
            } else {
                LoopMode::Concrete { entry: Rc::new(state.clone()), turns: 0 }
            };
            state.loops.push(LoopFrame { head: ip, depth, mode });
            return Ok(());
        };
        // Loops can share instructions without being nested, so reaching this head leaves every
        // loop that was entered after it.
        if state.loops.drain(own + 1..).any(|frame| matches!(frame.mode, LoopMode::AnyTurn)) {
            return Err(Stop::LeftLoop);
        }
        match &mut state.loops[own].mode {
            LoopMode::Concrete { turns: LONG_LOOP, .. } => return Err(Stop::NeedsSummary),
            LoopMode::Concrete { turns, .. } => *turns += 1,
            LoopMode::Unrolled | LoopMode::Boundary(_) => {}
            LoopMode::AnyTurn => return Err(Stop::BackAtHead),
            LoopMode::LastTurn { is_certain: true } => return Err(Stop::Infeasible),
            LoopMode::LastTurn { is_certain: false } => {
                return Err(Stop::Unsupported(
                    self.at(state, "a loop's counter can step past its end"),
                ));
            }
        }
        Ok(())
    }

    /// `what`, followed by the source location of the path's current instruction.
    pub(crate) fn at(&self, state: &State, what: impl Display) -> String {
        format!("{what} at {}", self.world.program.place(state.site(&self.world)))
    }
}
