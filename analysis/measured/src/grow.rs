//! Chooses a tree's branches. It always branches on a request's kinds, and on another field only if
//! that improves the formulas.

use std::collections::{BTreeMap, BTreeSet};

use concord_analysis_interface::{Case, Input, Inputs, Metric, Node, Test};

use crate::fit::{Candidates, Fit, fitted};
use crate::{MIN_SAMPLES, Sample};

const MAX_KINDS: usize = 64;
/// A byte with more values than this is not taken for an operation code.
const MAX_CODES: usize = 16;
const MAX_DEPTH: usize = 4;
const MAX_BOUNDS: usize = 4;
/// The penalties for a branch, in the units of [`Fit::loss`]. A byte's is higher, because a digit
/// or a part of a key can seem to decide the cost by chance.
const BRANCH_LOSS: f64 = 0.15;
const BYTE_BRANCH_LOSS: f64 = 0.8;
const UNSEEN: &str = "no such request was measured";

pub(crate) fn grow(samples: &[&Sample], metric: Metric, candidates: Candidates) -> Node {
    Grower { metric, candidates }.node(samples, &[], 0)
}

struct Grower {
    metric: Metric,
    candidates: Candidates,
}

struct Split {
    input: Input,
    tests: Vec<Test>,
}

impl Split {
    /// Divides the samples into one part for each test, and a last part for those that pass none.
    fn parts<'a>(&self, samples: &[&'a Sample]) -> Vec<Vec<&'a Sample>> {
        let mut parts = vec![Vec::new(); self.tests.len() + 1];
        for &sample in samples {
            let part = self.tests.iter().position(|test| test.holds(&self.input, sample));
            parts[part.unwrap_or(self.tests.len())].push(sample);
        }
        parts
    }
}

impl Grower {
    /// `tested` are the kinds that branches above have tested, and `depth` counts the other
    /// branches above.
    fn node(&self, samples: &[&Sample], tested: &[Input], depth: usize) -> Node {
        match self.measured(samples) {
            0 => return Node::Unknown(UNSEEN.to_owned()),
            count @ ..MIN_SAMPLES => {
                return Node::Unknown(format!("only {count} such requests were measured"));
            }
            _ => {}
        }
        if let Some(split) =
            by_kind(samples, tested).or_else(|| self.by_first_byte(samples, tested))
        {
            let tested = [tested, std::slice::from_ref(&split.input)].concat();
            return self.branch(split, samples, &tested, depth);
        }
        let fit = self.fit(samples);
        let splits = if depth < MAX_DEPTH { self.splits(samples) } else { Vec::new() };
        let judged = splits.into_iter().map(|split| (self.loss(&split, samples, fit.loss), split));
        match judged
            .filter(|(loss, _)| *loss < fit.loss)
            .min_by(|one, other| one.0.total_cmp(&other.0))
        {
            Some((_, split)) => self.branch(split, samples, tested, depth + 1),
            None => Node::Leaf(fit.into_leaf(samples, self.metric)),
        }
    }

    fn branch(&self, split: Split, samples: &[&Sample], tested: &[Input], depth: usize) -> Node {
        let mut nodes: Vec<_> =
            split.parts(samples).iter().map(|part| self.node(part, tested, depth)).collect();
        let otherwise = nodes.pop().expect("the rest is a part").into();
        let cases =
            split.tests.into_iter().zip(nodes).map(|(test, then)| Case { test, then }).collect();
        Node::Branch { input: split.input, cases, otherwise }
    }

    /// Without a description, a first byte with a few common values is taken for the request's
    /// kind.
    fn by_first_byte(&self, samples: &[&Sample], tested: &[Input]) -> Option<Split> {
        let input = Some(Input::Byte(0)).filter(|input| !tested.contains(input))?;
        let split = Split { tests: codes(samples, &input)?, input };
        let counts = split
            .parts(samples)
            .into_iter()
            .take(split.tests.len())
            .map(|part| self.measured(&part));
        (2 * counts.filter(|&count| count >= MIN_SAMPLES).sum::<usize>() >= self.measured(samples))
            .then_some(split)
    }

    fn measured(&self, samples: &[&Sample]) -> usize {
        samples.iter().filter(|sample| sample.cost(self.metric).is_some()).count()
    }

    fn fit(&self, samples: &[&Sample]) -> Fit {
        Fit::new(samples, self.metric, self.candidates)
    }

    /// The loss after `split`. A split that leaves a part too small for a formula gets
    /// `whole_loss`, so it is never chosen.
    fn loss(&self, split: &Split, samples: &[&Sample], whole_loss: f64) -> f64 {
        let mut parts = split.parts(samples);
        parts.retain(|part| !part.is_empty());
        if parts.len() < 2 || parts.iter().any(|part| self.measured(part) < MIN_SAMPLES) {
            return whole_loss;
        }
        let sum: f64 = parts.iter().map(|part| self.fit(part).loss * part.len() as f64).sum();
        sum / samples.len() as f64
            + if matches!(split.input, Input::Byte(_)) { BYTE_BRANCH_LOSS } else { BRANCH_LOSS }
    }

    fn splits(&self, samples: &[&Sample]) -> Vec<Split> {
        let mut splits = Vec::new();
        for (input, _) in &samples[0].fields {
            if samples.iter().any(|sample| sample.number(input).is_none()) {
                continue;
            }
            let below = |bound| Split { input: input.clone(), tests: vec![Test::Below(bound)] };
            splits.extend(self.bounds(samples, input).into_iter().map(below));
        }
        splits
    }

    /// The values of `input` that are worth splitting at: where the cost jumps most, and where some
    /// site starts or stops being passed.
    fn bounds(&self, samples: &[&Sample], input: &Input) -> Vec<u64> {
        let mut sorted: Vec<_> = fitted(samples, self.metric)
            .into_iter()
            .filter_map(|sample| Some((sample.number(input)?, sample)))
            .collect();
        sorted.sort_by_key(|&(value, _)| value);
        let jump = |index: usize| {
            (sorted[index].1.costs[&self.metric] / sorted[index - 1].1.costs[&self.metric])
                .ln()
                .abs()
        };
        let margin = MIN_SAMPLES / 2;
        let edges = (margin..sorted.len().saturating_sub(margin))
            .filter(|&index| sorted[index - 1].0 < sorted[index].0);
        let mut edges: Vec<_> = edges.collect();
        edges.sort_by(|&one, &other| jump(other).total_cmp(&jump(one)));

        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for (row, (_, sample)) in sorted.iter().enumerate() {
            sample.counts.iter().for_each(|&(site, _)| rows.entry(site).or_default().push(row));
        }
        let unbroken =
            rows.values().filter(|rows| rows[rows.len() - 1] - rows[0] + 1 == rows.len());
        let of_code: BTreeSet<_> =
            unbroken.flat_map(|rows| [rows[0], rows[0] + rows.len()]).collect();
        let chosen =
            edges.iter().enumerate().filter(|&(rank, edge)| rank == 0 || of_code.contains(edge));
        chosen.take(MAX_BOUNDS).map(|(_, &edge)| sorted[edge].0).collect()
    }
}

/// A split on the first kind that is not yet tested.
fn by_kind(samples: &[&Sample], tested: &[Input]) -> Option<Split> {
    let mut seen = BTreeSet::from_iter(tested);
    let inputs = samples.iter().flat_map(|sample| &sample.fields).map(|(input, _)| input);
    inputs.filter(|&input| seen.insert(input)).find_map(|input| {
        let kinds: BTreeSet<_> = samples.iter().filter_map(|sample| sample.kind(input)).collect();
        let tests = kinds.iter().map(|&kind| Test::Kinds(vec![kind.to_owned()])).collect();
        (1..=MAX_KINDS).contains(&kinds.len()).then(|| Split { input: input.clone(), tests })
    })
}

/// A test for each value of `input`, if it has few.
fn codes(samples: &[&Sample], input: &Input) -> Option<Vec<Test>> {
    let codes: BTreeSet<_> = samples.iter().filter_map(|sample| sample.number(input)).collect();
    (codes.len() <= MAX_CODES)
        .then(|| codes.into_iter().map(|code| Test::Numbers(vec![code])).collect())
}
