//! From paths, to conditions and formulas in Python.

use std::collections::BTreeMap;

use super::super::expr::{Expr, Kind, Op, Sum, to_signed};
use super::super::machine::{Counts, State, Stop, Tally};
use super::super::path::{Parting, Path, part};
use super::super::text::Printer;
use super::capture::{Packet, Traffic};
use crate::interface::{Cost, Decisions, Growth, Input, Leaf, Metric, Node, Variable};
use crate::measured::percentile;

pub(super) struct Builder<'a, 'b, 'program> {
    pub(super) printer: &'a mut Printer<'b, 'program>,
    /// Why some conditions or formulas could not be written.
    pub(super) gaps: Vec<String>,
}

impl Builder<'_, '_, '_> {
    /// The paths have made `from` decisions alike.
    pub(super) fn general(&mut self, paths: &[&Path], from: usize) -> Decisions {
        let Some(parting) = part(paths, from) else { return Decisions::End(self.ending(paths[0])) };
        self.fork(&parting, |builder, side| {
            builder.general(&parting.sides[side], parting.depth + 1)
        })
    }

    /// The same for as long as the packet alone decides, and then the percentile of the packets that come there.
    pub(super) fn deployed(
        &mut self,
        paths: &[&Path],
        from: usize,
        traffic: &Traffic,
        packets: &[&Packet],
        level: f64,
    ) -> Decisions {
        if packets.is_empty() {
            return Decisions::End(Node::Unknown("the capture has no such packet".to_owned()));
        }
        let condition =
            |parting: &Parting<'_>| parting.sides[0][0].state.decisions[parting.depth].condition;
        let Some(parting) =
            part(paths, from).filter(|parting| self.is_of_arguments(condition(parting), traffic))
        else {
            let estimate = paths
                .iter()
                .filter(|path| path.stop == Some(Stop::Returned))
                .map(|path| path.state.cost.fixed[2] as f64);
            return Decisions::End(Node::Leaf(percentiles(
                packets,
                level,
                percentile(estimate.map(|misses| (misses, 1.0)), level),
            )));
        };
        let sides: (Vec<_>, Vec<_>) =
            packets.iter().partition(|packet| packet.input.holds(condition(&parting)));
        self.fork(&parting, |builder, side| {
            builder.deployed(
                &parting.sides[side],
                parting.depth + 1,
                traffic,
                [&sides.0, &sides.1][side],
                level,
            )
        })
    }

    fn is_of_arguments(&self, condition: Expr, traffic: &Traffic) -> bool {
        condition.nodes().into_iter().all(|node| match node.op {
            Op::Read(source) => source.id == traffic.object,
            Op::Variable { source, .. } if source.kind != Kind::Index => {
                self.printer.is_argument(source.id)
            }
            _ => true,
        })
    }

    fn fork(
        &mut self,
        parting: &Parting<'_>,
        mut side: impl FnMut(&mut Self, usize) -> Decisions,
    ) -> Decisions {
        let state = &parting.sides[0][0].state;
        let decision = state.decisions[parting.depth];
        self.printer.enter(state, decision.facts);
        let condition = self.printer.condition(decision.condition);
        match self.failure(decision.at) {
            Some(unknown) => Decisions::End(unknown),
            None => Decisions::Fork(condition, side(self, 0).into(), side(self, 1).into()),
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
        let leaf = self.leaf(&path.state);
        self.failure(path.state.ip).unwrap_or(Node::Leaf(leaf))
    }

    fn leaf(&mut self, state: &State) -> Leaf {
        let mut flat = Tally { fixed: state.cost.fixed, terms: Vec::new() };
        state.cost.terms.iter().for_each(|&(times, counts)| self.flatten(&mut flat, times, counts));
        let (mut fixed, mut terms) =
            (Tally { fixed: flat.fixed, terms: Vec::new() }, Vec::<(Variable, Counts)>::new());
        for (times, counts) in flat.terms.into_iter().filter(|term| term.1 != [0; 3]) {
            let (least, most) = self.printer.bounds(times);
            if least == most {
                fixed.add(Expr::word(least), counts);
                continue;
            }
            let input = Input::Term(self.printer.factor(times));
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
            let (least, most) =
                terms.iter().map(ends).fold((constant, constant), |(least, most), [a, b]| {
                    (least + a.min(b), most + a.max(b))
                });
            // Terms that cancel are not at opposite ends at once. No loop's turns cost less than nothing.
            let least = least.max(state.cost.fixed[metric] as f64);
            Cost {
                constant,
                coefficients: terms.iter().map(|term| term.1[metric] as f64).collect(),
                least,
                most,
                uncertainty: state.uncertainty,
                error: None,
            }
        };
        let costs = Metric::COUNTED.into_iter().zip((0..).map(cost)).collect();
        Leaf { samples: 1, variables: terms.into_iter().map(|term| term.0).collect(), costs }
    }

    /// Multiplies out a sum that does not wrap around, so that `3*(n - 1)` reads as `3*n - 3`.
    fn flatten(&mut self, flat: &mut Tally, times: Expr, counts: Counts) {
        let whole = times.narrowest();
        let is_flat = matches!(whole.op, Op::Sum(..))
            && whole
                .args
                .iter()
                .all(|term| !term.is_signed() || self.printer.follows(!term.sign()))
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
            percentile(packets.iter().map(|packet| (packet.cost[metric] as f64, 1.0)), level)
                .expect("there is a packet")
        };
        let [constant, least, most] = if Metric::COUNTED[metric] == Metric::Misses {
            [misses.unwrap_or(0.0); 3]
        } else {
            [level, 0.0, 100.0].map(at)
        };
        Cost { constant, coefficients: Vec::new(), least, most, uncertainty: 0, error: None }
    };
    let costs: BTreeMap<_, _> = Metric::COUNTED.into_iter().zip((0..).map(cost)).collect();
    Leaf { samples: packets.len(), variables: Vec::new(), costs }
}
