//! Shares a strand's flow among the sides of a branch.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Joiner, Route, Strand, Term};
use crate::machine::Stop;
use crate::path::Path;
use crate::world::CounterKind;

/// It names no place, so that an interface needs one line for all such branches.
const ABORTS: &str = "it aborts, or never returns";

/// Whether the path is followed further, or is a call's proper end.
pub(super) fn goes_on(path: &Path) -> bool {
    matches!(path.stop, None | Some(Stop::Returned))
}

impl Joiner<'_, '_> {
    /// Stops the sides that can never return, since nothing that they do has a cost to give.
    pub(super) fn mark_dead_ends(&mut self, sides: &mut [Path]) {
        if sides.len() > 1 {
            for side in sides.iter_mut().filter(|side| side.stop.is_none()) {
                side.stop =
                    self.is_dead_end(side.state.ip).then(|| Stop::Crashed(ABORTS.to_owned()));
            }
        }
    }

    /// Whether an interface can tell from its arguments which of `sides` a call takes.
    pub(super) fn are_written(&mut self, sides: &[Path]) -> bool {
        let is_once = self.regions.is_empty();
        let is_written = |side: &Path| {
            side.state
                .decisions
                .iter()
                .filter(|decision| decision.holds)
                .all(|decision| self.can_write(&side.state, decision.condition))
        };
        sides.len() == 1 || is_once && sides.iter().all(is_written)
    }

    /// `sides` share their first `from` decisions.
    pub(super) fn divide_by_conditions(
        &mut self,
        route: Route,
        mut sides: Vec<Path>,
        from: usize,
        at: u64,
    ) -> Vec<Strand> {
        let holds = |side: &Path, depth: usize| side.state.decisions[depth].holds;
        let differ =
            |&depth: &usize| sides.iter().any(|side| holds(side, depth) != holds(&sides[0], depth));
        let Some(depth) = (from..sides[0].state.decisions.len()).find(differ) else {
            return Vec::from_iter(self.strand(route, sides.swap_remove(0)));
        };
        let condition = sides[0].state.decisions[depth].condition;
        let (holding, failing): (Vec<_>, Vec<_>) =
            sides.into_iter().partition(|side| holds(side, depth));
        let mut parts = [(condition, holding), (!condition, failing)];
        parts.sort_by_key(|part| part.1.iter().any(goes_on));
        let [(condition, first), (_, second)] = parts;

        let (mut taken, mut rest) = (route.clone(), route);
        taken.guards.push(condition);
        taken.flow = self.ledger.holds(&taken.guards);
        self.note_guards(&taken, at);
        // An interface first rules out the calls that do not return, so the others need no guard
        // against them.
        if first.iter().any(goes_on) {
            rest.guards.push(!condition);
            rest.flow.add(&taken.flow, -1);
            self.note_guards(&rest, at);
        }
        let mut strands = self.divide_by_conditions(taken, first, depth + 1, at);
        strands.extend(self.divide_by_conditions(rest, second, depth + 1, at));
        strands
    }

    /// Gives a counter to each instruction that `sides` lead to, but one. A side that crashes needs
    /// none, as only calls that return are covered.
    pub(super) fn divide_by_counters(
        &mut self,
        route: Route,
        sides: Vec<Path>,
        at: u64,
    ) -> Vec<Strand> {
        let (mut strands, has_way_on) = (Vec::<Strand>::new(), sides.iter().any(goes_on));
        for side in sides {
            if has_way_on && matches!(side.stop, Some(Stop::Crashed(_) | Stop::OutOfBounds(_))) {
                continue;
            }
            let Some(strand) = self.strand(route.clone(), side) else { continue };
            let place = |of: &Strand| (of.state.ip, of.route.has_returned);
            match strands.iter_mut().find(|known| place(known) == place(&strand)) {
                Some(known) => known.state.join(&strand.state, &mut self.explorer.world, None),
                None => strands.push(strand),
            }
        }
        // The side without a counter is what an interface assumes if it is given none. So that is
        // the one that stays in the loop, and has the longer way to go.
        let leaves = |joiner: &Self, strand: &Strand| {
            joiner.regions.iter().rev().take_while(|region| region.is_left_for(strand)).count()
        };
        if strands.len() > 1 && self.explorer.world.program.code.contains_key(&at) {
            let targets = Vec::from_iter(strands.iter().map(|strand| strand.state.ip));
            let lengths = FxHashMap::from_iter(
                targets.iter().zip(self.control_flow(at).lengths(at, &targets)),
            );
            strands
                .sort_by_key(|strand| (Reverse(leaves(self, strand)), lengths[&strand.state.ip]));
        }
        let Some(mut rest) = strands.pop() else { return strands };
        for strand in &mut strands {
            let left = leaves(self, strand);
            let kind = CounterKind::Branch { to: strand.state.ip, leaves_loop: left > 0 };
            let counter = self.counter(&route, kind, at, left == self.regions.len());
            strand.route.flow = self.ledger.term(Term::Counter(counter));
            rest.route.flow.add(&strand.route.flow, -1);
            if self.regions.is_empty() {
                strand.route.guards.clone_from(&rest.route.guards);
                strand.state.facts.witness.values.insert(counter, 1);
                self.guard(strand, !counter.is_zero());
                self.guard(&mut rest, counter.is_zero());
            }
        }
        strands.push(rest);
        strands
    }

    fn strand(&mut self, route: Route, Path { state, stop }: Path) -> Option<Strand> {
        match stop {
            None => Some(Strand { state, route }),
            Some(Stop::Returned) => {
                Some(Strand { state, route: Route { has_returned: true, ..route } })
            }
            Some(stop) => {
                self.end(&route, stop);
                None
            }
        }
    }
}
