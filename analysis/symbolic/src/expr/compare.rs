//! Conditions, reduced towards a comparison of one input with a constant.

use super::{Expr, Op, Sum, mask, to_signed};

impl Expr {
    pub(crate) fn is_zero(self) -> Self {
        self.equals(self.like(0))
    }

    pub(crate) fn equals(self, other: Self) -> Self {
        let pointer = |of: Self| (of.op == Op::Pointer).then(|| of.args[0]);
        match (self.value(), other.value(), pointer(self), pointer(other)) {
            _ if self == other => Self::truth(true),
            (_, Some(value), ..) => self.equals_constant(value),
            (Some(value), ..) => other.equals_constant(value),
            (.., Some(is_there), Some(is_too)) if self.common_slide(other).is_none() => {
                is_there.choose(is_too & self.address().equals(other.address()), !is_too)
            }
            _ => {
                let difference = Sum::of(self - other);
                let (a, b) = (self.narrowest(), other.narrowest());
                if difference.terms.len() < Sum::of(self).terms.len() + Sum::of(other).terms.len() {
                    difference.build().is_zero()
                } else if a.width == b.width {
                    Self::plain(Op::Eq, 1, &[a, b])
                } else {
                    Self::plain(Op::Eq, 1, &[self, other])
                }
            }
        }
    }

    fn equals_constant(self, value: u64) -> Self {
        let constant = self.like(value);
        match (&self.op, &self.args[..]) {
            _ if !(self.least..=self.most).contains(&value)
                || value.trailing_zeros() < self.zeros =>
            {
                Self::truth(false)
            }
            (Op::Const(_), _) => Self::truth(true),
            _ if self.width == 1 => {
                if value == 1 {
                    self
                } else {
                    !self
                }
            }
            (Op::Pointer, &[present, _]) if value == 0 => !present,
            (&Op::Extend { signed }, &[of]) => {
                let narrow = of.like(value);
                narrow.extend(self.width, signed).equals(constant) & of.equals(narrow)
            }
            (Op::SwapBytes, &[of]) => of.equals(constant.swap_bytes()),
            (Op::Concat, &[upper, lower]) if self.depth < 8 => {
                upper.equals(upper.like(value >> lower.width)) & lower.equals(lower.like(value))
            }
            (Op::Xor, &[a, b]) if value == 0 || b.value().is_some() => a.equals(b ^ constant),
            (Op::Or, &[a, b]) if value == 0 && self.depth < 8 => a.is_zero() & b.is_zero(),
            (Op::Choose, &[condition, a, b])
                if a.value().or(b.value()).is_some() || self.has_unspecified && self.depth < 8 =>
            {
                condition.choose(a.equals(constant), b.equals(constant))
            }
            (Op::Sum(..), _) if let Some(solved) = self.solve(value) => solved,
            _ => Self::plain(Op::Eq, 1, &[self, constant]),
        }
    }

    /// Whether this sum is `value`, with its constant and its coefficients moved to the other side.
    fn solve(self, value: u64) -> Option<Self> {
        let (sum, minus_one) = (Sum::of(self), mask(self.width));
        let rest = self.like(value.wrapping_sub(sum.constant));
        match sum.terms[..] {
            [(term, _)] if term == self => None,
            [(term, 1)] => Some(term.equals(rest)),
            [(term, times)] if times == minus_one => Some(term.equals(-rest)),
            [(a, 1), (b, times)] | [(b, times), (a, 1)] if times == minus_one => {
                Some(Self::plain(Op::Eq, 1, &[a, b + rest]))
            }
            [(_, times)]
                if to_signed(times, self.width) < 0
                    && times != times.wrapping_neg() & minus_one =>
            {
                Some((-self).equals(-self.like(value)))
            }
            [(term, _)] => {
                let exact = sum.exact()?;
                let (rest, times) = (i128::from(value) - exact.constant, exact.terms[0].1);
                Some(Self::truth(rest % times == 0) & term.equals(term.like((rest / times) as u64)))
            }
            _ => None,
        }
    }

    pub(crate) fn less(self, other: Self, signed: bool) -> Self {
        let positive = mask(self.width - 1);
        if !signed || self.most.max(other.most) <= positive {
            self.below(other)
        } else if self == other {
            Self::truth(false)
        } else if let Some(slide) = self.common_slide(other) {
            (self - slide).precedes(other - slide)
        } else {
            Self::plain(Op::Less { signed }, 1, &[self, other])
        }
    }

    pub(crate) fn below(self, other: Self) -> Self {
        let (a, b) = (self.narrowest(), other.narrowest());
        match (self.value(), other.value()) {
            _ if self.most < other.least => Self::truth(true),
            _ if self.least >= other.most || self == other => Self::truth(false),
            (Some(value), _) => !other.below(other.like(value + 1)),
            (_, Some(1)) => self.is_zero(),
            // No object wraps around the address space, so a common slide cannot change the order.
            _ if let Some(slide) = self.common_slide(other) => {
                (self - slide).precedes(other - slide)
            }
            _ if self.op == Op::Pointer || other.op == Op::Pointer => {
                self.address().below(other.address())
            }
            (_, Some(value)) if a != self => a.below(a.like(value)),
            (_, Some(value))
                if let Some(sum) = Sum::of(self).exact()
                    && let [(term, times @ 1..)] = sum.terms[..]
                    && term != self =>
            {
                term.below(
                    term.like(
                        (i128::from(value) - sum.constant + times - 1).div_euclid(times) as u64
                    ),
                )
            }
            (_, Some(value))
                if let Op::Extract(low) = self.op
                    && low + self.width == self.args[0].width =>
            {
                self.args[0].below(self.args[0].like(value << low))
            }
            _ if a != self && a.width == b.width => a.below(b),
            _ => {
                // Subtract the constant that both sides can lose without wrapping, such as the
                // address of a buffer that both point into.
                let spare = |of: Self| {
                    Sum::of(of)
                        .exact()
                        .map_or(0, |sum| sum.constant.clamp(0, sum.least.into()) as u64)
                };
                let common = spare(self).min(spare(other)).wrapping_neg();
                Self::plain(Op::Less { signed: false }, 1, &[self.plus(common), other.plus(common)])
            }
        }
    }

    /// Compares two nominal addresses in one object, in a form that has neither address in it.
    fn precedes(self, other: Self) -> Self {
        let (one, another) = (Sum::of(self), Sum::of(other));
        if one.exact().is_some() && another.exact().is_some() {
            return self.below(other);
        }
        let start = one.constant.min(another.constant).wrapping_neg();
        self.plus(start).less(other.plus(start), true)
    }

    /// `then` if this holds, or else `otherwise`.
    pub(crate) fn choose(self, then: Self, otherwise: Self) -> Self {
        match (self.value(), then.value(), otherwise.value()) {
            _ if then == otherwise => then,
            (Some(holds), ..) => {
                if holds == 1 {
                    then
                } else {
                    otherwise
                }
            }
            (_, Some(1), Some(0)) => self.extend(then.width, false),
            (_, Some(0), _) if then.width == 1 => !self & otherwise,
            (_, Some(_), _) if then.width == 1 => self | otherwise,
            (.., Some(0)) if then.width == 1 => self & then,
            (.., Some(_)) if then.width == 1 => !self | then,
            _ if let Some(slide) = then.common_slide(otherwise) => {
                let start = slide.plus(then.nominal_start(otherwise).unwrap_or(0));
                start + self.choose(then - start, otherwise - start)
            }
            _ => Self::plain(Op::Choose, then.width, &[self, then, otherwise]),
        }
    }

    pub(crate) fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        conditions.into_iter().fold(Self::truth(true), |all, one| all & one)
    }

    pub(crate) fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        conditions.into_iter().fold(Self::truth(false), |any, one| any | one)
    }

    /// The operand, if this is a negation.
    pub(crate) fn negated(self) -> Option<Self> {
        (self.width == 1 && self.op == Op::Xor && self.args[1].value().is_some())
            .then(|| self.args[0])
    }

    /// Conditions that all hold exactly when this one does.
    pub(crate) fn conjuncts(self) -> Vec<Self> {
        match self.negated() {
            _ if self.depth > 16 => vec![self],
            None if self.op == Op::And => {
                self.args.iter().flat_map(|arg| arg.conjuncts()).collect()
            }
            Some(any) if any.op == Op::Or => {
                any.args.iter().flat_map(|&arg| (!arg).conjuncts()).collect()
            }
            _ => vec![self],
        }
    }
}
