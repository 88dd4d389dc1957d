//! Makes a tree coarser. At resolution R, no prediction within the ranges seen moves by R or more.

use crate::{Case, Cost, Leaf, Metric, Node, Test, Variable};

pub(crate) fn merge(tree: &Node, metric: Metric, resolution: u64) -> Node {
    Merger::new(metric, resolution).node(tree)
}

/// The resolutions at which the tree gets coarser.
pub(crate) fn resolutions(tree: &Node, metric: Metric) -> Vec<u64> {
    Merger::new(metric, 0).coarser(usize::MAX, |merger| merger.node(tree)).collect()
}

#[derive(Clone)]
pub(crate) struct Merger {
    /// A merge must move each of these metrics by less than the resolution.
    metrics: Vec<Metric>,
    /// Whether formulas hold for every input, and are in whole numbers.
    is_exact: bool,
    resolution: u64,
    /// The least difference that was too large to merge.
    least_refused: f64,
}

impl Merger {
    fn new(metric: Metric, resolution: u64) -> Self {
        Self { metrics: vec![metric], is_exact: false, resolution, least_refused: f64::INFINITY }
    }

    /// A merger for exact formulas. At its least resolution, 1, it merges only identical ones.
    pub(crate) fn exact(resolution: u64) -> Self {
        Self {
            metrics: Metric::SYMBOLIC.to_vec(),
            is_exact: true,
            ..Self::new(Metric::Instructions, resolution.max(1))
        }
    }

    /// The resolutions above this merger's at which `merge` gives a different tree. It calls
    /// `merge` at most `most_merges` times.
    pub(crate) fn coarser(
        self,
        most_merges: usize,
        mut merge: impl FnMut(&mut Self) -> Node,
    ) -> impl Iterator<Item = u64> {
        let (mut next, mut previous) = (Some(self.resolution), None);
        // The tree cannot change until the resolution exceeds the least difference that was
        // refused, so skip to that.
        let trees = std::iter::from_fn(move || {
            let mut merger = Self { resolution: next?, ..self.clone() };
            let tree = merge(&mut merger);
            next = (merger.least_refused as u64).max(merger.resolution).checked_add(1);
            Some((merger.resolution, tree))
        });
        trees.take(most_merges).filter_map(move |(resolution, tree)| {
            let has_changed = previous.as_ref().is_some_and(|previous| *previous != tree);
            previous = Some(tree);
            has_changed.then_some(resolution)
        })
    }

    fn allows(&mut self, difference: f64) -> bool {
        if difference >= self.resolution as f64 {
            self.least_refused = self.least_refused.min(difference);
        }
        difference < self.resolution as f64
    }

    fn node(&mut self, node: &Node) -> Node {
        let Node::Branch { input, cases, otherwise } = node else {
            return self.one_leaf(&[node]).unwrap_or_else(|| node.clone());
        };
        if let Some(leaf) = self.one_leaf(&[node]) {
            return leaf;
        }
        let mut groups: Vec<(Test, Vec<&Node>)> = Vec::new();
        for Case { test, then } in cases {
            let matching = groups.iter_mut().find_map(|group| {
                let joined = (either(&group.0, test)?, [&group.1[..], &[then]].concat());
                self.one_leaf(&joined.1).map(|_| (group, joined))
            });
            match matching {
                Some((group, joined)) => *group = joined,
                None => groups.push((test.clone(), vec![then])),
            }
        }
        let cases = (groups.into_iter())
            .map(|(test, nodes)| Case {
                test,
                then: self.one_leaf(&nodes).unwrap_or_else(|| self.node(nodes[0])),
            })
            .collect();
        Node::Branch { input: input.clone(), cases, otherwise: self.node(otherwise).into() }
    }

    /// The simplest leaf that can replace all of `nodes`, if there is one. It is always made from
    /// the original leaves, so that errors do not add up.
    pub(crate) fn one_leaf(&mut self, nodes: &[&Node]) -> Option<Node> {
        if nodes.iter().flat_map(|node| node.nodes()).any(|node| matches!(node, Node::Unknown(_))) {
            return None;
        }
        let leaves: Vec<_> = nodes.iter().flat_map(|node| node.leaves()).collect();
        let (metrics, is_exact) = (self.metrics.clone(), self.is_exact);
        let adjust = |merged| if is_exact { centred(merged, &leaves) } else { merged };
        let mut merged =
            if let [only] = leaves[..] { only.clone() } else { adjust(average(&leaves, is_exact)) };
        let difference = |merged: &Leaf| {
            let bounds = metrics.iter().map(|&metric| differences(&leaves, merged, metric));
            let most = bounds.map(|(lowest, highest)| highest.max(-lowest)).fold(0.0, f64::max);
            if most > 0.0 { most + merged.costs[&metrics[0]].uncertainty as f64 } else { 0.0 }
        };
        let mut simplest =
            (leaves.len() == 1 || self.allows(difference(&merged))).then(|| merged.clone());
        // Drop the variables from the one that matters least.
        let alone = |index| difference(&adjust(without(&merged, index)));
        let mut order = Vec::from_iter(
            (0..merged.variables.len())
                .map(|index| (alone(index), merged.variables[index].clone())),
        );
        order.sort_by(|one, other| one.0.total_cmp(&other.0));
        for (_, variable) in order {
            merged = adjust(without(&merged, position(&merged, &variable)?));
            if self.allows(difference(&merged)) {
                simplest = Some(merged.clone());
            }
        }
        simplest.map(Node::Leaf)
    }
}

fn either(one: &Test, other: &Test) -> Option<Test> {
    match (one, other) {
        (Test::Kinds(one), Test::Kinds(other)) => Some(Test::Kinds([&one[..], other].concat())),
        (Test::Numbers(one), Test::Numbers(other)) => {
            Some(Test::Numbers([&one[..], other].concat()))
        }
        _ => None,
    }
}

fn position(leaf: &Leaf, wanted: &Variable) -> Option<usize> {
    leaf.variables.iter().position(|one| (&one.input, one.growth) == (&wanted.input, wanted.growth))
}

/// Moves each constant to the middle of its errors, which minimises the greatest error.
fn centred(mut merged: Leaf, originals: &[&Leaf]) -> Leaf {
    for metric in Vec::from_iter(merged.costs.keys().copied()) {
        let (lowest, highest) = differences(originals, &merged, metric);
        merged
            .costs
            .entry(metric)
            .and_modify(|cost| cost.constant = (cost.constant + lowest.midpoint(highest)).round());
    }
    merged
}

fn differences(originals: &[&Leaf], merged: &Leaf, metric: Metric) -> (f64, f64) {
    let each = originals.iter().map(|original| difference(original, merged, metric));
    each.fold((f64::MAX, f64::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)))
}

/// The least and the most by which `original` exceeds `merged`, within the original's ranges.
/// `original` must have every variable of `merged`.
fn difference(original: &Leaf, merged: &Leaf, metric: Metric) -> (f64, f64) {
    let (old, new) = (&original.costs[&metric], &merged.costs[&metric]);
    let (mut lowest, mut highest) = (old.constant - new.constant, old.constant - new.constant);
    for (variable, coefficient) in original.variables.iter().zip(&old.coefficients) {
        let change =
            coefficient - position(merged, variable).map_or(0.0, |index| new.coefficients[index]);
        let [one, other] =
            [variable.least, variable.most].map(|value| change * variable.growth.of(value));
        (lowest, highest) = (lowest + one.min(other), highest + one.max(other));
    }
    (lowest, highest)
}

/// The leaf without one variable, whose mean cost is added to the constants.
fn without(leaf: &Leaf, index: usize) -> Leaf {
    let mut leaf = leaf.clone();
    let mean = leaf.variables.remove(index).mean;
    for cost in leaf.costs.values_mut() {
        cost.constant = (cost.constant + cost.coefficients.remove(index) * mean).round();
        (cost.error, cost.spread) = (None, None);
    }
    leaf
}

/// The mean of the leaves, weighted by their samples. It keeps only the variables that all of them
/// have.
fn average(leaves: &[&Leaf], is_exact: bool) -> Leaf {
    let is_shared =
        |variable: &Variable| leaves.iter().all(|leaf| position(leaf, variable).is_some());
    let reduce = |&leaf: &&Leaf| {
        let own =
            (0..leaf.variables.len()).rev().filter(|&index| !is_shared(&leaf.variables[index]));
        own.fold(leaf.clone(), |leaf, index| without(&leaf, index))
    };
    let leaves: Vec<_> = leaves.iter().map(reduce).collect();
    let samples: usize = leaves.iter().map(|leaf| leaf.samples).sum();
    let mean = |figure: &dyn Fn(&Leaf) -> f64| {
        let sum: f64 = leaves.iter().map(|leaf| figure(leaf) * leaf.samples as f64).sum();
        let mean = sum / samples.max(1) as f64;
        if is_exact { mean.round() } else { crate::rounded(mean, 4) }
    };
    let index = |leaf: &Leaf, variable| position(leaf, variable).expect("it is shared");
    let variable = |variable| {
        let all = leaves.iter().map(|leaf| &leaf.variables[index(leaf, variable)]);
        let (least, most) = all
            .fold((u64::MAX, 0), |(least, most), one| (least.min(one.least), most.max(one.most)));
        Variable {
            least,
            most,
            mean: mean(&|leaf| leaf.variables[index(leaf, variable)].mean),
            ..Variable::clone(variable)
        }
    };
    let cost = |metric: &Metric| {
        let all: Vec<_> =
            leaves.iter().map(|leaf| leaf.costs.get(metric)).collect::<Option<_>>()?;
        let coefficient =
            |variable| mean(&|leaf| leaf.costs[metric].coefficients[index(leaf, variable)]);
        let cost = Cost {
            constant: mean(&|leaf| leaf.costs[metric].constant).round(),
            coefficients: leaves[0].variables.iter().map(coefficient).collect(),
            least: all.iter().map(|cost| cost.least).fold(f64::MAX, f64::min),
            most: all.iter().map(|cost| cost.most).fold(0.0, f64::max),
            error: None,
            spread: None,
            uncertainty: all.iter().map(|cost| cost.uncertainty).max().unwrap_or(0),
        };
        Some((*metric, cost))
    };
    let variables = leaves[0].variables.iter().map(variable).collect();
    Leaf {
        samples,
        variables,
        costs: leaves[0].costs.keys().filter_map(cost).collect(),
        waits: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Growth, Input, Inputs};

    const METRIC: Metric = Metric::Instructions;

    struct Bytes([u64; 3]);

    impl Inputs for Bytes {
        fn number(&self, input: &Input) -> Option<u64> {
            if let Input::Byte(offset) = input { Some(self.0[usize::from(*offset)]) } else { None }
        }

        fn kind(&self, _: &Input) -> Option<&str> {
            None
        }
    }

    /// Byte 0 chooses a leaf. Bytes 1 and 2 are variables from 0 to 10, wherever their coefficient
    /// is not zero.
    fn tree(formulas: &[[u32; 3]]) -> Node {
        let case = |(number, formula): (u64, &[u32; 3])| {
            let used = (1..3).filter(|&offset| formula[offset] > 0);
            let variable = |offset| Variable {
                input: Input::Byte(offset as u8),
                growth: Growth::Linear,
                least: 0,
                most: 10,
                mean: 4.0,
            };
            let coefficients = used.clone().map(|offset| formula[offset].into()).collect();
            let cost = Cost {
                constant: formula[0].into(),
                coefficients,
                least: 0.0,
                most: 0.0,
                error: None,
                spread: None,
                uncertainty: 0,
            };
            let leaf = Leaf {
                samples: 50,
                variables: used.map(variable).collect(),
                costs: [(METRIC, cost)].into(),
                waits: Vec::new(),
            };
            Case { test: Test::Numbers(vec![number]), then: Node::Leaf(leaf) }
        };
        let cases = (0..).zip(formulas).map(case).collect();
        Node::Branch {
            input: Input::Byte(0),
            cases,
            otherwise: Node::Unknown(String::new()).into(),
        }
    }

    #[test]
    fn alike_cases_join_and_keep_their_variable() {
        let merged = merge(&tree(&[[100, 50, 0], [900, 0, 0], [110, 50, 0]]), METRIC, 10);
        assert_eq!(merged.leaves().len(), 2);
        assert_eq!(merged.predict(METRIC, &Bytes([2, 10, 0])), Some(605.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn no_prediction_moves_by_the_resolution_and_the_list_is_where_the_tree_changes(
            formulas in vec([0..300_u32, 0..20_u32, 0..3_u32], 1..5),
        ) {
            let (tree, unseen) = (tree(&formulas), formulas.len() as u64);
            let (mut previous, mut changes) = (tree.clone(), Vec::new());
            for resolution in 1..600 {
                let merged = merge(&tree, METRIC, resolution);
                if merged == previous {
                    continue;
                }
                for request in (0..unseen).flat_map(|kind| [[kind, 0, 0], [kind, 10, 0], [kind, 10, 10]]).map(Bytes) {
                    let moved = merged.predict(METRIC, &request).unwrap() - tree.predict(METRIC, &request).unwrap();
                    prop_assert!(moved.abs() < resolution as f64);
                }
                prop_assert!(merged.leaf_for(&Bytes([unseen, 0, 0])).is_none());
                changes.push(resolution);
                previous = merged;
            }
            prop_assert_eq!(resolutions(&tree, METRIC), changes);
            prop_assert!(matches!(previous.leaves()[..], [leaf] if leaf.variables.is_empty()));
        }
    }
}
