//! Values that are no input, and that the analysis makes up: where objects lie, and what is on the stack at first.
//!
//! An object's address is a made-up constant plus a *shift*, which is a variable for the way to its real place. The
//! constant tells which object an address is in. The shift cancels between two addresses in one object, so whatever
//! still has one may depend on the real place.

use super::{Expr, Kind, Op, Sum};

/// What a stack's shift is a multiple of, by the calling convention.
pub(crate) const STACK_ALIGNMENT: u64 = 16;

impl Expr {
    pub(crate) fn is_invented(self) -> bool {
        self.source().is_some_and(|source| source.kind == Kind::Invented)
    }

    /// Its value if every object is at its made-up address, and the stack starts as zeros.
    pub(crate) fn as_invented(self) -> Self {
        self.rewrite(
            |node| node.has_invented,
            |node, args| if node.is_invented() { node.like(0) } else { node.with_args(args) },
        )
    }

    /// The variables of all the shifts that it depends on.
    pub(crate) fn shifts(self) -> impl Iterator<Item = Self> {
        let nodes = self.nodes_within(&|node| node.has_invented).into_iter();
        nodes.filter(|node| node.is_invented() && node.args.is_empty())
    }

    /// The shift in it, if it is an address in one object.
    pub(crate) fn shift(self) -> Option<Self> {
        if !self.has_invented || self.width != 64 {
            return None;
        }
        let mut terms = Sum::of(self).terms;
        terms.retain(|(term, _)| term.is_invented() && term.args.is_empty());
        let [(shift, times @ (1 | STACK_ALIGNMENT))] = terms[..] else { return None };
        Some(shift.times(times))
    }

    pub(super) fn common_shift(self, other: Self) -> Option<Self> {
        self.shift().filter(|&shift| other.shift() == Some(shift))
    }

    /// A pointer's address. Its shift can make that anything, so this covers null too.
    pub(super) fn address(self) -> Self {
        if self.op == Op::Pointer { self.args[1] } else { self }
    }
}
