//! Values that are no input, and that the analysis makes up: where objects lie, and what is on the stack at first.
//!
//! An object's address is a made-up constant plus a *shift*, which is a variable for the way to its real place. The
//! constant tells which object an address is in. The shift cancels between two addresses in one object, so whatever
//! still has one may depend on the real place.

use super::{Expr, Op, SourceKind, Sum};

/// What a stack's shift is a multiple of, by the calling convention.
pub(crate) const STACK_ALIGNMENT: u64 = 16;

impl Expr {
    pub(crate) fn is_unspecified(self) -> bool {
        self.source().is_some_and(|source| source.kind == SourceKind::Unspecified)
    }

    /// Its value if every object is at its made-up address, and the stack starts as zeros.
    pub(crate) fn at_nominal_layout(self) -> Self {
        self.rewrite(
            |node| node.has_unspecified,
            |node, args| if node.is_unspecified() { node.like(0) } else { node.with_args(args) },
        )
    }

    /// The variables of all the shifts that it depends on.
    pub(crate) fn slides(self) -> impl Iterator<Item = Self> {
        let nodes = self.nodes_within(&|node| node.has_unspecified).into_iter();
        nodes.filter(|node| node.is_unspecified() && node.args.is_empty())
    }

    /// The shift in it, if it is an address in one object.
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

    /// A pointer's address. Its shift can make that anything, so this covers null too.
    pub(super) fn address(self) -> Self {
        if self.op == Op::Pointer { self.args[1] } else { self }
    }
}
