//! Summarises a loop: replaces its turns by a formula.
//!
//! The value of each register and each written location in turn `k` is guessed, and one turn is run
//! from that state. Guesses that fail for turn `k + 1` are weakened, until all hold by induction.
//! The conditions of the paths that come back to the head then give the number of turns, and the
//! last turn is run like any other code.

mod count;
mod guess;

pub(crate) use self::count::{Count, EXACT_TURNS};
pub(crate) use self::guess::Guesses;
use crate::explore::{Explorer, Goal};
use crate::expr::{Expr, Op, Source, SourceKind};
use crate::machine::{LoopFrame, LoopMode, PathCost, State, Stop, TraceEvent};
use crate::path::Path;
use crate::solver::Answer;

/// A formula is proved up to the first of these counts that the loop cannot exceed. Below the first
/// two, a signed or an unsigned 32-bit counter does not wrap around, which keeps formulas simple.
/// Reaching the last would take years.
pub(crate) const TURN_LIMITS: [u64; 3] = [(1 << 31) - 2, (1 << 32) - 2, MAX_TURNS];
pub(crate) const MAX_TURNS: u64 = 1 << 56;
const MAX_PASSES: usize = 16;
const MAX_TURN_PATHS: usize = 256;

/// One way from a loop's head back to it.
pub(crate) struct Turn {
    /// All of them hold in a turn that goes this way.
    pub(crate) conditions: Vec<Expr>,
    pub(crate) end: State,
}

impl Explorer<'_> {
    /// Summarises the outermost loop in `LoopMode::Concrete`, and returns the state at the start of
    /// its last turn.
    pub(crate) fn summarise(&mut self, state: &State) -> Result<State, Stop> {
        let fresh = |frame: &LoopFrame| {
            if let LoopMode::Concrete { entry, .. } = &frame.mode {
                Some(entry.clone())
            } else {
                None
            }
        };
        let entry =
            state.loops.iter().find_map(fresh).expect("only a fresh loop asks for a formula");
        match self.last_turn(&entry) {
            Err(Stop::CannotSummarise(_)) if self.solver.is_out_of_time() => {
                Err(Stop::LimitReached(self.at(state, "the budget ran out")))
            }
            result => result,
        }
    }

    fn last_turn(&mut self, entry: &State) -> Result<State, Stop> {
        let head = entry.ip;
        let most = self.long_loops.get(&head).copied().unwrap_or(TURN_LIMITS[0]);
        let index =
            Expr::variable(Source { id: head as usize, kind: SourceKind::Index }, 64, 0, most);
        // An outer call is in the same loop, and already uses this index variable.
        let is_same =
            |frame: &LoopFrame| frame.head == head && !matches!(frame.mode, LoopMode::Boundary(_));
        if entry.loops.iter().any(is_same) {
            return Err(Stop::CannotSummarise(head));
        }
        let mut guesses = Guesses::new(entry, index);
        for _ in 0..MAX_PASSES {
            let mut turns = self.turns(entry, &guesses)?;
            if guesses.weaken(self, &turns) {
                continue;
            }
            let count = Count::of(&mut self.solver, &entry.facts.conditions, index, &mut turns)
                .ok_or(Stop::CannotSummarise(head))?;
            let mut is_enough = |&limit: &u64| {
                limit == MAX_TURNS
                    || count.is_bounded
                        && self
                            .solver
                            .entails(&entry.facts.conditions, !Expr::word(limit).below(count.limit))
            };
            let needed =
                TURN_LIMITS.into_iter().filter(|&limit| limit >= most).find(&mut is_enough);
            if let Some(needed) = needed.filter(|&needed| needed > most) {
                self.long_loops.insert(head, needed);
                return self.last_turn(entry);
            }
            if !guesses.widen(self, &turns, count.limit) {
                return self.after(entry, &guesses, count, turns);
            }
        }
        Err(Stop::CannotSummarise(head))
    }

    fn turns(&mut self, entry: &State, guesses: &Guesses<'_>) -> Result<Vec<Turn>, Stop> {
        let mut state = guesses.state_at(&mut self.world, guesses.index, LoopMode::AnyTurn);
        (state.decisions, state.cost, state.trace, state.writes) = Default::default();
        let mut turns = Vec::new();
        for Path { state: end, stop } in self
            .explore(Path { state, stop: None }, MAX_TURN_PATHS, Path::is_obstacle)
            .map_err(Stop::CannotSummarise)?
        {
            match stop {
                Some(Stop::BackAtHead) => turns.push(Turn {
                    conditions: end
                        .decisions
                        .iter()
                        .flat_map(|decision| decision.outcome().conjuncts())
                        .collect(),
                    end,
                }),
                // It may have come back to the head, so the other turns are not all that there are.
                Some(stop) if stop.is_obstacle() => return Err(Stop::CannotSummarise(entry.ip)),
                _ => {}
            }
        }
        Ok(turns)
    }

    fn after(
        &mut self,
        entry: &State,
        guesses: &Guesses<'_>,
        mut count: Count,
        turns: Vec<Turn>,
    ) -> Result<State, Stop> {
        let index = guesses.index;
        let mut state = guesses.state_at(
            &mut self.world,
            count.turns,
            LoopMode::LastTurn { is_certain: count.is_certain },
        );
        // Assume that the count stays within its limit, which simplifies the formulas. The search
        // for leaks must not, since a leak beyond the limit is still a leak.
        if self.goal != Goal::Leaks {
            count.facts.push(!Expr::word(index.most).below(count.turns));
        }
        let Answer::Sat(witness) =
            self.solver.find(&state.facts.conditions, Expr::all(count.facts.iter().copied()))
        else {
            return Err(Stop::CannotSummarise(entry.ip));
        };
        state.facts.witness = witness;
        state.facts.conditions.extend(count.facts.iter().filter(|fact| fact.value().is_none()));
        add_costs(&mut state.cost, index, count.turns, &turns);
        for Turn { end, .. } in &turns {
            state.streams.extend(&end.streams);
            state.has_used_contract |= end.has_used_contract;
            end.memory.keys().for_each(|&object| _ = state.memory.entry(object).or_default());
        }
        if self.goal == Goal::Cache {
            let turns = turns
                .into_iter()
                .map(|turn| (Expr::all(turn.conditions), turn.end.trace))
                .collect();
            state.trace.push(TraceEvent::Loop { index, count: count.turns, turns });
        }
        Ok(state)
    }
}

/// Charges every turn the cost of the cheapest kind, and adds the difference for each turn of a
/// costlier kind.
fn add_costs(cost: &mut PathCost, index: Expr, count: Expr, turns: &[Turn]) {
    let Some(cheapest) = turns.iter().map(|turn| turn.end.cost.fixed).min() else { return };
    let total = |each: Expr| {
        if each.depends_on(index) {
            Expr::plain(Op::Total, 64, &[index, count, each])
        } else {
            count * each
        }
    };
    let condition = |turn: &Turn| {
        if turns.len() == 1 {
            Expr::truth(true)
        } else {
            Expr::all(turn.conditions.iter().copied())
        }
    };
    cost.add(count, cheapest);
    let mut costlier: Vec<_> =
        turns.iter().map(|turn| turn.end.cost.fixed).filter(|&fixed| fixed != cheapest).collect();
    costlier.sort_unstable();
    costlier.dedup();
    for fixed in costlier {
        let alike = turns.iter().filter(|turn| turn.end.cost.fixed == fixed);
        cost.add(
            total(Expr::any(alike.map(condition)).extend(64, false)),
            [0, 1, 2].map(|metric| fixed[metric] - cheapest[metric]),
        );
    }
    for turn in turns {
        for &(times, counts) in &turn.end.cost.terms {
            cost.add(total(condition(turn).choose(times, Expr::word(0))), counts);
        }
        for &(line_range, misses) in &turn.end.cost.table_misses {
            cost.table_misses
                .push((line_range, total(condition(turn).choose(misses, Expr::word(0)))));
        }
    }
}
