//! The status flags. They are stored as the operation that set them, so that a branch's condition
//! reads like the source's comparison.

use iced_x86::ConditionCode;

use crate::expr::Expr;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Flags {
    result: Expr,
    origin: FlagSource,
    /// The carry flag, if a different operation than `origin` set it.
    carry: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq)]
enum FlagSource {
    Difference(Expr, Expr),
    Sum(Expr, Expr),
    Other { overflow: Expr },
}

impl Flags {
    pub(super) fn of_difference(a: Expr, b: Expr) -> Self {
        Self { result: a - b, origin: FlagSource::Difference(a, b), carry: None }
    }

    pub(super) fn of_sum(a: Expr, b: Expr) -> Self {
        Self { result: a + b, origin: FlagSource::Sum(a, b), carry: None }
    }

    pub(crate) fn of_logic(result: Expr) -> Self {
        Self::new(result, Expr::truth(false), Expr::truth(false))
    }

    pub(super) fn new(result: Expr, carry: Expr, overflow: Expr) -> Self {
        Self { result, origin: FlagSource::Other { overflow }, carry: Some(carry) }
    }

    /// Flags with untracked values. Each comes from different bits of the 64-bit `untracked`, so
    /// they are independent.
    pub(crate) fn of_untracked(untracked: Expr) -> Self {
        Self::new(untracked.extract(0, 32), untracked.bit(32), untracked.bit(33))
    }

    pub(super) fn with_carry(self, carry: Expr) -> Self {
        Self { carry: Some(carry), ..self }
    }

    pub(crate) fn has_secret(self) -> bool {
        let inputs = match self.origin {
            FlagSource::Difference(a, b) | FlagSource::Sum(a, b) => [a, b],
            FlagSource::Other { overflow } => [self.result, overflow],
        };
        inputs.into_iter().chain(self.carry).any(|input| input.has_secret)
    }

    pub(super) fn result(self) -> Expr {
        self.result
    }

    pub(super) fn carry(self) -> Expr {
        self.carry.unwrap_or_else(|| match self.origin {
            FlagSource::Difference(a, b) => a.below(b),
            FlagSource::Sum(a, b) => (!b).below(a),
            FlagSource::Other { .. } => Expr::truth(false),
        })
    }

    fn zero(self) -> Expr {
        if let FlagSource::Difference(a, b) = self.origin {
            a.equals(b)
        } else {
            self.result.is_zero()
        }
    }

    fn overflow(self) -> Expr {
        match self.origin {
            FlagSource::Difference(a, b) => a.less(b, true) ^ self.result.sign(),
            FlagSource::Sum(a, b) => self.result.less(a, true) ^ b.sign(),
            FlagSource::Other { overflow } => overflow,
        }
    }

    pub(super) fn hold(self, code: ConditionCode) -> Expr {
        use ConditionCode as Code;
        match (code, self.origin) {
            (Code::None, _) => Expr::truth(true),
            (Code::l, FlagSource::Difference(a, b)) => a.less(b, true),
            (Code::g, FlagSource::Difference(a, b)) => b.less(a, true),
            (Code::a, FlagSource::Difference(a, b)) if self.carry.is_none() => b.below(a),
            (Code::g, FlagSource::Other { overflow }) if overflow.value() == Some(0) => {
                self.result.like(0).less(self.result, true)
            }
            (Code::o, _) => self.overflow(),
            (Code::b, _) => self.carry(),
            (Code::e, _) => self.zero(),
            (Code::a, _) => !self.carry() & !self.zero(),
            (Code::s, _) => self.result.sign(),
            (Code::p, _) => (0..8).fold(Expr::truth(true), |even, bit| even ^ self.result.bit(bit)),
            (Code::l, _) => self.result.sign() ^ self.overflow(),
            (Code::g, _) => !self.hold(Code::l) & !self.zero(),
            (Code::no, _) => !self.hold(Code::o),
            (Code::ae, _) => !self.hold(Code::b),
            (Code::ne, _) => !self.hold(Code::e),
            (Code::be, _) => !self.hold(Code::a),
            (Code::ns, _) => !self.hold(Code::s),
            (Code::np, _) => !self.hold(Code::p),
            (Code::ge, _) => !self.hold(Code::l),
            (Code::le, _) => !self.hold(Code::g),
        }
    }
}
