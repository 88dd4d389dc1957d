//! Conditions on a request, which lead to formulas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Growth, Input, Inputs, Metric};

/// A tree of conditions on a request, with formulas in its leaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    /// A choice of subtree. The first case that holds decides.
    Branch {
        /// What the cases test.
        input: Input,
        /// In the order in which they are tried.
        cases: Vec<Case>,
        /// The subtree for when no case holds.
        otherwise: Box<Node>,
    },
    /// The formulas for the requests that come here.
    Leaf(Leaf),
    /// The cost is not known, for this reason.
    Unknown(String),
}

/// One arm of a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// The condition on the branch's input.
    pub test: Test,
    /// The subtree for when it holds.
    pub then: Node,
}

/// A condition on one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// The input is one of these kinds.
    Kinds(Vec<String>),
    /// The input is one of these numbers.
    Numbers(Vec<u64>),
    /// The input is less than this.
    Below(u64),
    /// A condition in Python.
    Holds(String),
}

/// A formula for each metric, all in the same variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leaf {
    /// How many requests were measured, the held-out ones included.
    pub samples: usize,
    /// The terms that the formulas share.
    pub variables: Vec<Variable>,
    /// The formula for each metric.
    pub costs: BTreeMap<Metric, Cost>,
    /// What live requests have waited for, in words, with the mean nanoseconds. The longest come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<(String, f64)>,
}

/// One term of a leaf's formulas, and the values that were seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// The input that the term is a function of.
    pub input: Input,
    /// Which function that is.
    pub growth: Growth,
    /// The input's least value.
    pub least: u64,
    /// The input's greatest value.
    pub most: u64,
    /// The mean of the term, that is, of the input after `growth` is applied.
    pub mean: f64,
}

/// A formula, and the costs that were seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The cost when every term is zero.
    pub constant: f64,
    /// One for each of the leaf's variables.
    pub coefficients: Vec<f64>,
    /// The least cost.
    pub least: f64,
    /// The greatest cost.
    pub most: f64,
    /// The median relative error on the requests that were held out from the fit.
    pub error: Option<f64>,
    /// Nine in ten requests cost between these two multiples of the formula's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<[f64; 2]>,
    /// By how much contracts may make the formula wrong.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncertainty: u64,
}

impl Test {
    /// Whether the request's `input` passes. A condition in Python is not evaluated, and fails.
    pub fn holds(&self, input: &Input, request: &impl Inputs) -> bool {
        match self {
            Self::Kinds(kinds) => {
                request.kind(input).is_some_and(|kind| kinds.iter().any(|one| one == kind))
            }
            Self::Numbers(numbers) => {
                request.number(input).is_some_and(|number| numbers.contains(&number))
            }
            Self::Below(bound) => request.number(input).is_some_and(|number| number < *bound),
            Self::Holds(_) => false,
        }
    }
}

impl Node {
    /// This node and its descendants, in the order in which they are written.
    pub(crate) fn nodes(&self) -> Vec<&Self> {
        let mut nodes = vec![self];
        if let Self::Branch { cases, otherwise, .. } = self {
            nodes.extend(
                cases.iter().map(|case| &case.then).chain([&**otherwise]).flat_map(Self::nodes),
            );
        }
        nodes
    }

    /// The leaves, in the order in which they are written.
    pub fn leaves(&self) -> Vec<&Leaf> {
        self.nodes().into_iter().filter_map(Self::as_leaf).collect()
    }

    pub(crate) fn as_leaf(&self) -> Option<&Leaf> {
        if let Self::Leaf(leaf) = self { Some(leaf) } else { None }
    }

    /// The leaf that `request` reaches, unless its cost is unknown.
    pub fn leaf_for(&self, request: &impl Inputs) -> Option<&Leaf> {
        let Self::Branch { input, cases, otherwise } = self else { return self.as_leaf() };
        if cases.iter().any(|case| matches!(case.test, Test::Below(_))) {
            request.number(input)?;
        }
        let case = cases.iter().find(|case| case.test.holds(input, request));
        case.map_or(&**otherwise, |case| &case.then).leaf_for(request)
    }

    /// The cost of `request`, unless it is unknown.
    pub fn predict(&self, metric: Metric, request: &impl Inputs) -> Option<f64> {
        self.leaf_for(request)?.predict(metric, request)
    }

    /// Calls `change` on each leaf, with those of `requests` that reach it.
    pub fn change_leaves<R: Inputs>(
        &mut self,
        mut requests: Vec<&R>,
        change: &mut impl FnMut(&mut Leaf, &[&R]),
    ) {
        match self {
            Self::Branch { input, cases, otherwise } => {
                for case in cases {
                    let own = requests
                        .extract_if(.., |request| case.test.holds(input, *request))
                        .collect();
                    case.then.change_leaves(own, change);
                }
                otherwise.change_leaves(requests, change);
            }
            Self::Leaf(leaf) => change(leaf, &requests),
            Self::Unknown(_) => {}
        }
    }
}

impl Cost {
    /// A formula with a greater held-out error is only given as a range.
    const MAX_ERROR: f64 = 0.25;

    /// The spread, if the formula's value alone would mislead.
    pub fn range(&self) -> Option<[f64; 2]> {
        self.spread.filter(|_| self.error.is_some_and(|error| error > Self::MAX_ERROR))
    }
}

impl Leaf {
    /// What each variable adds to the cost.
    pub fn terms(&self, metric: Metric, request: &impl Inputs) -> Option<Vec<f64>> {
        let term = |(variable, coefficient): (&Variable, &f64)| {
            Some(coefficient * variable.growth.of(request.number(&variable.input)?))
        };
        self.variables.iter().zip(&self.costs.get(&metric)?.coefficients).map(term).collect()
    }

    /// The formula's value, unless the request lacks a variable or the leaf lacks the metric.
    pub fn predict(&self, metric: Metric, request: &impl Inputs) -> Option<f64> {
        Some(self.costs.get(&metric)?.constant + self.terms(metric, request)?.iter().sum::<f64>())
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
