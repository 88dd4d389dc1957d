//! Operations on bits. Masks and shifts become extracts, so that a field has one form however the
//! code reads it.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use super::{Expr, Op, Sum, mask};

/// An extract is distributed over a node's arguments only up to this depth, because shared
/// subexpressions would be visited repeatedly.
const SHALLOW: usize = 10;

impl Expr {
    pub(crate) fn extract(self, low: u32, width: u32) -> Self {
        let (is_shallow, end) = (self.depth <= SHALLOW, low + width);
        match (&self.op, &self.args[..]) {
            _ if width == self.width => self,
            (Op::Const(value), _) => Self::number(value >> low, width),
            (Op::Pointer, &[_, address]) if low == 0 => address.extract(0, width),
            (Op::Extract(inner), &[of]) => of.extract(inner + low, width),
            (Op::Read(_), &[offset]) if low >= 8 || end.next_multiple_of(8) < self.width => {
                let bytes = end.div_ceil(8) - low / 8;
                Self::plain(self.op.clone(), 8 * bytes, &[offset.plus((low / 8).into())])
                    .extract(low % 8, width)
            }
            (Op::Concat, &[_, lower]) if end <= lower.width => lower.extract(low, width),
            (Op::Concat, &[upper, lower]) if low >= lower.width => {
                upper.extract(low - lower.width, width)
            }
            (Op::Concat, &[upper, lower]) => {
                upper.extract(0, end - lower.width).concat(lower.extract(low, lower.width - low))
            }
            (Op::Extend { .. }, &[of]) if end <= of.width => of.extract(low, width),
            (&Op::Extend { signed }, &[of]) if low < of.width => {
                of.extract(low, of.width - low).extend(width, signed)
            }
            (Op::SwapBytes, &[of]) if low.is_multiple_of(8) && width.is_multiple_of(8) => {
                of.extract(self.width - end, width).swap_bytes()
            }
            (Op::SwapBytes, &[_]) if low / 8 == (end - 1) / 8 => {
                self.extract(low / 8 * 8, 8).extract(low % 8, width)
            }
            (Op::And | Op::Or | Op::Xor, &[a, b]) if is_shallow => {
                self.with_args(&[a.extract(low, width), b.extract(low, width)])
            }
            (Op::Choose, &[condition, a, b]) if is_shallow => {
                condition.choose(a.extract(low, width), b.extract(low, width))
            }
            (Op::Sum(coefficients, constant), terms) if is_shallow && low == 0 => {
                (terms.iter().zip(coefficients))
                    .fold(Self::number(*constant, width), |sum, (term, &times)| {
                        sum + term.extract(0, width).times(times)
                    })
            }
            (Op::Sum(..), _)
                if low > 0
                    && let Some(part) = Sum::of(self).divided(1 << low) =>
            {
                part.extract(0, width)
            }
            _ if low > 0
                && let Some(quotient) = self.as_quotient(low) =>
            {
                quotient.resize(width, false)
            }
            _ => Self::plain(Op::Extract(low), width, &[self]),
        }
    }

    pub(crate) fn bit(self, index: u32) -> Self {
        self.extract(index, 1)
    }

    pub(crate) fn sign(self) -> Self {
        self.less(self.like(0), true)
    }

    pub(crate) fn concat(self, lower: Self) -> Self {
        let width = self.width + lower.width;
        let origin = |part: Self| {
            if let Op::Extract(low) = part.op { (part.args[0], low) } else { (part, 0) }
        };
        let ((upper_of, upper_low), (lower_of, lower_low)) = (origin(self), origin(lower));
        if self.value() == Some(0) {
            lower.extend(width, false)
        } else if upper_of == lower_of && upper_low == lower_low + lower.width {
            lower_of.extract(lower_low, width)
        } else if upper_of.has_unspecified
            && upper_low == lower.width
            && upper_of.extract(0, upper_low) == lower
        {
            // Extracting an address's low bits gave a narrower sum, which the case above does not
            // recognise.
            upper_of.extract(0, width)
        } else if matches!(self.op, Op::Read(_))
            && self.op == lower.op
            && self.args[0] == lower.args[0].plus((lower.width / 8).into())
        {
            Self::plain(lower.op.clone(), width, &lower.args)
        } else {
            Self::plain(Op::Concat, width, &[self, lower])
        }
    }

    pub(crate) fn extend(self, width: u32, signed: bool) -> Self {
        let signed = signed && self.most > mask(self.width - 1);
        match (&self.op, &self.args[..]) {
            _ if width == self.width => self,
            (&Op::Extend { signed: inner }, &[of]) if inner == signed => of.extend(width, signed),
            (Op::Extract(0), &[of])
                if !signed && of.width <= width && of.most <= mask(self.width) =>
            {
                of.extend(width, false)
            }
            (Op::Sum(..), _)
                if !signed
                    && let Some(sum) = Sum::of(self).exact()
                    && sum.terms[0].0 != self =>
            {
                (sum.terms.iter())
                    .fold(Self::number(sum.constant as u64, width), |all, &(term, times)| {
                        all + term.extend(width, false).times(times as u64)
                    })
            }
            _ => Self::plain(Op::Extend { signed }, width, &[self]),
        }
    }

    /// Truncates or extends to `width`.
    pub(crate) fn resize(self, width: u32, signed: bool) -> Self {
        if width < self.width { self.extract(0, width) } else { self.extend(width, signed) }
    }

    pub(crate) fn swap_bytes(self) -> Self {
        match self.op {
            _ if self.width == 8 => self,
            Op::SwapBytes => self.args[0],
            _ => Self::plain(Op::SwapBytes, self.width, &[self]),
        }
    }

    pub(crate) fn shift_left(self, count: Self) -> Self {
        match count.value() {
            Some(count) => self.times(if count < 64 { 1 << count } else { 0 }),
            None => Self::plain(Op::Shl, self.width, &[self, count]),
        }
    }

    pub(crate) fn shift_right(self, count: Self, signed: bool) -> Self {
        match count.value().map(|count| count.min(64) as u32) {
            Some(count) if count < self.width => {
                self.extract(count, self.width - count).extend(self.width, signed)
            }
            Some(_) if signed => self.sign().extend(self.width, true),
            Some(_) => self.like(0),
            None => Self::plain(Op::Shr { signed }, self.width, &[self, count]),
        }
    }

    pub(crate) fn rotate_left(self, count: Self) -> Self {
        let count = count & self.like((self.width - 1).into());
        match count.value().map(|count| count as u32) {
            Some(0) => self,
            Some(8) if self.width == 16 => self.swap_bytes(),
            Some(count) => {
                self.extract(0, self.width - count).concat(self.extract(self.width - count, count))
            }
            None => {
                self.shift_left(count)
                    | self.shift_right(self.like(self.width.into()) - count, false)
            }
        }
    }

    /// The operand, if this is a zero extension, and otherwise itself.
    pub(crate) fn narrowest(self) -> Self {
        if self.op == (Op::Extend { signed: false }) { self.args[0] } else { self }
    }

    /// The simplifications that `and`, `or` and `xor` share. `again` applies the same operation.
    fn bitwise(op: Op, a: Self, b: Self, again: fn(Self, Self) -> Self) -> Self {
        let used =
            |of: Self| of.value().map_or(of.narrowest().width, |value| 64 - value.leading_zeros());
        let (width, narrow) = (a.width, used(a).max(used(b)).max(1));
        match (&a.op, &a.args[..], b.value()) {
            (Op::Const(_), _, Some(_)) => Self::plain(op, width, &[a, b]),
            (Op::SwapBytes, &[of], Some(_)) => again(of, b.swap_bytes()).swap_bytes(),
            (Op::Concat, &[upper, lower], Some(_)) => {
                again(upper, b.extract(lower.width, upper.width))
                    .concat(again(lower, b.extract(0, lower.width)))
            }
            (inner, &[of, other], Some(_)) if *inner == op && other.value().is_some() => {
                again(of, again(other, b))
            }
            _ if narrow < width => {
                again(a.extract(0, narrow), b.extract(0, narrow)).extend(width, false)
            }
            _ => Self::plain(op, width, &[a, b]),
        }
    }

    fn constant_last(self, other: Self) -> (Self, Self) {
        if self.value().is_some() { (other, self) } else { (self, other) }
    }
}

impl BitAnd for Expr {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        let (a, b) = self.constant_last(other);
        let Some(bits) = b.value() else {
            return if a == b { a } else { Self::bitwise(Op::And, a, b, Self::bitand) };
        };
        let (low, len) = (bits.trailing_zeros(), bits.count_ones());
        match bits {
            0 => b,
            _ if len == a.width => a,
            // One or two bits in the middle are flags, which read better under their mask.
            _ if bits >> low == mask(len) && (low == 0 || len > 2) && a.op != Op::SwapBytes => {
                let field = a.extract(low, len).extend(a.width, false);
                if low == 0 { field } else { field.times(1 << low) }
            }
            _ => Self::bitwise(Op::And, a, b, Self::bitand),
        }
    }
}

impl BitOr for Expr {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        let (a, b) = self.constant_last(other);
        match b.value() {
            _ if a == b => a,
            Some(0) => a,
            Some(bits) if bits == mask(a.width) => b,
            _ if a.most <= mask(b.zeros) || b.most <= mask(a.zeros) => a + b,
            _ => Self::bitwise(Op::Or, a, b, Self::bitor),
        }
    }
}

impl BitXor for Expr {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        let (a, b) = self.constant_last(other);
        match b.value() {
            _ if a == b => a.like(0),
            Some(0) => a,
            Some(bits) if bits == mask(a.width) && a.width > 1 => b - a,
            _ => Self::bitwise(Op::Xor, a, b, Self::bitxor),
        }
    }
}

impl Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        self ^ self.like(u64::MAX)
    }
}
