//! Conditions on a request, which lead to formulas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Growth, Input, Inputs, Metric};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Node {
    /// The first case that holds decides.
    Branch {
        input: Input,
        cases: Vec<Case>,
        otherwise: Box<Node>,
    },
    Leaf(Leaf),
    /// Nothing can be said, for this reason.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Case {
    pub(crate) test: Test,
    pub(crate) then: Node,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Test {
    Kinds(Vec<String>),
    Numbers(Vec<u64>),
    Below(u64),
    /// A condition in Python.
    Holds(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leaf {
    /// How many requests were measured, the held-out ones included.
    pub(crate) samples: usize,
    pub(crate) variables: Vec<Variable>,
    pub(crate) costs: BTreeMap<Metric, Cost>,
}

/// One term of a leaf's formulas, and the values that were seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub(crate) input: Input,
    pub(crate) growth: Growth,
    pub(crate) least: u64,
    pub(crate) most: u64,
    /// Of the term, which is after the growth.
    pub(crate) mean: f64,
}

/// A formula, and the costs that were seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cost {
    pub(crate) constant: f64,
    /// One for each of the leaf's variables.
    pub(crate) coefficients: Vec<f64>,
    pub(crate) least: f64,
    pub(crate) most: f64,
    /// The median, as a share of the true cost, over requests that were held out from the fit.
    pub(crate) error: Option<f64>,
    /// By how much contracts may make the formula wrong.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) uncertainty: u64,
}

impl Test {
    pub(crate) fn holds(&self, input: &Input, request: &impl Inputs) -> bool {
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
    /// Itself and all below it, in the order in which they are written.
    pub(crate) fn nodes(&self) -> Vec<&Self> {
        let mut nodes = vec![self];
        if let Self::Branch { cases, otherwise, .. } = self {
            nodes.extend(
                cases.iter().map(|case| &case.then).chain([&**otherwise]).flat_map(Self::nodes),
            );
        }
        nodes
    }

    pub(crate) fn leaves(&self) -> Vec<&Leaf> {
        self.nodes().into_iter().filter_map(Self::as_leaf).collect()
    }

    pub(crate) fn as_leaf(&self) -> Option<&Leaf> {
        if let Self::Leaf(leaf) = self { Some(leaf) } else { None }
    }

    pub(crate) fn leaf_for(&self, request: &impl Inputs) -> Option<&Leaf> {
        let Self::Branch { input, cases, otherwise } = self else { return self.as_leaf() };
        if cases.iter().any(|case| matches!(case.test, Test::Below(_))) {
            request.number(input)?;
        }
        let case = cases.iter().find(|case| case.test.holds(input, request));
        case.map_or(&**otherwise, |case| &case.then).leaf_for(request)
    }

    pub(crate) fn predict(&self, metric: Metric, request: &impl Inputs) -> Option<f64> {
        self.leaf_for(request)?.predict(metric, request)
    }

    /// Shows `change` each leaf, with those of `requests` that reach it.
    pub(crate) fn change_leaves<R: Inputs>(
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

impl Leaf {
    /// What each variable adds to the cost.
    pub(crate) fn terms(&self, metric: Metric, request: &impl Inputs) -> Option<Vec<f64>> {
        let term = |(variable, coefficient): (&Variable, &f64)| {
            Some(coefficient * variable.growth.of(request.number(&variable.input)?))
        };
        self.variables.iter().zip(&self.costs.get(&metric)?.coefficients).map(term).collect()
    }

    pub(crate) fn predict(&self, metric: Metric, request: &impl Inputs) -> Option<f64> {
        Some(self.costs.get(&metric)?.constant + self.terms(metric, request)?.iter().sum::<f64>())
    }
}

/// To so many significant digits.
pub(crate) fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().expect("a number reads back")
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
