//! Arithmetic. Sums are kept flat and sorted, so that equal sums are the same node.

use std::ops::{Add, Mul, Neg, Sub};

use super::{Expr, Op, mask, to_signed};

/// A longer sum is not flattened into another, since a long loop would then take quadratic time.
const MAX_TERMS: usize = 16;

/// Terms with their coefficients, and a constant.
#[derive(Clone)]
pub(crate) struct Sum {
    pub(crate) terms: Vec<(Expr, u64)>,
    pub(crate) constant: u64,
    pub(crate) width: u32,
}

/// A sum that cannot wrap around, and so can be treated as one over the integers.
pub(super) struct IntegerSum {
    pub(super) terms: Vec<(Expr, i128)>,
    pub(super) constant: i128,
    pub(super) least: u64,
    pub(super) most: u64,
}

impl Sum {
    pub(crate) fn of(expr: Expr) -> Self {
        let (terms, constant) = match &expr.op {
            Op::Const(value) => (Vec::new(), *value),
            Op::Pointer => return Self::of(expr.address()),
            Op::Sum(coefficients, constant) if coefficients.len() <= MAX_TERMS => {
                (expr.args.iter().copied().zip(coefficients.iter().copied()).collect(), *constant)
            }
            _ => (vec![(expr, 1)], 0),
        };
        Self { terms, constant, width: expr.width }
    }

    pub(crate) fn build(mut self) -> Expr {
        let all = mask(self.width);
        self.terms.sort_by_key(|(term, _)| term.id);
        self.terms.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            if is_same {
                earlier.1 = earlier.1.wrapping_add(later.1);
            }
            is_same
        });
        let terms = self.terms.into_iter().map(|(term, times)| (term, times & all));
        let (args, coefficients): (Vec<_>, Vec<_>) = terms.filter(|&(_, times)| times != 0).unzip();
        match (&args[..], &coefficients[..], self.constant & all) {
            (&[only], [1], 0) => only,
            (_, _, constant) => {
                Expr::plain(Op::Sum(coefficients.into(), constant), self.width, &args)
            }
        }
    }

    /// This sum divided by `divisor`, if the constant and every coefficient are multiples of that.
    pub(crate) fn divided(&self, divisor: u64) -> Option<Expr> {
        let divide = |value: u64| {
            let (value, divisor) = (i128::from(to_signed(value, self.width)), i128::from(divisor));
            (value % divisor == 0).then_some((value / divisor) as u64)
        };
        let terms = self
            .terms
            .iter()
            .map(|&(term, times)| Some((term, divide(times)?)))
            .collect::<Option<_>>()?;
        Some(Self { terms, constant: divide(self.constant)?, width: self.width }.build())
    }

    /// The sum without its constant.
    pub(crate) fn variable_part(&self) -> Expr {
        Self { constant: 0, ..self.clone() }.build()
    }

    /// `None` if the bounds of its terms let it wrap around.
    pub(super) fn exact(&self) -> Option<IntegerSum> {
        let read = |signed| {
            let coefficient = |times| {
                if signed { to_signed(times, self.width).into() } else { i128::from(times) }
            };
            let terms: Vec<_> =
                self.terms.iter().map(|&(term, times)| (term, coefficient(times))).collect();
            let (mut least, mut most) = (i128::from(self.constant), i128::from(self.constant));
            for &(term, times) in &terms {
                let (a, b) =
                    (times.checked_mul(term.least.into())?, times.checked_mul(term.most.into())?);
                (least, most) = (least.checked_add(a.min(b))?, most.checked_add(a.max(b))?);
            }
            let wrapped = least >> self.width << self.width;
            (least >> self.width == most >> self.width).then(|| IntegerSum {
                terms,
                constant: i128::from(self.constant) - wrapped,
                least: (least - wrapped) as u64,
                most: (most - wrapped) as u64,
            })
        };
        read(true).or_else(|| read(false))
    }
}

impl Expr {
    pub(crate) fn times(self, factor: u64) -> Self {
        let mut sum = Sum::of(self);
        sum.constant = sum.constant.wrapping_mul(factor);
        sum.terms.iter_mut().for_each(|(_, times)| *times = times.wrapping_mul(factor));
        sum.build()
    }

    pub(crate) fn plus(self, value: u64) -> Self {
        self + self.like(value)
    }

    pub(crate) fn divide(self, divisor: Self, signed: bool) -> Self {
        match divisor.value() {
            Some(value) if value.is_power_of_two() && !signed => {
                self.shift_right(self.like(value.ilog2().into()), false)
            }
            _ => Self::plain(Op::Div { signed }, self.width, &[self, divisor]),
        }
    }

    pub(crate) fn remainder(self, divisor: Self, signed: bool) -> Self {
        Self::plain(Op::Rem { signed }, self.width, &[self, divisor])
    }
}

impl Add for Expr {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if let (Some(a), Some(b)) = (self.value(), other.value()) {
            return self.like(a.wrapping_add(b));
        }
        let (mut sum, other) = (Sum::of(self), Sum::of(other));
        sum.terms.extend(other.terms);
        Sum { constant: sum.constant.wrapping_add(other.constant), ..sum }.build().with_remainders()
    }
}

impl Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        self.times(u64::MAX)
    }
}

impl Sub for Expr {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Expr {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match (self.value(), other.value()) {
            (_, Some(factor)) => self.times(factor),
            (Some(factor), _) => other.times(factor),
            _ => Self::plain(Op::Mul, self.width, &[self, other]),
        }
    }
}
