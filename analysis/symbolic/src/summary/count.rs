//! How often a loop comes back to its head.

use super::Turn;
use crate::expr::{Assignment, Expr, Op, Sum, to_signed};
use crate::solver::Solver;

/// The solver is told exactly how the first this many turns behave. So a witness with no more turns
/// than this really takes its path.
pub(crate) const EXACT_TURNS: u64 = 3;
/// A loop that shifts a value in each turn has emptied it after this many.
const MAX_SHIFTS: u64 = 64;

pub(crate) struct Count {
    pub(crate) turns: Expr,
    /// An upper bound on `turns`, in closed form.
    pub(crate) limit: Expr,
    /// False if `limit` is only the index's own maximum.
    pub(crate) is_bounded: bool,
    /// Facts about `turns` for the solver, which does not run loops.
    pub(crate) facts: Vec<Expr>,
    /// Whether the turn after the counted ones is proved to leave the loop.
    pub(crate) is_certain: bool,
}

impl Count {
    /// Counts a loop's turns, and removes from each of `turns` the conditions that hold throughout.
    /// `None` if the loop may never end.
    pub(crate) fn of(
        solver: &mut Solver,
        facts: &[Expr],
        index: Expr,
        turns: &mut [Turn],
    ) -> Option<Self> {
        let most = Expr::word(index.most);
        let is_common =
            |condition: &Expr| turns.iter().all(|turn| turn.conditions.contains(condition));
        let common: Vec<_> = turns
            .first()
            .map(|turn| turn.conditions.iter().copied().filter(is_common).collect())
            .unwrap_or_default();
        let mut limits: Vec<_> = common
            .iter()
            .filter_map(|&condition| first_failure(solver, facts, index, condition))
            .collect();
        // Drop each limit that is proved to be no less than another. Bounds checks give many such
        // limits.
        for index in (0..limits.len()).rev() {
            let (own, is_certain) = limits.remove(index);
            if !limits.iter().any(|other| other.1 && solver.entails(facts, !own.below(other.0))) {
                limits.insert(index, (own, is_certain));
            }
        }
        let is_certain = limits.iter().all(|limit| limit.1);
        let closed = limits
            .into_iter()
            .map(|limit| limit.0)
            .reduce(|one, other| one.below(other).choose(one, other));

        let within = [facts, &[index.below(closed.unwrap_or(most))]].concat();
        turns.iter_mut().for_each(|turn| {
            turn.conditions.retain(|&condition| !solver.entails(&within, condition))
        });
        let goes_on =
            Expr::any(turns.iter().map(|turn| Expr::all(turn.conditions.iter().copied())));
        let at = |turn: Expr| goes_on.substitute(index, turn);
        let searches = || {
            goes_on.untracked.is_some()
                || goes_on
                    .nodes()
                    .iter()
                    .any(|node| matches!(node.op, Op::Read(_)) && node.depends_on(index))
        };
        let (limit, must_fail) = match closed {
            _ if turns.is_empty() => (Expr::word(0), true),
            Some(limit) => (limit, false),
            None if searches() => (most, true),
            None if solver.entails(facts, !at(Expr::word(MAX_SHIFTS))) => {
                (Expr::word(MAX_SHIFTS), true)
            }
            None => return None,
        };
        if closed.is_some() && solver.entails(&within, goes_on) {
            return Some(Self {
                turns: limit,
                limit,
                is_bounded: true,
                facts: Vec::new(),
                is_certain,
            });
        }

        let count = Expr::plain(Op::First, 64, &[index, limit, !goes_on]);
        let mut facts =
            vec![!limit.below(count), !at(count) | count.equals(limit) & Expr::truth(!must_fail)];
        // An untracked value differs from turn to turn, so it gives no facts about earlier turns.
        if goes_on.untracked.is_none() {
            facts.push(count.is_zero() | at(count.plus(u64::MAX)));
            facts
                .extend((0..EXACT_TURNS).map(Expr::word).map(|turn| !turn.below(count) | at(turn)));
        }
        Some(Self {
            turns: count,
            limit,
            is_bounded: closed.is_some() || limit != most,
            facts,
            is_certain,
        })
    }
}

/// The first index at which `condition`, a comparison with a counter, does not hold. It is proved
/// to hold before that, and the flag says whether it is also proved to fail there.
fn first_failure(
    solver: &mut Solver,
    facts: &[Expr],
    index: Expr,
    condition: Expr,
) -> Option<(Expr, bool)> {
    let comparison = condition.negated().unwrap_or(condition);
    let (&[a, b], is_negated) = (&comparison.args[..], comparison != condition) else {
        return None;
    };
    let is_counter = |node: &Expr| {
        !matches!(node.op, Op::Read(_) | Op::ConstantTable(_) | Op::First | Op::Total)
            || !node.depends_on(index)
    };
    if !condition.depends_on(index) || !condition.nodes().iter().all(is_counter) {
        return None;
    }
    let at = |of: Expr, turn: Expr| of.substitute(index, turn);
    let growth = |of: Expr| {
        to_signed(
            Assignment::default().value_of(at(of, Expr::word(2)) - at(of, Expr::word(1))),
            of.width,
        )
    };
    // The distance from the counter to its bound, which shrinks by `step` in each turn.
    let gap = match (&comparison.op, is_negated) {
        (Op::Eq, true) if growth(b - a) < 0 => b - a,
        (Op::Eq | Op::Less { .. }, true) => a - b,
        (Op::Less { .. }, false) => b - a,
        _ => return None,
    };
    let step = u64::try_from(growth(gap).checked_neg()?).ok().filter(|&step| step > 0)?;
    let (gap, starts) = (at(gap, Expr::word(0)), at(condition, Expr::word(0)));
    let divided = |more| gap.extend(64, false).plus(more).divide(Expr::word(step), false);
    let candidates = match (&comparison.op, is_negated) {
        (Op::Eq, _) => [
            Sum::of(gap).divided(step).map_or(divided(0), |exact| exact.extend(64, false)),
            divided(0),
        ],
        (_, true) => [divided(0).plus(1), starts.choose(divided(0).plus(1), Expr::word(0))],
        (_, false) => [
            divided(step - 1),
            starts.choose(
                gap.plus(u64::MAX).extend(64, false).divide(Expr::word(step), false).plus(1),
                Expr::word(0),
            ),
        ],
    };
    let is_short = |count: Expr| !Expr::word(index.most).below(count);
    let mut proved = candidates.into_iter().filter_map(|count| {
        // The exact quotient is wrong only if the array's end wraps around the address space, so
        // exclude that case.
        let is_whole = if comparison.op == Op::Eq && gap.width == 64 {
            !Expr::word(u64::MAX / step).below(count)
        } else {
            Expr::truth(true)
        };
        let holds_before =
            solver.entails(&[facts, &[index.below(count), is_whole]].concat(), condition);
        holds_before.then(|| {
            (count, solver.entails(&[facts, &[is_short(count)]].concat(), !at(condition, count)))
        })
    });
    let first = proved.next()?;
    Some(if first.1 { first } else { proved.next().unwrap_or(first) })
}
