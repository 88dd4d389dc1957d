//! Finds the range that a binary search halves, which bounds its turns by a logarithm.

use crate::expr::{Expr, Op};
use crate::machine::{State, VECTORS};
use crate::solver::Solver;
use crate::summary::Turn;

/// A comparison that keeps a loop going.
struct Test {
    comparison: Expr,
    is_negated: bool,
    /// The register that holds each operand, unless that is a constant.
    registers: [Option<usize>; 2],
}

impl Test {
    fn new(condition: Expr, head: &State, end: &State) -> Option<Self> {
        let comparison = condition.negated().unwrap_or(condition);
        let (Op::Eq | Op::Less { .. }, &[a, b]) = (&comparison.op, &comparison.args[..]) else {
            return None;
        };
        let register = |value: Expr| {
            let holds_it = |&index: &usize| {
                end.registers[index].resize(value.width, false) == value
                    && head.registers[index].untracked.is_some()
            };
            // A register that only has a copy is written before it is read, and so is not in `value`.
            let is_read = |&index: &usize| comparison.nodes().contains(&head.registers[index]);
            let all = (0..VECTORS).filter(holds_it);
            value.value().map(|_| None).or_else(|| all.max_by_key(is_read).map(Some))
        };
        Some(Self {
            comparison,
            is_negated: comparison != condition,
            registers: [register(a)?, register(b)?],
        })
    }

    /// Whether it holds in that state, and how many values are then left between its operands.
    fn range(&self, state: &State) -> (Expr, Expr) {
        let [a, b] = [0, 1].map(|side| {
            let own = self.comparison.args[side];
            self.registers[side]
                .map_or(own, |index| state.registers[index].resize(own.width, false))
        });
        let holds = self.comparison.with_args(&[a, b]);
        match (&self.comparison.op, self.is_negated) {
            (Op::Eq, true) => (!holds, a - b),
            (Op::Less { .. }, false) => (holds, b - a),
            (Op::Less { .. }, true) => (!holds & !(a - b).plus(1).is_zero(), (a - b).plus(1)),
            _ => (Expr::truth(false), a),
        }
    }
}

/// A value on entry that is at least halved in each turn, and is never zero at the loop's head. So
/// there are at most as many turns as it has bits.
pub(super) fn measure(
    solver: &mut Solver,
    entry: &State,
    head: &State,
    turns: &[Turn],
) -> Option<Expr> {
    let last = turns.first()?;
    let test = Test::new(*last.conditions.last()?, head, &last.end)?;
    let ((starts, first), (holds, before)) = (test.range(entry), test.range(head));
    let starts = solver.entails(&entry.facts.conditions, starts);
    let halves = |Turn { end, .. }: &Turn| {
        let (goes_on, after) = test.range(end);
        let (half, facts) = (
            before.shift_right(before.like(1), false),
            [&end.facts.conditions[..], &[holds]].concat(),
        );
        // The usual two halves need no solver, which is slow at 64-bit sums.
        let is_usual = [half, (before - half).plus(u64::MAX)].contains(&after);
        solver.entails(&facts, goes_on) && (is_usual || solver.entails(&facts, !half.below(after)))
    };
    (starts && turns.iter().all(halves)).then(|| first.extend(64, false))
}
