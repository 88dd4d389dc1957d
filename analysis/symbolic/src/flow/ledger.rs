//! The costs that strands have run up, as a sum of terms.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::expr::{Expr, Op};
use crate::machine::{Counts, Stop};
use crate::solver::Facts;

/// How often something happens in one call: a coefficient for each of some terms, by their indices.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Flow(BTreeMap<usize, i64>);

impl Flow {
    pub(super) fn add(&mut self, other: &Self, times: i64) {
        for (&term, &coefficient) in &other.0 {
            let own = self.0.entry(term).or_default();
            *own = own.wrapping_add(coefficient.wrapping_mul(times));
        }
        self.0.retain(|_, coefficient| *coefficient != 0);
    }
}

#[derive(Clone)]
pub(crate) enum Term {
    /// 1 if all these guards hold, and otherwise 0.
    Holds(Vec<Expr>),
    Counter(Expr),
    /// `factor` may only be evaluated if the flow is not zero, and `facts` hold then.
    Times {
        flow: Flow,
        factor: Expr,
        facts: Facts,
    },
}

enum Entry {
    Cost(Flow, Counts),
    /// No call that returns has this flow.
    RuledOut(Flow),
    /// The function at this address calls itself so often.
    Reentry(u64, Flow),
    End(Vec<Expr>, Stop),
}

/// A point in a ledger's history.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    entries: usize,
    terms: usize,
}

/// A loop that at least halves `measure` in each turn.
pub(crate) struct Halving {
    pub(crate) counter: Expr,
    /// The guards of the loop's entry.
    pub(crate) guards: Vec<Expr>,
    pub(crate) measure: Expr,
}

pub(crate) struct Ledger {
    terms: Vec<Term>,
    by_guards: FxHashMap<Vec<Expr>, usize>,
    /// The terms that follow from others.
    defined: FxHashMap<usize, Flow>,
    entries: Vec<Entry>,
    /// What holds of every call.
    pub(crate) assumed: Facts,
    /// The guards that strands have had, each with the instruction at which the last was added.
    pub(crate) guards: Vec<(Vec<Expr>, u64)>,
    pub(crate) halvings: Vec<Halving>,
    /// The fewest instructions of a call, if any returns.
    pub(crate) least: Option<i64>,
    pub(crate) uncertainty: u64,
}

impl Ledger {
    pub(super) fn new(assumed: Facts) -> Self {
        Self {
            terms: Vec::new(),
            by_guards: FxHashMap::default(),
            defined: FxHashMap::default(),
            entries: Vec::new(),
            assumed,
            guards: Vec::new(),
            halvings: Vec::new(),
            least: None,
            uncertainty: 0,
        }
    }

    pub(super) fn term(&mut self, term: Term) -> Flow {
        self.terms.push(term);
        Flow([(self.terms.len() - 1, 1)].into())
    }

    pub(super) fn holds(&mut self, guards: &[Expr]) -> Flow {
        let index = *self.by_guards.entry(guards.to_vec()).or_insert_with(|| {
            self.terms.push(Term::Holds(guards.to_vec()));
            self.terms.len() - 1
        });
        Flow([(index, 1)].into())
    }

    pub(super) fn name_guards(&mut self, guards: &[Expr], at: u64) {
        self.guards.push((guards.to_vec(), at));
    }

    pub(super) fn charge(&mut self, flow: Flow, counts: Counts) {
        if counts != [0; 3] {
            self.entries.push(Entry::Cost(flow, counts));
        }
    }

    pub(super) fn rule_out(&mut self, flow: Flow) {
        self.entries.push(Entry::RuledOut(flow));
    }

    pub(super) fn reenter(&mut self, function: u64, flow: Flow) {
        self.entries.push(Entry::Reentry(function, flow));
    }

    pub(super) fn end(&mut self, guards: Vec<Expr>, stop: Stop) {
        self.entries.push(Entry::End(guards, stop));
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { entries: self.entries.len(), terms: self.terms.len() }
    }

    pub(super) fn roll_back(&mut self, mark: Mark) {
        self.entries.truncate(mark.entries);
    }

    /// How often `function` has called itself since `mark`.
    pub(super) fn reentries(&self, mark: Mark, function: u64) -> Flow {
        let mut all = Flow::default();
        for entry in &self.entries[mark.entries..] {
            if let Entry::Reentry(own, flow) = entry
                && *own == function
            {
                all.add(flow, 1);
            }
        }
        all
    }

    /// Removes counters that follow from others. `balance` is known to be zero, and so is each flow that
    /// has been ruled out since `mark`. Each such equation is solved for a counter that is newer than `mark`.
    pub(super) fn solve(&mut self, mark: Mark, balance: &Flow) {
        let ruled_out = self.entries[mark.entries..].iter().filter_map(|entry| match entry {
            Entry::RuledOut(flow) => Some(flow.clone()),
            _ => None,
        });
        for zero in Vec::from_iter(ruled_out.chain([balance.clone()])) {
            let mut zero = self.resolved(&zero);
            let is_new = |&(&term, _): &(&usize, &i64)| term >= mark.terms;
            let is_linear = zero
                .0
                .iter()
                .filter(is_new)
                .all(|(&term, _)| matches!(self.terms[term], Term::Counter(_)));
            let last =
                zero.0.iter().filter(is_new).rfind(|(_, coefficient)| coefficient.abs() == 1);
            if let Some((&term, &coefficient)) = last.filter(|_| is_linear) {
                zero.0.remove(&term);
                self.defined.entry(term).or_default().add(&zero, -coefficient);
            }
        }
    }

    /// Says what the one term of `counter` is, unless that is known.
    pub(super) fn define(&mut self, counter: &Flow, value: Flow) {
        let (&term, _) = counter.0.first_key_value().expect("it has a term");
        self.defined.entry(term).or_insert(value);
    }

    /// The flow without the terms that follow from others.
    pub(super) fn resolved(&self, flow: &Flow) -> Flow {
        let mut all = Flow::default();
        for (&term, &coefficient) in &flow.0 {
            let own = self
                .defined
                .get(&term)
                .map_or_else(|| Flow([(term, 1)].into()), |flow| self.resolved(flow));
            all.add(&own, coefficient);
        }
        all
    }

    /// The flow as a number, if all its terms are counters.
    pub(super) fn sum_of_counters(&self, flow: &Flow) -> Option<Expr> {
        flow.0.iter().try_fold(Expr::word(0), |sum, (&term, &times)| match self.terms[term] {
            Term::Counter(counter) => Some(sum + counter.times(times as u64)),
            _ => None,
        })
    }

    /// The terms of a flow, each with its coefficient.
    pub(crate) fn terms_of(&self, flow: &Flow) -> Vec<(&Term, i64)> {
        self.resolved(flow).0.into_iter().map(|(term, times)| (&self.terms[term], times)).collect()
    }

    /// The calls that do not return or are not followed, each by its guards. A call belongs to the
    /// first whose guards hold.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (&[Expr], &Stop)> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::End(guards, stop) => Some((&guards[..], stop)),
            _ => None,
        })
    }

    /// The cost of every other call.
    pub(crate) fn total(&self) -> Vec<(Term, Counts)> {
        let mut sums = BTreeMap::<usize, Counts>::new();
        for entry in &self.entries {
            let Entry::Cost(flow, counts) = entry else { continue };
            for (term, times) in self.resolved(flow).0 {
                add(sums.entry(term).or_default(), *counts, times);
            }
        }
        let (mut conditions, mut others) = (Vec::new(), Vec::<(Term, Counts)>::new());
        for (term, counts) in sums.into_iter().filter(|sum| sum.1 != [0; 3]) {
            match &self.terms[term] {
                Term::Holds(guards) => conditions.push((guards.clone(), counts)),
                // A named cost is written once, for all the calls of its function.
                Term::Times { flow, factor, facts }
                    if matches!(factor.op, Op::NamedCost(_)) && factor.args.is_empty() =>
                {
                    let known = others.iter().position(|other| matches!(&other.0, Term::Times { factor: same, .. } if same == factor));
                    let index = known.unwrap_or_else(|| {
                        let term = Term::Times {
                            flow: Flow::default(),
                            factor: *factor,
                            facts: facts.clone(),
                        };
                        others.push((term, counts.map(i64::signum)));
                        others.len() - 1
                    });
                    if let Term::Times { flow: all, .. } = &mut others[index].0 {
                        all.add(flow, counts.iter().sum());
                    }
                }
                term => others.push((term.clone(), counts)),
            }
        }
        let needed = others.iter().flat_map(|(term, _)| match term {
            Term::Times { flow, .. } => self.terms_of(flow),
            _ => Vec::new(),
        });
        let needed = needed.filter_map(|(term, _)| {
            if let Term::Holds(guards) = term { Some(&guards[..]) } else { None }
        });
        let mut all =
            one_side_each(conditions, needed.chain(self.ends().map(|end| end.0)).collect());
        all.extend(others);
        all
    }
}

fn add(sum: &mut Counts, counts: Counts, times: i64) {
    for (sum, count) in sum.iter_mut().zip(counts) {
        *sum = sum.wrapping_add(count.wrapping_mul(times));
    }
}

/// Rewrites conditional costs so that each branch has one term. That is for the side whose guards are
/// `needed` anyway, or else for the dearer one.
fn one_side_each(
    conditions: Vec<(Vec<Expr>, Counts)>,
    needed: Vec<&[Expr]>,
) -> Vec<(Term, Counts)> {
    let prefixes =
        |guards: &[Expr]| Vec::from_iter((0..=guards.len()).map(|end| guards[..end].to_vec()));
    let mut needed = FxHashSet::from_iter(needed.into_iter().flat_map(prefixes));
    let key = |guards: &[Expr]| (guards.len(), Vec::from_iter(guards.iter().map(|guard| guard.id)));
    let mut open = BTreeMap::from_iter(
        conditions.into_iter().map(|(guards, counts)| (key(&guards), (guards, counts))),
    );
    let mut done = Vec::new();
    while let Some((_, (guards, counts))) = open.pop_last() {
        let Some((&last, before)) = guards.split_last() else {
            done.push((guards, counts));
            continue;
        };
        let opposite = [before, &[!last]].concat();
        let other = open.remove(&key(&opposite)).map_or([0; 3], |other| other.1);
        let mut sides = [(guards.clone(), counts), (opposite, other)];
        sides.sort_by_key(|(guards, counts)| (needed.contains(guards), *counts));
        let [(_, base), (kept, mut extra)] = sides;
        add(&mut extra, base, -1);
        add(&mut open.entry(key(before)).or_insert((before.to_vec(), [0; 3])).1, base, 1);
        if extra != [0; 3] {
            needed.extend(prefixes(&kept));
            done.push((kept, extra));
        }
    }
    done.sort_by_key(|(guards, _)| guards.iter().map(|guard| guard.id).max());
    done.into_iter().map(|(guards, counts)| (Term::Holds(guards), counts)).collect()
}
