//! The inputs that an interface's conditions and formulas refer to.

use concord_pass_interface::Site;
use serde::{Deserialize, Serialize};

/// Something that is known of a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A field that the application's `describe` names.
    Field(String),
    /// The request's size.
    Length,
    /// The request's byte at this offset.
    Byte(u8),
    /// A latency-critical variable: how often the request passes a site.
    Count(Site),
    /// A function's arguments together, for a branch whose tests are Python conditions.
    Arguments,
    /// A Python expression in a function's arguments.
    Term(String),
}

impl Input {
    /// Whether Python gets it from the request's bytes.
    pub(crate) fn is_of_bytes(&self) -> bool {
        matches!(self, Self::Length | Self::Byte(_))
    }
}

/// One request's values.
pub trait Inputs {
    /// The value of `input`, if the request has it as a number.
    fn number(&self, input: &Input) -> Option<u64>;
    /// The value of `input`, if the request has it as a kind, such as `GET`.
    fn kind(&self, input: &Input) -> Option<&str>;
}

/// How a cost grows with an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Growth {
    /// As *n*.
    Linear,
    /// As *n* log₂ *n*.
    NLogN,
    /// As *n*².
    Quadratic,
}

impl Growth {
    /// The term that a coefficient multiplies, for an input of `value`.
    pub fn of(self, value: u64) -> f64 {
        let value = value as f64;
        match self {
            Self::Linear => value,
            Self::NLogN => value * value.max(1.0).log2(),
            Self::Quadratic => value * value,
        }
    }
}
