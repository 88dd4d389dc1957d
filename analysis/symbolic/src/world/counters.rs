//! The variables for what cannot be worked out from a function's inputs. R. Iyer's thesis calls them
//! latency-critical variables.

use super::{InputVariable, MAX_OBJECT_BYTES, World};
use crate::expr::{Expr, SourceKind};

/// A number that the caller of an interface must give. It is for one whole call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Counter {
    pub(crate) kind: CounterKind,
    /// The address of the instruction that it is about.
    pub(crate) at: u64,
    /// It counts only while these calls are open, which are given from the outermost.
    pub(crate) calls: Vec<u64>,
    /// Whether it is 0 or 1.
    pub(crate) is_flag: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum CounterKind {
    /// How often the head of a loop is run.
    Turns,
    /// How often a recursive function is entered.
    Calls,
    /// How often a branch leads to this address, which may lie outside its loop.
    Branch { to: u64, leaves_loop: bool },
    /// The mean number of bytes that the calls of this library function go through.
    Size(String),
    /// The sum of this value, of those that a contract charges for.
    Total(String),
}

impl World<'_> {
    pub(crate) fn counter(&mut self, counter: Counter) -> Expr {
        self.counters.get(&counter).copied().unwrap_or_else(|| {
            let most = if counter.is_flag { 1 } else { MAX_OBJECT_BYTES };
            let variable = InputVariable::Counter(counter.clone());
            let value = self.variable(variable, SourceKind::Public, 64, 0, most);
            *self.counters.entry(counter).or_insert(value)
        })
    }
}
