//! Writes the sum that joined paths give as a tree: the calls that do not return, and then one formula.

use concord_analysis_interface::{DecisionTree, Node};

use super::tree::{Summand, TreeBuilder};
use crate::expr::{Expr, Op};
use crate::flow::{Flow, Halving, Ledger, Term};
use crate::machine::{Counts, PathCost};
use crate::solver::Facts;

impl TreeBuilder<'_, '_, '_> {
    pub(super) fn joined(&mut self, ledger: &Ledger) -> DecisionTree {
        ledger.guards.iter().for_each(|(guards, at)| self.printer.add_guard(guards, *at));
        self.printer.assume(&ledger.assumed);
        let mut ends = Vec::new();
        for (guards, stop) in ledger.ends() {
            self.gaps.extend(stop.gap().cloned());
            let end = Node::Unknown(stop.reason().expect("only those end a strand").to_owned());
            let condition = (!guards.is_empty()).then(|| self.printer.condition(all(guards)));
            ends.push((condition, DecisionTree::End(end)));
        }
        let formula = match ledger.least {
            Some(least) => self.formula(ledger, least),
            None => ends.pop().expect("a strand ends somehow").1,
        };
        ends.into_iter().rfold(formula, |rest, (condition, end)| match condition {
            Some(condition) => DecisionTree::Fork(condition, end.into(), rest.into()),
            None => end,
        })
    }

    fn formula(&mut self, ledger: &Ledger, least: i64) -> DecisionTree {
        let (mut fixed, mut summands) = ([0; 3], Vec::new());
        for (term, counts) in ledger.total() {
            match &term {
                Term::Holds(guards) if guards.is_empty() => fixed = counts,
                Term::Times { flow, factor, facts } => {
                    summands.extend(self.product(ledger, flow, (*factor, facts), counts));
                }
                _ => summands.push(Summand { counts, ..self.term(ledger, &term) }),
            }
        }
        for Halving { counter, guards, measure } in &ledger.halvings {
            self.printer.assume(&ledger.assumed);
            let mut most = format!("{}.bit_length()", self.printer.factor(*measure));
            if !guards.is_empty() {
                most += &format!(" if {} else 0", self.printer.factor(all(guards)));
            }
            self.printer.bound_counter(*counter, most);
        }
        let leaf = self.leaf_of(fixed, summands, [least, 0, 0], ledger.uncertainty);
        let entry = self.printer.world.program.entry;
        DecisionTree::End(self.failure(entry).unwrap_or(Node::Leaf(leaf)))
    }

    /// The summands of `counts`, times a flow, times a factor of which some facts hold.
    fn product(
        &mut self,
        ledger: &Ledger,
        flow: &Flow,
        (factor, facts): (Expr, &Facts),
        counts: Counts,
    ) -> Vec<Summand> {
        let times = self.flow(ledger, flow);
        self.printer.assume(facts);
        let (fixed, mut summands) =
            self.summands(&PathCost { terms: vec![(factor, counts)], ..PathCost::default() });
        let is_safe = matches!(factor.op, Op::NamedCost(_)) && factor.args.is_empty();
        for own in summands.iter_mut().filter(|_| times.text != "1") {
            own.text = match (&own.text, &times.text) {
                (own, times) if is_safe => format!("({times}*{own})"),
                (own, flag) if times.most == 1 => format!("({own} if {flag} else 0)"),
                (own, times) => format!("({times}*{own} if {times} else 0)"),
            };
            (own.least, own.most) = (0, own.most.saturating_mul(times.most));
        }
        summands.push(Summand { counts: fixed, ..times });
        summands
    }

    /// A flow as one summand, as yet without counts.
    fn flow(&mut self, ledger: &Ledger, flow: &Flow) -> Summand {
        let mut parts = Vec::from_iter(
            ledger.terms_of(flow).into_iter().map(|(term, times)| (self.term(ledger, term), times)),
        );
        if let [(_, 1)] = parts[..] {
            return parts.remove(0).0;
        }
        let text = |(part, times): &(Summand, i64)| match (&part.text[..], times) {
            ("1", _) => times.to_string(),
            (text, 1) => text.to_owned(),
            (text, -1) => format!("-{text}"),
            (text, _) => format!("{times}*{text}"),
        };
        let most =
            parts.iter().map(|(part, times)| part.most.saturating_mul(*times.max(&0) as u64));
        let sum = Vec::from_iter(parts.iter().map(text)).join(" + ").replace(" + -", " - ");
        Summand::new(
            format!("({})", if sum.is_empty() { "0" } else { &sum }),
            0,
            most.fold(0, u64::saturating_add),
        )
    }

    fn term(&mut self, ledger: &Ledger, term: &Term) -> Summand {
        self.printer.assume(&ledger.assumed);
        match term {
            Term::Holds(guards) => {
                Summand::new(self.printer.factor(all(guards)), guards.is_empty().into(), 1)
            }
            Term::Counter(counter) => Summand::new(self.printer.factor(*counter), 0, counter.most),
            Term::Times { flow, factor, facts } => {
                let times = self.flow(ledger, flow);
                self.printer.assume(facts);
                let (own, most) =
                    (self.printer.factor(*factor), times.most.saturating_mul(factor.most));
                Summand::new(format!("({0}*{own} if {0} else 0)", times.text), 0, most)
            }
        }
    }
}

fn all(guards: &[Expr]) -> Expr {
    Expr::all(guards.iter().copied())
}
