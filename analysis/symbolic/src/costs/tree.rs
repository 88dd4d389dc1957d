//! Turns paths into a tree of Python conditions and formulas.

use std::collections::{BTreeMap, BTreeSet};

use concord_analysis_interface::{
    Cost, DecisionTree, Growth, Input, Leaf, Metric, Node, Variable, percentile,
};

use super::capture::{Packet, Traffic};
use crate::expr::{Expr, Op, SourceKind, Sum, to_signed};
use crate::machine::{Counts, PathCost, Stop};
use crate::path::{Divergence, Path, next_divergence};
use crate::stand_ins;
use crate::text::Printer;

pub(super) struct TreeBuilder<'a, 'b, 'program> {
    pub(super) printer: &'a mut Printer<'b, 'program>,
    /// Why some conditions or formulas could not be written.
    pub(super) gaps: Vec<String>,
}

impl TreeBuilder<'_, '_, '_> {
    /// The tree for every input. `paths` share their first `from` decisions.
    pub(super) fn general(&mut self, paths: &[&Path], from: usize) -> DecisionTree {
        let Some(divergence) = next_divergence(paths, from) else {
            return DecisionTree::End(self.ending(paths[0]));
        };
        self.fork(&divergence, |builder, side| {
            builder.general(&divergence.sides[side], divergence.depth + 1)
        })
    }

    /// The tree for a capture. It branches as long as the arguments alone decide, and then gives
    /// the percentile of the packets that reach that point.
    pub(super) fn deployed(
        &mut self,
        paths: &[&Path],
        from: usize,
        traffic: &Traffic,
        packets: &[&Packet],
        level: f64,
    ) -> DecisionTree {
        if packets.is_empty() {
            return DecisionTree::End(Node::Unknown("the capture has no such packet".to_owned()));
        }
        let condition = |divergence: &Divergence<'_>| {
            divergence.sides[0][0].state.decisions[divergence.depth].condition
        };
        let Some(divergence) = next_divergence(paths, from)
            .filter(|divergence| self.is_of_arguments(condition(divergence), traffic))
        else {
            self.note_guesses(paths, traffic);
            let estimate = paths
                .iter()
                .filter(|path| path.stop == Some(Stop::Returned))
                .map(|path| (path.state.cost.fixed[2] as f64, 1.0));
            return DecisionTree::End(Node::Leaf(self.at_percentile(
                packets,
                level,
                percentile(estimate, level),
            )));
        };
        let sides: (Vec<_>, Vec<_>) =
            packets.iter().partition(|packet| packet.input.holds(condition(&divergence)));
        self.fork(&divergence, |builder, side| {
            builder.deployed(
                &divergence.sides[side],
                divergence.depth + 1,
                traffic,
                [&sides.0, &sides.1][side],
                level,
            )
        })
    }

    /// A concrete run picks arbitrary addresses, and arbitrary values for the unknowns of
    /// contracts. Records a gap if these paths depend on either.
    fn note_guesses(&mut self, paths: &[&Path], traffic: &Traffic) {
        let world = &self.printer.world;
        let mut gaps = BTreeSet::new();
        for Path { state, stop } in paths {
            if let Some(Stop::Unspecified(why)) = stop {
                gaps.insert(why.clone());
            }
            let conditions = state.decisions.iter().map(|decision| decision.condition);
            let nodes =
                conditions.chain(state.cost.terms.iter().map(|term| term.0)).flat_map(Expr::nodes);
            let names = nodes
                .filter(|node| node.args.is_empty())
                .filter_map(|node| world.unknown_name(node));
            gaps.extend(names.filter(|&name| traffic.guessed.contains(name)).map(|name| {
                format!("the cost depends on `{name}`, which the capture does not give, and the least was taken")
            }));
        }
        self.gaps.extend(gaps);
    }

    /// The leaf for a percentile of `packets`. Named costs have no values to sort by, so packets
    /// are ranked by the defaults, and the leaf is the formula of the packet at that rank.
    fn at_percentile(&mut self, packets: &[&Packet], level: f64, misses: Option<f64>) -> Leaf {
        let own = percentiles(packets, level, misses);
        if packets.iter().all(|packet| packet.cost.terms.is_empty()) {
            return own;
        }
        let estimate = |packet: &Packet| stand_ins::estimate(&packet.cost) as f64;
        let wanted = percentile(packets.iter().map(|packet| (estimate(packet), 1.0)), level);
        let typical = packets.iter().find(|packet| Some(estimate(packet)) == wanted);
        let mut cost = typical.expect("a percentile is one of the values").cost.clone();
        cost.fixed[2] = misses.unwrap_or(0.0) as i64;
        let mut leaf = Leaf { samples: own.samples, ..self.leaf(&cost, 0) };
        for (metric, cost) in &mut leaf.costs {
            (cost.least, cost.most) = (own.costs[metric].least, own.costs[metric].most);
        }
        leaf
    }

    fn is_of_arguments(&self, condition: Expr, traffic: &Traffic) -> bool {
        condition.nodes().into_iter().all(|node| match node.op {
            Op::Read(source) => source.id == traffic.object,
            Op::Variable { source, .. } if source.kind != SourceKind::Index => {
                self.printer.is_argument(source.id)
            }
            _ => true,
        })
    }

    fn fork(
        &mut self,
        divergence: &Divergence<'_>,
        mut side: impl FnMut(&mut Self, usize) -> DecisionTree,
    ) -> DecisionTree {
        let state = &divergence.sides[0][0].state;
        let decision = state.decisions[divergence.depth];
        self.printer.enter(state, decision.facts);
        let condition = self.printer.condition(decision.condition);
        match self.failure(decision.at) {
            Some(unknown) => DecisionTree::End(unknown),
            None => DecisionTree::Fork(condition, side(self, 0).into(), side(self, 1).into()),
        }
    }

    fn failure(&mut self, site: u64) -> Option<Node> {
        let why = self.printer.failure(site)?;
        self.gaps.push(why.clone());
        Some(Node::Unknown(why))
    }

    fn ending(&mut self, path: &Path) -> Node {
        if let Some(why) = path.stop.as_ref().and_then(Stop::reason) {
            return Node::Unknown(why.to_owned());
        }
        self.printer.enter(&path.state, path.state.facts.conditions.len());
        let leaf = self.leaf(&path.state.cost, path.state.uncertainty);
        self.failure(path.state.ip).unwrap_or(Node::Leaf(leaf))
    }

    fn leaf(&mut self, path_cost: &PathCost, uncertainty: u64) -> Leaf {
        let mut flat = PathCost { fixed: path_cost.fixed, ..PathCost::default() };
        path_cost.terms.iter().for_each(|&(times, counts)| self.flatten(&mut flat, times, counts));
        let mut fixed = PathCost { fixed: flat.fixed, ..PathCost::default() };
        let (mut terms, mut named) = (Vec::<(Variable, Counts)>::new(), Vec::new());
        for (times, counts) in flat.terms.into_iter().filter(|term| term.1 != [0; 3]) {
            let (least, most) = self.printer.bounds(times);
            if least == most {
                fixed.add(Expr::word(least), counts);
                continue;
            }
            let input = Input::Term(self.printer.factor(times));
            named.extend(times.has_named_cost().then(|| input.clone()));
            match terms.iter_mut().find(|term| term.0.input == input) {
                Some(term) => {
                    term.1 = std::array::from_fn(|metric| term.1[metric] + counts[metric])
                }
                None => terms.push((
                    Variable {
                        input,
                        growth: Growth::Linear,
                        least,
                        most,
                        mean: (least as f64).midpoint(most as f64),
                    },
                    counts,
                )),
            }
        }
        let cost = |metric: usize| {
            let constant = fixed.fixed[metric] as f64;
            let ends = |(variable, counts): &(Variable, Counts)| {
                [variable.least, variable.most].map(|value| value as f64 * counts[metric] as f64)
            };
            let own = terms.iter().filter(|term| !named.contains(&term.0.input));
            let (least, most) =
                own.map(ends).fold((constant, constant), |(least, most), [a, b]| {
                    (least + a.min(b), most + a.max(b))
                });
            // Adding up each term's least value can go too low, since terms are correlated. Loops
            // never cost less than zero, so the fixed cost is a lower bound.
            let least = least.max(path_cost.fixed[metric] as f64);
            Cost {
                constant,
                coefficients: terms.iter().map(|term| term.1[metric] as f64).collect(),
                least,
                most,
                uncertainty,
                error: None,
            }
        };
        let costs = Metric::SYMBOLIC.into_iter().zip((0..).map(cost)).collect();
        Leaf { samples: 1, variables: terms.into_iter().map(|term| term.0).collect(), costs }
    }

    /// Multiplies out a sum that does not wrap around, so that `3*(n - 1)` reads as `3*n - 3`.
    fn flatten(&mut self, flat: &mut PathCost, times: Expr, counts: Counts) {
        let whole = times.narrowest();
        let is_flat = matches!(whole.op, Op::Sum(..))
            && whole
                .args
                .iter()
                .all(|term| !term.is_signed() || self.printer.entails(!term.sign()))
            && self.printer.fits(whole, false);
        let sum = Sum::of(whole);
        if !is_flat || sum.terms[0].0 == whole {
            return flat.add(times, counts);
        }
        let scaled = |factor| counts.map(|count| count.wrapping_mul(to_signed(factor, sum.width)));
        flat.add(Expr::word(1), scaled(sum.constant));
        sum.terms
            .iter()
            .for_each(|&(term, factor)| self.flatten(flat, term.extend(64, false), scaled(factor)));
    }
}

/// A concrete run cannot tell which addresses vary, so `misses` comes from the paths.
fn percentiles(packets: &[&Packet], level: f64, misses: Option<f64>) -> Leaf {
    let cost = |metric: usize| {
        let at = |level| {
            percentile(packets.iter().map(|packet| (packet.cost.fixed[metric] as f64, 1.0)), level)
                .expect("there is a packet")
        };
        let [constant, least, most] = if Metric::SYMBOLIC[metric] == Metric::Misses {
            [misses.unwrap_or(0.0); 3]
        } else {
            [level, 0.0, 100.0].map(at)
        };
        Cost { constant, coefficients: Vec::new(), least, most, uncertainty: 0, error: None }
    };
    let costs: BTreeMap<_, _> = Metric::SYMBOLIC.into_iter().zip((0..).map(cost)).collect();
    Leaf { samples: packets.len(), variables: Vec::new(), costs }
}
