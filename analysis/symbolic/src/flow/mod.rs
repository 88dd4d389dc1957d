//! Finds the cost of any control flow as one sum, by joining paths wherever they meet.
//!
//! A *strand* is all the paths that have come to one instruction. Its *flow* is how often a call gets
//! there, as a linear expression. At a branch, one side's flow is a new term, and the other side gets
//! the rest. The term is a condition on the inputs if there is one, and otherwise a counter that the
//! caller gives. Where strands meet, their flows are added, so the terms of a branch cancel once its
//! sides are together again. The cost is the sum of each instruction's flow, which `ledger` keeps.
//!
//! Instructions are visited in an order in which each comes after all that lead to it, so each is
//! visited once for each chain of calls. `loops` deals with the cycles.

mod branches;
mod graph;
mod halving;
mod ledger;
mod loops;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::graph::{Graph, Link};
pub(crate) use self::ledger::{Flow, Halving, Ledger, Term};
use self::loops::Region;
use crate::explore::Explorer;
use crate::expr::{Expr, Op, Sum, to_signed};
use crate::machine::{Counts, State, Step, Stop};
use crate::path::Path;
use crate::stand_ins;
use crate::world::{Call, Counter, CounterKind};

/// The solver gets this share of the time. The rest is for going on without it, with more counters.
const SOLVER_SHARE: f64 = 0.75;
/// One query may take the time divided by this, since the result is right without its answer.
const QUERY_TIMEOUT_DIVISOR: u32 = 50;
/// A larger condition is harder to read than a counter.
const MAX_WRITTEN_NODES: usize = 160;

#[derive(Clone)]
struct Strand {
    state: State,
    route: Route,
}

/// How a call gets to a strand.
#[derive(Clone, Default)]
struct Route {
    links: Vec<Link>,
    flow: Flow,
    /// Conditions that all hold exactly if a call gets here, or to the outermost loop around here.
    /// Each may only be evaluated if those before it hold.
    guards: Vec<Expr>,
    /// The fewest instructions on the way.
    least: i64,
    has_returned: bool,
}

/// What comes out of a region.
#[derive(Default)]
struct Outflow {
    /// What goes back to the head of the loop.
    back: Vec<Strand>,
    exits: Vec<Strand>,
}

struct Joiner<'a, 'program> {
    explorer: &'a mut Explorer<'program>,
    call: &'a Call,
    graph: &'a mut Graph,
    ledger: Ledger,
    /// The loops and recursions that the current strand is in, from the outermost.
    regions: Vec<Region>,
    /// The simplest guards for each flow that has been seen outside loops.
    guards_of: FxHashMap<Flow, Vec<Expr>>,
    deadline: Instant,
}

/// The cost from `first` on.
pub(crate) fn follow(
    explorer: &mut Explorer<'_>,
    call: &Call,
    first: &State,
    time: Duration,
) -> Ledger {
    let (mut graph, deadline) = (Graph::default(), Instant::now() + time);
    explorer.solver.reset_deadline(time.mul_f64(SOLVER_SHARE));
    let usual_timeout =
        std::mem::replace(&mut explorer.solver.query_timeout, time / QUERY_TIMEOUT_DIVISOR);
    explorer.is_joining = true;
    let ledger = loop {
        let mut ledger = Ledger::new(first.facts.clone());
        let route = Route { flow: ledger.holds(&[]), ..Route::default() };
        let guards_of = FxHashMap::from_iter([(route.flow.clone(), Vec::new())]);
        let graph = &mut graph;
        let mut joiner =
            Joiner { explorer, call, graph, ledger, regions: Vec::new(), guards_of, deadline };
        let exits = joiner.sweep(vec![Strand { state: first.clone(), route }]).exits;
        joiner.ledger.least = exits.iter().map(|exit| exit.route.least).min();
        joiner.ledger.uncertainty =
            exits.iter().map(|exit| exit.state.uncertainty).max().unwrap_or(0);
        if !joiner.graph.take_in_findings() {
            break joiner.ledger;
        }
    };
    explorer.is_joining = false;
    explorer.solver.query_timeout = usual_timeout;
    ledger
}

impl Joiner<'_, '_> {
    /// Runs strands until all have left the innermost region, or come back to its head.
    fn sweep(&mut self, starts: Vec<Strand>) -> Outflow {
        let (mut waiting, mut outflow) = (BTreeMap::new(), Outflow::default());
        for strand in starts {
            waiting.insert(self.position(&strand), strand);
        }
        while let Some((_, strand)) = waiting.pop_first() {
            let next = match self.region_entered_by(&strand) {
                Some(region) => {
                    let others = waiting.extract_if(.., |_, other| region.contains(other));
                    let entries = [strand].into_iter().chain(others.map(|other| other.1)).collect();
                    self.cross(region, entries)
                }
                None => self.step(strand),
            };
            for mut strand in next {
                let region = self.regions.last();
                if strand.route.has_returned
                    || region.is_some_and(|region| !region.contains(&strand))
                {
                    self.settle(&mut strand);
                    outflow.exits.push(strand);
                } else if region.is_some_and(|region| region.is_at_head(&strand)) {
                    self.settle(&mut strand);
                    outflow.back.push(strand);
                } else {
                    let position = self.position(&strand);
                    let joined = self.join(waiting.remove(&position), strand);
                    waiting.insert(position, joined);
                }
            }
        }
        outflow
    }

    /// Runs one instruction, or one function of the C library.
    fn step(&mut self, mut strand: Strand) -> Vec<Strand> {
        if !strand.state.cost.terms.is_empty() {
            self.settle(&mut strand);
        }
        let program = self.explorer.world.program;
        let at = strand.state.ip;
        let name = program.is_stand_in(at).then(|| program.name_at(at)).flatten();
        let library = name.filter(|name| {
            program.is_function(at) && (stand_ins::takes_size(name) || name == "bcmp")
        });
        // What a copy of unknown size writes is untracked whichever way it is run.
        let is_worth_following =
            |name: &String| !stand_ins::writes(name) || strand.state.argument(2).value().is_some();
        if library.as_ref().is_some_and(is_worth_following)
            && let Some(exits) = self.solve(&mut strand, None)
        {
            return exits;
        }
        let Strand { mut state, route } = strand;
        let (depth, deadline) = (state.calls.len(), self.deadline);
        state.decisions.clear();
        let stop = self.explorer.check_limits(&mut state, || Instant::now() > deadline).err();
        let (mut forks, mut sides) = (vec![Path { state, stop }], Vec::new());
        while let Some(Path { mut state, stop }) = forks.pop() {
            let run = if library.is_some() { Step::pass_over_stand_in } else { Step::run };
            let stop = stop.or_else(|| run(self.explorer, &mut state, &mut forks).err());
            state.blur_deep_registers(&mut self.explorer.world);
            sides.push(Path { state, stop });
        }
        self.mark_dead_ends(&mut sides);
        let strands = match self.are_written(&sides) {
            true => self.divide_by_conditions(route, sides, 0, at),
            false => self.divide_by_counters(route, sides, at),
        };
        strands.into_iter().filter_map(|strand| self.arrive(strand, depth)).collect()
    }

    fn join(&mut self, earlier: Option<Strand>, mut other: Strand) -> Strand {
        let Some(mut one) = earlier else { return other };
        self.settle(&mut one);
        self.settle(&mut other);
        let (own, theirs) = (&one.route.guards, &other.route.guards);
        let shared = own.iter().zip(theirs).take_while(|(own, theirs)| own == theirs).count();
        let rest = |guards: &[Expr]| Expr::all(guards[shared..].iter().copied());
        let is_own = if own.len() <= theirs.len() { rest(own) } else { !rest(theirs) };
        let either = Expr::all(own.iter().copied()) | Expr::all(theirs.iter().copied());
        one.state.join(
            &other.state,
            &mut self.explorer.world,
            self.regions.is_empty().then_some(is_own),
        );
        one.route.flow.add(&other.route.flow, 1);
        one.route.least = one.route.least.min(other.route.least);
        if self.regions.is_empty() {
            one.route.guards.truncate(shared);
            let whole = self.guards_of.iter().find(|known| *known.1 == one.route.guards);
            let simpler = whole.and_then(|whole| self.unless_counted(whole.0, &one.route.flow));
            self.guard(&mut one, simpler.unwrap_or(either));
        }
        one
    }

    /// The condition that a call of the flow `whole` is in its `part`, if counters have all the rest.
    fn unless_counted(&self, whole: &Flow, part: &Flow) -> Option<Expr> {
        let mut rest = whole.clone();
        rest.add(part, -1);
        self.ledger.sum_of_counters(&self.ledger.resolved(&rest)).map(Expr::is_zero)
    }

    /// Gives a strand outside loops the guards for its flow: any that it is known by, or else the
    /// present ones followed by `condition`.
    fn guard(&mut self, Strand { state, route }: &mut Strand, condition: Expr) {
        if let Some(known) = self.guards_of.get(&route.flow) {
            return route.guards.clone_from(known);
        }
        route.guards.push(condition);
        state.facts.conditions.push(condition);
        self.note_guards(route, state.ip);
    }

    fn note_guards(&mut self, route: &Route, at: u64) {
        self.ledger.name_guards(&route.guards, at);
        self.guards_of.entry(route.flow.clone()).or_insert_with(|| route.guards.clone());
    }

    /// Moves a strand's costs so far to the ledger.
    fn settle(&mut self, strand: &mut Strand) {
        let mut cost = std::mem::take(&mut strand.state.cost);
        cost.add_table_misses();
        strand.route.least += cost.fixed[0];
        self.ledger.charge(strand.route.flow.clone(), cost.fixed);
        cost.terms.into_iter().for_each(|(times, counts)| self.charge(strand, times, counts));
    }

    /// Charges `counts` so many `times` whenever a call gets to the strand.
    fn charge(&mut self, strand: &Strand, times: Expr, counts: Counts) {
        let (at, sum) = (strand.state.site(&self.explorer.world), Sum::of(times));
        let flow = match &times.op {
            _ if self.can_write(&strand.state, times) => self.times(strand, times),
            Op::NamedCost(name) => {
                let function = name.rsplit_once('_').map_or("", |parts| parts.0).to_owned();
                let size = self.counter(&strand.route, CounterKind::Size(function), at, false);
                self.times(strand, times.with_args(&[size]))
            }
            _ if sum.terms[0].0 != times => {
                let scaled =
                    |factor| counts.map(|count| count.wrapping_mul(to_signed(factor, sum.width)));
                self.ledger.charge(strand.route.flow.clone(), scaled(sum.constant));
                return sum
                    .terms
                    .iter()
                    .for_each(|&(term, factor)| self.charge(strand, term, scaled(factor)));
            }
            _ => {
                let name = self.explorer.world.names.get(&times).cloned();
                let kind =
                    CounterKind::Total(name.unwrap_or_else(|| format!("charge_{}", times.id)));
                let total = self.counter(&strand.route, kind, at, false);
                self.ledger.term(Term::Counter(total))
            }
        };
        self.ledger.charge(flow, counts);
    }

    /// The strand's flow, multiplied by a value of the inputs.
    fn times(&mut self, Strand { state, route }: &Strand, factor: Expr) -> Flow {
        let mut flow = Flow::default();
        if let Some(factor) = factor.value() {
            flow.add(&route.flow, factor as i64);
            return flow;
        }
        flow = if self.regions.is_empty() {
            self.ledger.holds(&route.guards)
        } else {
            route.flow.clone()
        };
        self.ledger.term(Term::Times { flow, factor, facts: state.facts.clone() })
    }

    fn counter(&mut self, route: &Route, kind: CounterKind, at: u64, is_flag: bool) -> Expr {
        let calls = route.links.iter().map(|link| link.site).collect();
        self.explorer.world.counter(Counter { kind, at, calls, is_flag })
    }

    /// Whether an interface can work `value` out from its arguments, in a text of readable length.
    fn can_write(&mut self, state: &State, value: Expr) -> bool {
        value.untracked.is_none()
            && !value.has_unspecified
            && value.nodes().len() <= MAX_WRITTEN_NODES
            && self.explorer.rehearse(self.call, |printer| printer.can_write(state, value))
    }

    /// Records that a strand goes no further.
    fn end(&mut self, route: &Route, stop: Stop) {
        match stop {
            Stop::Crashed(_) if !self.regions.is_empty() => {
                self.ledger.rule_out(route.flow.clone())
            }
            stop => self.ledger.end(route.guards.clone(), stop),
        }
    }
}
