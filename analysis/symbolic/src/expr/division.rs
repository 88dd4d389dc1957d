//! Finds the quotients and remainders that a compiler has turned into products. Solvers are slow
//! with those, and so are readers.

use super::{Expr, Op, Sum, mask, to_signed};

fn common_factor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_factor(b, a % b) }
}

impl Expr {
    /// `self >> low` as a division, if `self` is a multiplication by a reciprocal that is exact for
    /// every input.
    pub(super) fn as_quotient(self, low: u32) -> Option<Self> {
        let (dividend, factor, shift) = match (&self.op, &self.args[..]) {
            (Op::MulHigh { signed: false }, &[a, b] | &[b, a]) if let Some(factor) = b.value() => {
                (a, factor, 64 + low)
            }
            (Op::Sum(coefficients, constant), _) => {
                let magnitudes = coefficients
                    .iter()
                    .chain([constant])
                    .map(|&times| to_signed(times, self.width).unsigned_abs());
                let factor = magnitudes.fold(0, common_factor);
                let dividend = Sum::of(self).divided(factor)?;
                (dividend.most.checked_mul(factor)? <= mask(self.width))
                    .then_some((dividend, factor, low))?
            }
            _ => return None,
        };
        if factor.count_ones() < 2 {
            return None;
        }
        // Granlund and Montgomery, "Division by invariant integers using multiplication", theorem
        // 4.2.
        let (scale, dividend) = (1_u128 << shift, dividend.narrowest());
        let divisor = scale.div_ceil(factor.into());
        let excess = divisor.checked_mul(factor.into())? - scale;
        (excess * u128::from(dividend.most) < scale && divisor <= dividend.most.into())
            .then(|| dividend.divide(dividend.like(divisor as u64), false))
    }

    /// Replaces each `x - d * (x / d)` in this sum by `x % d`.
    pub(super) fn with_remainders(self) -> Self {
        let Op::Sum(coefficients, _) = &self.op else { return self };
        let shorter = |(&term, &times): (&Self, &u64)| {
            let quotient = if term.op == Op::Extract(0) { term.args[0] } else { term.narrowest() };
            let (Op::Div { signed: false }, &[dividend, divisor]) =
                (&quotient.op, &quotient.args[..])
            else {
                return None;
            };
            let (times, by) =
                (i128::from(to_signed(times, self.width)), i128::from(divisor.value()?));
            (times.checked_rem(by)? == 0).then_some(())?;
            let mut sum = Sum::of(self);
            sum.terms.retain(|other| other.0 != term);
            for (part, sign) in [(dividend, 1), (dividend.remainder(divisor, false), -1)] {
                let part =
                    Sum::of(part.resize(self.width, false).times((sign * times / by) as u64));
                sum.terms.extend(part.terms);
                sum.constant = sum.constant.wrapping_add(part.constant);
            }
            Some(sum.build()).filter(|&sum| Sum::of(sum).terms.len() < Sum::of(self).terms.len())
        };
        self.args.iter().zip(coefficients).find_map(shorter).unwrap_or(self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Assignment, Source, SourceKind};
    use super::*;

    #[test]
    fn only_a_product_that_always_equals_a_quotient_becomes_one() {
        let byte = Expr::variable(Source { id: 0, kind: SourceKind::Public }, 8, 0, 255);
        let wide = byte.extend(32, false);
        let fifth = wide.times(205).shift_right(wide.like(10), false);
        assert_eq!((wide - fifth.times(5)).narrowest(), byte.remainder(byte.like(5), false));
        for (factor, shift) in (1..300).flat_map(|factor| (1..13).map(move |shift| (factor, shift)))
        {
            let quotient = wide.times(factor).shift_right(wide.like(shift), false);
            let rest = wide - quotient.times((1_u64 << shift).div_ceil(factor));
            for value in 0..256 {
                let assignment = Assignment {
                    values: [(byte, value)].into_iter().collect(),
                    ..Assignment::default()
                };
                let expected = value
                    .wrapping_sub(((value * factor) >> shift) * (1_u64 << shift).div_ceil(factor));
                assert_eq!(assignment.value_of(rest), expected & mask(32));
            }
        }
    }
}
