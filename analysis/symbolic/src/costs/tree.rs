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

/// One term of a formula, in Python.
pub(super) struct Summand {
    pub(super) text: String,
    pub(super) least: u64,
    pub(super) most: u64,
    pub(super) counts: Counts,
    /// Whether it has a named cost in it, and so is left out of a range.
    pub(super) is_named: bool,
}

impl Summand {
    pub(super) fn new(text: String, least: u64, most: u64) -> Self {
        Self { text, least, most, counts: [0; 3], is_named: false }
    }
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

    pub(super) fn failure(&mut self, site: u64) -> Option<Node> {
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

    fn leaf(&mut self, cost: &PathCost, uncertainty: u64) -> Leaf {
        let (fixed, summands) = self.summands(cost);
        // Loops never cost less than zero, so the fixed cost is a lower bound.
        self.leaf_of(fixed, summands, cost.fixed, uncertainty)
    }

    /// The constant part of a cost, and the others.
    pub(super) fn summands(&mut self, cost: &PathCost) -> (Counts, Vec<Summand>) {
        let mut flat = PathCost { fixed: cost.fixed, ..PathCost::default() };
        cost.terms.iter().for_each(|&(times, counts)| self.flatten(&mut flat, times, counts));
        let (mut fixed, mut summands) =
            (PathCost { fixed: flat.fixed, ..PathCost::default() }, Vec::new());
        for (times, counts) in flat.terms.into_iter().filter(|term| term.1 != [0; 3]) {
            match self.printer.bounds(times) {
                (least, most) if least == most => fixed.add(Expr::word(least), counts),
                (least, most) => {
                    let text = self.printer.factor(times);
                    summands.push(Summand {
                        text,
                        least,
                        most,
                        counts,
                        is_named: times.has_named_cost(),
                    });
                }
            }
        }
        (fixed.fixed, summands)
    }

    /// No cost is below `floor`. Adding up each term's least value can go lower, since terms are
    /// correlated.
    pub(super) fn leaf_of(
        &self,
        mut fixed: Counts,
        summands: Vec<Summand>,
        floor: Counts,
        uncertainty: u64,
    ) -> Leaf {
        let mut terms = Vec::<Summand>::new();
        for summand in summands {
            let sum = match terms.iter_mut().find(|term| term.text == summand.text) {
                _ if summand.text == "1" => &mut fixed,
                Some(term) => &mut term.counts,
                None => {
                    terms.push(summand);
                    continue;
                }
            };
            *sum = std::array::from_fn(|metric| sum[metric] + summand.counts[metric]);
        }
        terms.retain(|term| term.counts != [0; 3]);
        let cost = |metric: usize| {
            let constant = fixed[metric] as f64;
            let ends = |term: &Summand| {
                [term.least, term.most].map(|value| value as f64 * term.counts[metric] as f64)
            };
            let own = terms.iter().filter(|term| !term.is_named);
            let (least, most) =
                own.map(ends).fold((constant, constant), |(least, most), [a, b]| {
                    (least + a.min(b), most + a.max(b))
                });
            Cost {
                constant,
                coefficients: terms.iter().map(|term| term.counts[metric] as f64).collect(),
                least: least.max(floor[metric] as f64),
                most,
                uncertainty,
                error: None,
                spread: None,
            }
        };
        let costs = Metric::SYMBOLIC.into_iter().zip((0..).map(cost)).collect();
        let variable = |Summand { text, least, most, .. }| Variable {
            input: Input::Term(text),
            growth: Growth::Linear,
            least,
            most,
            mean: (least as f64).midpoint(most as f64),
        };
        Leaf {
            samples: 1,
            variables: terms.into_iter().map(variable).collect(),
            costs,
            waits: Vec::new(),
        }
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
        Cost {
            constant,
            coefficients: Vec::new(),
            least,
            most,
            uncertainty: 0,
            error: None,
            spread: None,
        }
    };
    let costs: BTreeMap<_, _> = Metric::SYMBOLIC.into_iter().zip((0..).map(cost)).collect();
    Leaf { samples: packets.len(), variables: Vec::new(), costs, waits: Vec::new() }
}
