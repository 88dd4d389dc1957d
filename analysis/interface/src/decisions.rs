//! Merges the tree of a symbolic analysis, whose conditions are arbitrary and whose formulas are
//! exact.
//!
//! It merges the two sides of a condition if they have the same shape. It also merges one side with
//! a matching side of the next condition, by joining the two conditions with `or`.

use std::fmt;
use std::ops::Not;

use crate::merge::Merger;
use crate::{Case, Input, Leaf, Node, Test};

/// Listing the resolutions takes one merge for each, so it stops after merging this many leaves in
/// all. A leaf counts once more for each pair of its variables.
const MAX_LISTING_LEAVES: usize = 20_000;
/// Greater resolutions are not listed: they only reflect how long an unbounded loop can run.
const MAX_LISTED: u64 = 100_000_000;

/// A condition in Python. Its parts are evaluated in order, with short-circuiting.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// A single test. Both texts bind at least as tightly as `not`, so neither needs brackets.
    Atom {
        /// The text of the condition.
        holds: String,
        /// The text of its negation.
        fails: String,
    },
    /// A conjunction.
    All(Vec<Self>),
    /// A disjunction.
    Any(Vec<Self>),
}

impl Condition {
    /// The conjunction of `parts`, with nested conjunctions flattened.
    pub fn all(parts: Vec<Self>) -> Self {
        let flat = parts
            .into_iter()
            .flat_map(|part| if let Self::All(parts) = part { parts } else { vec![part] });
        <[Self; 1]>::try_from(Vec::from_iter(flat)).map_or_else(Self::All, |[only]| only)
    }

    /// The text of `first and self`, for a `first` that binds at least as tightly as `and`.
    pub fn after(self, first: String) -> String {
        Self::all(vec![Self::Atom { fails: format!("not ({first})"), holds: first }, self])
            .to_string()
    }

    fn or(self, other: Self) -> Self {
        !Self::all(vec![!self, !other])
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Atom { holds, fails } => Self::Atom { holds: fails, fails: holds },
            Self::All(parts) => Self::Any(parts.into_iter().map(Self::not).collect()),
            Self::Any(parts) => Self::All(parts.into_iter().map(Self::not).collect()),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |part: &Self| {
            if matches!(part, Self::Atom { .. }) { part.to_string() } else { format!("({part})") }
        };
        match self {
            Self::Atom { holds, .. } => f.write_str(holds),
            Self::All(parts) => f.write_str(&Vec::from_iter(parts.iter().map(part)).join(" and ")),
            Self::Any(parts) => f.write_str(&Vec::from_iter(parts.iter().map(part)).join(" or ")),
        }
    }
}

/// A function's paths as a binary tree, before any are merged.
pub enum DecisionTree {
    /// A condition, the subtree for when it holds, and the subtree for when it does not.
    Fork(Condition, Box<Self>, Box<Self>),
    /// The end of a path: a leaf or an unknown.
    End(Node),
}

/// A tree that is being merged. Each end keeps the original ends that it replaces, and further
/// merges are judged against those, so that errors do not add up.
#[derive(Clone)]
enum MergedTree<'a> {
    Fork(Condition, Box<[Self; 2]>),
    End(Vec<&'a Node>, Node),
}

impl DecisionTree {
    fn ends(&self) -> Vec<&Node> {
        match self {
            Self::Fork(_, then, otherwise) => [then.ends(), otherwise.ends()].concat(),
            Self::End(end) => vec![end],
        }
    }

    /// The formulas of the paths that return.
    pub fn leaves(&self) -> Vec<&Leaf> {
        self.ends().into_iter().filter_map(Node::as_leaf).collect()
    }

    /// The tree with all that differs by less than `resolution` merged.
    pub fn merged(&self, resolution: u64) -> Node {
        self.join(&mut Merger::exact(resolution)).into_node()
    }

    /// The resolutions at which the tree gets coarser. For a large tree, only the first few.
    pub fn resolutions(&self) -> Vec<u64> {
        let variables = |leaf: &&Leaf| leaf.variables.len().pow(2);
        let size = self.ends().len() + self.leaves().iter().map(variables).sum::<usize>();
        Merger::exact(1)
            .coarser(1 + MAX_LISTING_LEAVES / size, |merger| self.join(merger).into_node())
            .take_while(|&resolution| resolution <= MAX_LISTED)
            .collect()
    }

    fn join(&self, merger: &mut Merger) -> MergedTree<'_> {
        match self {
            Self::End(end) => {
                MergedTree::End(vec![end], merger.one_leaf(&[end]).unwrap_or_else(|| end.clone()))
            }
            Self::Fork(condition, then, otherwise) => {
                let sides = [then.join(merger), otherwise.join(merger)];
                fork(merger, condition.clone(), sides)
            }
        }
    }
}

fn fork<'a>(
    merger: &mut Merger,
    condition: Condition,
    sides: [MergedTree<'a>; 2],
) -> MergedTree<'a> {
    if let Some(both) = unite(merger, &sides[0], &sides[1]) {
        return both;
    }
    let condition_of_side = |condition: &Condition, side| {
        if side == 0 { condition.clone() } else { !condition.clone() }
    };
    for (own, theirs) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        if let MergedTree::Fork(next, after) = &sides[1 - own]
            && let Some(both) = unite(merger, &sides[own], &after[theirs])
        {
            return fork(
                merger,
                condition_of_side(&condition, own).or(condition_of_side(next, theirs)),
                [both, after[1 - theirs].clone()],
            );
        }
    }
    MergedTree::Fork(condition, sides.into())
}

/// One tree that can replace both, if they have the same conditions and their leaves can be merged.
fn unite<'a>(
    merger: &mut Merger,
    one: &MergedTree<'a>,
    other: &MergedTree<'a>,
) -> Option<MergedTree<'a>> {
    match (one, other) {
        (MergedTree::End(_, end @ Node::Unknown(_)), MergedTree::End(_, same)) if end == same => {
            Some(one.clone())
        }
        (MergedTree::End(one, _), MergedTree::End(other, _)) => {
            let ends = [&one[..], other].concat();
            merger.one_leaf(&ends).map(|leaf| MergedTree::End(ends, leaf))
        }
        (MergedTree::Fork(condition, sides), MergedTree::Fork(other, others)) => {
            let first =
                if condition == other { 0 } else { (!condition.clone() == *other).then_some(1)? };
            let sides = [
                unite(merger, &sides[0], &others[first])?,
                unite(merger, &sides[1], &others[1 - first])?,
            ];
            Some(MergedTree::Fork(condition.clone(), sides.into()))
        }
        _ => None,
    }
}

impl MergedTree<'_> {
    fn size(&self) -> usize {
        if let Self::Fork(_, sides) = self { sides.iter().map(Self::size).sum() } else { 1 }
    }

    /// Nests the smaller side of each condition, which keeps the depth logarithmic.
    fn into_node(mut self) -> Node {
        let mut cases = Vec::new();
        loop {
            match self {
                Self::End(_, end) if cases.is_empty() => return end,
                Self::End(_, end) => {
                    return Node::Branch { input: Input::Arguments, cases, otherwise: end.into() };
                }
                Self::Fork(mut condition, mut sides) => {
                    if sides[0].size() > sides[1].size() {
                        sides.reverse();
                        condition = !condition;
                    }
                    let [then, otherwise] = *sides;
                    cases.push(Case {
                        test: Test::Holds(condition.to_string()),
                        then: then.into_node(),
                    });
                    self = otherwise;
                }
            }
        }
    }
}
