//! Takes strands through loops and recursions.
//!
//! A loop is first explored path by path, which gives its cost in terms of the inputs if it has a
//! formula. Otherwise its head gets a counter, and one turn is run from a state that covers every
//! turn. Each branch in that turn gets a counter too, and one of those follows from the others, since
//! all that enters a loop leaves it.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::branches::goes_on;
use super::{Halving, Joiner, Outflow, Route, Strand, Term, halving};
use crate::expr::{Expr, Op, Source, SourceKind, Untracked};
use crate::machine::{LoopFrame, LoopMode, State, Stop};
use crate::path::Path;
use crate::summary::{Count, Guesses, MAX_TURNS, Turn};
use crate::world::CounterKind;

/// A loop with more ways out than this is shorter to write with counters.
const MAX_SOLVED_PATHS: usize = 32;
/// Each pass weakens a guess, so only a loop with very many variables needs this many.
const MAX_PASSES: usize = 64;

/// A loop with the calls that it makes, or all the calls of a recursive function.
#[derive(Clone)]
pub(super) struct Region {
    head: u64,
    /// `None` for a recursion.
    body: Option<Rc<FxHashSet<u64>>>,
    /// How many links lead to its function.
    links: usize,
}

impl Region {
    pub(super) fn contains(&self, Strand { state, route }: &Strand) -> bool {
        let is_in_body = |body: &Rc<FxHashSet<u64>>| match route.links.get(self.links) {
            Some(link) => link.is_call && body.contains(&link.site),
            None => body.contains(&state.ip),
        };
        !route.has_returned
            && route.links.len() >= self.links
            && self.body.as_ref().is_none_or(is_in_body)
    }

    pub(super) fn is_at_head(&self, strand: &Strand) -> bool {
        self.body.is_some()
            && (strand.state.ip, strand.route.links.len()) == (self.head, self.links)
    }

    /// Whether it is a loop, and the strand has just jumped out of it.
    pub(super) fn is_left_for(&self, strand: &Strand) -> bool {
        self.body.is_some() && !self.contains(strand)
    }

    fn is(&self, other: &Self) -> bool {
        (self.head, self.links, self.body.is_some())
            == (other.head, other.links, other.body.is_some())
    }
}

impl Joiner<'_, '_> {
    /// The outermost region that the strand is in, of those that are not being run.
    pub(super) fn region_entered_by(&mut self, strand: &Strand) -> Option<Region> {
        let (ip, links) = (strand.state.ip, strand.route.links.len());
        if self.explorer.world.program.is_replaced_for_costs(ip) {
            return None;
        }
        let (flow, is_recursive) = (self.control_flow(ip), self.graph.recursive.contains(&ip));
        let loops = flow.loops.iter().filter(|own| own.body.contains(&ip));
        let loops = loops.map(|own| Region { head: own.head, body: Some(own.body.clone()), links });
        let mut all =
            is_recursive.then_some(Region { head: ip, body: None, links }).into_iter().chain(loops);
        all.find(|region| !self.regions.iter().any(|open| open.is(region)))
    }

    /// Returns the strands that leave the region. A loop can have several `entries`.
    pub(super) fn cross(&mut self, region: Region, mut entries: Vec<Strand>) -> Vec<Strand> {
        entries.iter_mut().for_each(|entry| self.settle(entry));
        if region.body.is_none() {
            return self.count_calls(region, entries.swap_remove(0));
        }
        let solved = match &mut entries[..] {
            [only] if only.state.ip == region.head => self.solve(only, region.body.clone()),
            _ => None,
        };
        solved.unwrap_or_else(|| self.count_turns(&region, &entries))
    }

    /// Explores the paths through `body`, or without one, to the function's return. `None` unless
    /// all their conditions and costs can be written.
    pub(super) fn solve(
        &mut self,
        strand: &mut Strand,
        body: Option<Rc<FxHashSet<u64>>>,
    ) -> Option<Vec<Strand>> {
        let (head, depth) = (strand.state.ip, strand.state.calls.len());
        let place = Vec::from_iter(strand.route.links.iter().map(|link| link.site).chain([head]));
        if self.graph.unsolved.contains(&place) {
            return None;
        }
        self.settle(strand);
        let mut state = strand.state.clone();
        state.decisions.clear();
        state.loops.push(LoopFrame { head, depth, mode: LoopMode::Boundary(body) });
        let mut sides = self.explorer.explore_region(state, MAX_SOLVED_PATHS).unwrap_or_default();
        sides.iter_mut().for_each(|side| _ = side.stop.take_if(|stop| *stop == Stop::LeftLoop));
        self.mark_dead_ends(&mut sides);
        let has_written_cost = |side: &Path| {
            side.state.cost.terms.iter().all(|term| self.can_write(&side.state, term.0))
        };
        let ways = sides.iter().filter(|side| goes_on(side)).count();
        let is_solved = ways > 0 && sides.iter().filter(|side| goes_on(side)).all(has_written_cost);
        let route = strand.route.clone();
        let strands = match () {
            _ if is_solved && self.are_written(&sides) => {
                self.divide_by_conditions(route, sides, 0, head)
            }
            _ if is_solved && ways == 1 => self.divide_by_counters(route, sides, head),
            _ => {
                self.graph.unsolved.insert(place);
                return None;
            }
        };
        Some(strands.into_iter().filter_map(|strand| self.arrive(strand, depth)).collect())
    }

    fn count_calls(&mut self, region: Region, mut entry: Strand) -> Vec<Strand> {
        let (function, outer, mark) = (region.head, entry.route.clone(), self.ledger.mark());
        let counter = self.counter(&outer, CounterKind::Calls, function, false);
        let mut balance = self.ledger.term(Term::Counter(counter));
        entry.route.flow = balance.clone();
        // Arguments on the stack differ from call to call too.
        entry.state.has_exposed_stack = true;
        entry.state.forget_for_call(&mut self.explorer.world, Untracked::InLoop(function));
        open(&mut entry.state, function);
        self.regions.push(region);
        let exits = self.sweep(vec![entry]).exits;
        let returned = exits.into_iter().fold(None, |all, exit| Some(self.join(all, exit)));
        self.regions.pop();
        balance.add(&self.ledger.reentries(mark, function), -1);
        balance.add(&outer.flow, -1);
        self.ledger.solve(mark, &balance);
        let Some(mut returned) = returned else { return self.without_exit(&outer, function) };
        returned.state.loops.pop();
        returned.route.flow = outer.flow;
        vec![returned]
    }

    fn count_turns(&mut self, region: &Region, entries: &[Strand]) -> Vec<Strand> {
        let joined = entries.iter().cloned().fold(None, |all, entry| Some(self.join(all, entry)));
        let mut entry = joined.expect("a strand has entered");
        entry.state.ip = region.head;
        // The index outlives the loop in the values that it leaves, so each visit has its own.
        let id = self.explorer.world.untracked_source(Untracked::InLoop(region.head), false).id;
        let index = Expr::variable(
            Source { id: id << 32 | region.head as usize, kind: SourceKind::Index },
            64,
            0,
            MAX_TURNS,
        );
        let counter = self.counter(&entry.route, CounterKind::Turns, region.head, false);
        let mut guesses = Guesses::new(&entry.state, index);
        for _ in 0..MAX_PASSES {
            let (mark, mut head) = (
                self.ledger.mark(),
                guesses.state_at(&mut self.explorer.world, index, LoopMode::AnyTurn),
            );
            let (turns, outer_writes) =
                (self.ledger.term(Term::Counter(counter)), std::mem::take(&mut head.writes));
            let mut starts =
                Vec::from_iter(entries.iter().filter(|side| side.state.ip != region.head).cloned());
            for side in &mut starts {
                open(&mut side.state, region.head);
                side.state.writes.clear();
                side.route.guards.clone_from(&entry.route.guards);
            }
            let has_one_entry = starts.is_empty();
            starts.push(Strand {
                state: head.clone(),
                route: Route { flow: turns.clone(), ..entry.route.clone() },
            });
            self.regions.push(region.clone());
            let Outflow { back, mut exits } = self.sweep(starts);
            self.regions.pop();

            let mut balance = turns.clone();
            back.iter().for_each(|back| balance.add(&back.route.flow, -1));
            let mut kinds =
                Vec::from_iter(back.into_iter().map(|back| turn_of(&entry.state, back.state)));
            if guesses.weaken(self.explorer, &kinds)
                || guesses.widen(self.explorer, &kinds, Expr::word(MAX_TURNS))
            {
                self.ledger.roll_back(mark);
                continue;
            }
            entries
                .iter()
                .filter(|at| at.state.ip == region.head)
                .for_each(|at| balance.add(&at.route.flow, -1));
            self.ledger.solve(mark, &balance);
            if has_one_entry {
                let measure =
                    halving::measure(&mut self.explorer.solver, &entry.state, &head, &kinds);
                if let Some(count) =
                    self.count_from_inputs(&entry.state, index, &mut kinds, &mut exits)
                {
                    let flow = self.times(&entry, count.plus(1));
                    self.ledger.define(&turns, flow);
                } else if let Some(measure) = measure
                    .filter(|&of| self.regions.is_empty() && self.can_write(&entry.state, of))
                {
                    let guards = entry.route.guards.clone();
                    self.ledger.halvings.push(Halving { counter, guards, measure });
                }
            }
            for exit in &mut exits {
                exit.state.loops.pop();
                exit.state.writes.splice(0..0, outer_writes.iter().copied());
                self.leave_loop(&entry.route, exit);
            }
            return if exits.is_empty() {
                self.without_exit(&entry.route, region.head)
            } else {
                exits
            };
        }
        let why = self.explorer.at(&entry.state, "a loop has too many variables");
        self.end(&entry.route, Stop::LimitReached(why));
        Vec::new()
    }

    /// How often the loop goes back to its head, if the inputs decide that, whatever else happens
    /// in it. The exits are then told the last value of the index.
    fn count_from_inputs(
        &mut self,
        entry: &State,
        index: Expr,
        turns: &mut [Turn],
        exits: &mut [Strand],
    ) -> Option<Expr> {
        let bound =
            |condition| Expr::plain(Op::First, 64, &[index, Expr::word(MAX_TURNS), condition]);
        for Turn { conditions, end } in turns.iter_mut() {
            conditions.retain(|&condition| self.can_write(end, bound(condition)));
        }
        let goes_on =
            Expr::any(turns.iter().map(|turn| Expr::all(turn.conditions.iter().copied())));
        let solver = &mut self.explorer.solver;
        if !goes_on.depends_on(index)
            || !exits.iter().all(|exit| solver.entails(&exit.state.facts.conditions, !goes_on))
        {
            return None;
        }
        let count = Count::of(solver, &entry.facts.conditions, index, turns)?;
        if !count.is_certain || !self.can_write(entry, count.turns) {
            return None;
        }
        for Strand { state, .. } in exits {
            state.registers = state.registers.map(|value| value.substitute(index, count.turns));
            state
                .facts
                .conditions
                .extend(count.facts.iter().copied().chain([index.equals(count.turns)]));
        }
        Some(count.turns)
    }

    /// Gives a way out of a loop its flow in the counters that are left, and its guards.
    fn leave_loop(&mut self, entry: &Route, exit: &mut Strand) {
        exit.route.flow = self.ledger.resolved(&exit.route.flow);
        if self.regions.is_empty() {
            let own = || Some(!self.ledger.sum_of_counters(&exit.route.flow)?.is_zero());
            let condition = self.unless_counted(&entry.flow, &exit.route.flow).or_else(own);
            // The flows do not add up if a strand in the loop was dropped.
            let why = Untracked::Joined(exit.state.ip);
            let condition =
                condition.unwrap_or_else(|| self.explorer.world.untracked(why, false, 1));
            self.guard(exit, condition);
        }
    }

    fn without_exit(&mut self, entry: &Route, head: u64) -> Vec<Strand> {
        let place = self.explorer.world.program.place(head);
        self.end(entry, Stop::Crashed(format!("it never returns from {place}")));
        Vec::new()
    }
}

/// Tells the machine that the state stands for many turns.
fn open(state: &mut State, head: u64) {
    state.loops.push(LoopFrame { head, depth: state.calls.len(), mode: LoopMode::AnyTurn });
}

/// Its conditions hold in every turn that goes on, but need not be all that does.
fn turn_of(entry: &State, end: State) -> Turn {
    let is_new = |condition: &&Expr| !entry.facts.conditions.contains(condition);
    let conditions = end.facts.conditions.iter().filter(is_new).flat_map(|one| one.conjuncts());
    Turn { conditions: conditions.collect(), end }
}
