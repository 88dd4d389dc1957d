//! Unspecified values, which are not inputs: the addresses of objects, and the stack's initial
//! contents.
//!
//! An object's address is a constant, its *nominal* address, plus a variable, its *slide*, as under
//! address randomisation. The constant tells which object an address is in. The slide cancels
//! between two addresses in one object, so an expression that still has one may depend on the real
//! address.

use super::{Expr, Op, SourceKind, Sum};

/// The calling convention makes the stack's slide a multiple of this.
pub(crate) const STACK_ALIGNMENT: u64 = 16;
/// The program's own variables and constants, which share one slide, are all below this.
const END_OF_IMAGE: u64 = 1 << 29;

impl Expr {
    pub(crate) fn is_unspecified(self) -> bool {
        self.source().is_some_and(|source| source.kind == SourceKind::Unspecified)
    }

    /// Its value if every object is at its nominal address, and the stack starts as zeros.
    pub(crate) fn at_nominal_layout(self) -> Self {
        self.rewrite(
            |node| node.has_unspecified,
            |node, args| if node.is_unspecified() { node.like(0) } else { node.with_args(args) },
        )
    }

    /// The variables of all the slides that it depends on.
    pub(crate) fn slides(self) -> impl Iterator<Item = Self> {
        let nodes = self.nodes_within(&|node| node.has_unspecified).into_iter();
        nodes.filter(|node| node.is_unspecified() && node.args.is_empty())
    }

    /// Its slide, if it is an address in one object.
    pub(crate) fn slide(self) -> Option<Self> {
        if !self.has_unspecified || self.width != 64 {
            return None;
        }
        let mut terms = Sum::of(self).terms;
        terms.retain(|(term, _)| term.is_unspecified() && term.args.is_empty());
        let [(slide, times @ (1 | STACK_ALIGNMENT))] = terms[..] else { return None };
        Some(slide.times(times))
    }

    pub(super) fn common_slide(self, other: Self) -> Option<Self> {
        self.slide().filter(|&slide| other.slide() == Some(slide))
    }

    /// The lesser constant part of two addresses with one slide, if that slide is of one object.
    pub(super) fn nominal_start(self, other: Self) -> Option<u64> {
        Some(Sum::of(self).constant.min(Sum::of(other).constant)).filter(|&at| at > END_OF_IMAGE)
    }

    /// A pointer's address, without its test for null. The slide can give it any value, zero
    /// included.
    pub(super) fn address(self) -> Self {
        if self.op == Op::Pointer { self.args[1] } else { self }
    }
}
