//! Each operation in Python, once its inputs have names.

use super::{MAX_COEFFICIENT, Precedence, Printer, Signedness, Text};
use crate::expr::{Expr, Op, Sum, mask, to_signed};

/// A longer text gets a name, which also keeps what is shared from being written again and again.
const MAX_TEXT_BYTES: usize = 160;
/// From here up, numbers are mostly codes or masks.
const LEAST_HEXADECIMAL: u64 = 2048;

fn number(value: u64) -> String {
    if value < LEAST_HEXADECIMAL { value.to_string() } else { format!("{value:#x}") }
}

fn signed_number(value: i64) -> Text {
    let (sign, precedence) =
        if value < 0 { ("-", Precedence::Product) } else { ("", Precedence::Atom) };
    Text::new(format!("{sign}{}", number(value.unsigned_abs())), precedence, Signedness::Signed)
}

/// Operands that bind less tightly than a product get brackets, even where Python needs none.
fn binary(
    a: &Text,
    operator: &str,
    b: &Text,
    precedence: Precedence,
    signedness: Signedness,
) -> Text {
    let (left, right) = if precedence < Precedence::Not {
        (precedence, precedence)
    } else {
        (Precedence::Product, Precedence::Atom)
    };
    Text::new(format!("{} {operator} {}", a.at(left), b.at(right)), precedence, signedness)
}

fn masked(text: &Text, width: u32) -> Text {
    Text::new(
        format!("{} & {:#x}", text.at(Precedence::Product), mask(width)),
        Precedence::BitAnd,
        Signedness::Unsigned,
    )
}

impl Printer<'_, '_> {
    pub(super) fn show(&mut self, expr: Expr) -> Text {
        if let Some(text) = self.shown.get(&expr) {
            return text.clone();
        }
        let mut text = self.operation(expr);
        if text.code.len() > MAX_TEXT_BYTES {
            text =
                Text::new(self.define("part", text.code, expr), Precedence::Atom, text.signedness);
        }
        self.shown.insert(expr, text.clone());
        text
    }

    pub(super) fn unsigned(&mut self, expr: Expr) -> Text {
        let text = self.show(expr);
        let is_unsigned = match text.signedness {
            Signedness::Unsigned => true,
            Signedness::Signed => self.entails(!expr.sign()),
            Signedness::Any => self.fits(expr, false),
        };
        if is_unsigned {
            Text { signedness: Signedness::Unsigned, ..text }
        } else {
            masked(&text, expr.width)
        }
    }

    fn signed(&mut self, expr: Expr) -> Text {
        let text = expr
            .value()
            .map_or_else(|| self.show(expr), |value| signed_number(to_signed(value, expr.width)));
        let is_signed = match text.signedness {
            Signedness::Unsigned => self.entails(!expr.sign()),
            Signedness::Signed => true,
            Signedness::Any => self.fits(expr, true),
        };
        if is_signed {
            Text { signedness: Signedness::Signed, ..text }
        } else {
            self.call(
                |helpers| &helpers.signed,
                &[text.code, expr.width.to_string()],
                Signedness::Signed,
            )
        }
    }

    fn integer(&mut self, expr: Expr, signed: bool) -> Text {
        if signed { self.signed(expr) } else { self.unsigned(expr) }
    }

    /// Writes an index or offset without a mask. It is far from wrapping around in any run that
    /// does not crash.
    pub(super) fn index(&mut self, expr: Expr) -> Text {
        let is_small = |times: &u64| to_signed(*times, 64).unsigned_abs() <= MAX_COEFFICIENT;
        match &expr.op {
            Op::Sum(coefficients, _)
                if expr.width == 64
                    && coefficients.iter().all(is_small)
                    && expr
                        .args
                        .iter()
                        .all(|term| term.narrowest().width < 64 || term.depth <= 3) =>
            {
                self.show(expr)
            }
            _ => self.integer(expr, expr.is_signed() || expr.value().is_some()),
        }
    }

    fn call(
        &self,
        helper: impl Fn(&super::Helpers) -> &String,
        arguments: &[String],
        signedness: Signedness,
    ) -> Text {
        Text::new(
            format!("{}({})", helper(&self.helpers), arguments.join(", ")),
            Precedence::Atom,
            signedness,
        )
    }

    fn operation(&mut self, expr: Expr) -> Text {
        let (width, unsigned) =
            (expr.width, |code, precedence| Text::new(code, precedence, Signedness::Unsigned));
        let signedness = |signed| if signed { Signedness::Signed } else { Signedness::Unsigned };
        match (&expr.op, &expr.args[..]) {
            (&Op::Const(value), _) => unsigned(number(value), Precedence::Atom),
            (Op::Named { template, signed }, [_, indices @ ..]) => {
                let mut parts = template.split("{}");
                let start = parts.next().unwrap_or_default().to_owned();
                let code = parts
                    .zip(indices)
                    .fold(start, |code, (part, &index)| code + &self.index(index).code + part);
                Text::new(
                    code,
                    if template.ends_with(" is None") {
                        Precedence::Comparison
                    } else {
                        Precedence::Atom
                    },
                    signedness(*signed),
                )
            }
            _ if let Some(positive) = expr.negated() => self.negation(positive),
            (Op::Eq | Op::Less { .. }, _) => self.comparison(expr, false),
            (Op::And, &[a, b]) if width == 1 => binary(
                &self.unsigned(a),
                "and",
                &self.unsigned(b),
                Precedence::And,
                Signedness::Unsigned,
            ),
            (Op::Or, &[a, b]) if width == 1 => binary(
                &self.unsigned(a),
                "or",
                &self.unsigned(b),
                Precedence::Or,
                Signedness::Unsigned,
            ),
            (Op::And | Op::Or | Op::Xor, &[a, b]) => self.bitwise(&expr.op, a, b),
            (Op::Sum(..), _) => self.sum(expr),
            (Op::Mul, &[a, b]) => {
                binary(&self.show(a), "*", &self.show(b), Precedence::Product, Signedness::Any)
            }
            (&Op::MulHigh { signed }, &[a, b]) => {
                let product = binary(
                    &self.integer(a, signed),
                    "*",
                    &self.integer(b, signed),
                    Precedence::Product,
                    Signedness::Any,
                );
                Text::new(product.code + " >> 64", Precedence::Shift, signedness(signed))
            }
            (&Op::Div { signed } | &Op::Rem { signed }, &[a, b]) => {
                let (a, b, is_quotient) = (
                    self.integer(a, signed),
                    self.integer(b, signed),
                    matches!(expr.op, Op::Div { .. }),
                );
                match signed {
                    true => Text::new(
                        format!(
                            "{}({}, {})[{}]",
                            self.helpers.divide,
                            a.code,
                            b.code,
                            u8::from(!is_quotient)
                        ),
                        Precedence::Atom,
                        Signedness::Signed,
                    ),
                    false => binary(
                        &a,
                        if is_quotient { "//" } else { "%" },
                        &b,
                        Precedence::Product,
                        Signedness::Unsigned,
                    ),
                }
            }
            (Op::Shl, &[a, b]) => {
                binary(&self.show(a), "<<", &self.unsigned(b), Precedence::Shift, Signedness::Any)
            }
            (&Op::Shr { signed }, &[a, b]) => binary(
                &self.integer(a, signed),
                ">>",
                &self.unsigned(b),
                Precedence::Shift,
                signedness(signed),
            ),
            (&Op::Extract(low), &[of]) => self.extract(of, low, width),
            (Op::Concat, &[upper, lower]) => {
                let (upper, shift, rest) =
                    (self.unsigned(upper).at(Precedence::Atom), lower.width, self.unsigned(lower));
                if lower.value() == Some(0) {
                    unsigned(format!("{upper} << {shift}"), Precedence::Shift)
                } else {
                    unsigned(
                        format!("{upper} << {shift} | {}", rest.at(Precedence::Shift)),
                        Precedence::BitOr,
                    )
                }
            }
            (&Op::Extend { signed }, &[of]) => self.integer(of, signed),
            (Op::SwapBytes, &[of]) => {
                let arguments = [self.unsigned(of).code, (width / 8).to_string()];
                self.call(|helpers| &helpers.swap, &arguments, Signedness::Unsigned)
            }
            (Op::Choose, &[condition, a, b]) => {
                let signed = a.is_signed() || b.is_signed();
                let [condition, a, b] =
                    [self.unsigned(condition), self.integer(a, signed), self.integer(b, signed)]
                        .map(|text| text.at(Precedence::Or));
                Text::new(
                    format!("{a} if {condition} else {b}"),
                    Precedence::Conditional,
                    signedness(signed),
                )
            }
            (Op::Pointer, &[present, address]) => binary(
                &self.unsigned(address),
                "*",
                &self.unsigned(present),
                Precedence::Product,
                Signedness::Unsigned,
            ),
            (Op::ConstantTable(bytes), &[offset]) => {
                let arguments =
                    [self.define_table(bytes), self.unsigned(offset).code, (width / 8).to_string()];
                self.call(|helpers| &helpers.little, &arguments, Signedness::Unsigned)
            }
            _ => unreachable!("{:?} has a name by now", expr.op),
        }
    }

    fn negation(&mut self, of: Expr) -> Text {
        if matches!(of.op, Op::Eq | Op::Less { .. }) {
            return self.comparison(of, true);
        }
        let text = self.unsigned(of);
        match text.code.strip_suffix(" is None").filter(|_| matches!(of.op, Op::Named { .. })) {
            Some(pointer) => Text { code: format!("{pointer} is not None"), ..text },
            None => Text::new(
                format!("not {}", text.at(Precedence::Not)),
                Precedence::Not,
                Signedness::Unsigned,
            ),
        }
    }

    fn comparison(&mut self, expr: Expr, is_negated: bool) -> Text {
        let (a, b) = (expr.args[0], expr.args[1]);
        if let Some(text) = self.interval(expr, is_negated) {
            return text;
        }
        // The operator and its negation, and then both mirrored, for when a constant on the left is
        // moved to the right.
        let (signed, operators) = match expr.op {
            Op::Less { signed } => (signed, ["<", ">=", ">", "<="]),
            _ => (self.show(a).signedness == Signedness::Signed, ["==", "!=", "==", "!="]),
        };
        let (is_turned, mut sides) = (
            a.value().is_some(),
            [a, b].map(|side| self.integer(side, signed).at(Precedence::Sum)),
        );
        sides.rotate_left(is_turned.into());
        let code = sides.join(&format!(
            " {} ",
            operators[2 * usize::from(is_turned) + usize::from(is_negated)]
        ));
        Text::new(code, Precedence::Comparison, Signedness::Unsigned)
    }

    /// Recovers `a <= x <= b`, which compilers turn into one comparison after a subtraction that
    /// wraps around.
    fn interval(&mut self, expr: Expr, is_negated: bool) -> Option<Text> {
        let (sum, count) = (Sum::of(expr.args[0]), expr.args[1].value()?);
        let (Op::Less { signed: false }, &[(term, 1)], 1..) =
            (&expr.op, &sum.terms[..], sum.constant)
        else {
            return None;
        };
        let number = |value: u64| {
            if term.is_signed() {
                to_signed(value, sum.width).into()
            } else {
                i128::from(value & mask(sum.width))
            }
        };
        let (start, end) = (sum.constant.wrapping_neg(), count.wrapping_sub(sum.constant));
        let is_inside = number(start) <= number(end.wrapping_sub(1));
        let [least, most] =
            if is_inside { [start, end.wrapping_sub(1)] } else { [end, start.wrapping_sub(1)] }
                .map(number);
        let code = format!(
            "{least} <= {} <= {most}",
            self.integer(term, term.is_signed()).at(Precedence::Sum)
        );
        Some(if is_inside == is_negated {
            Text::new(format!("not {code}"), Precedence::Not, Signedness::Unsigned)
        } else {
            Text::new(code, Precedence::Comparison, Signedness::Unsigned)
        })
    }

    fn bitwise(&mut self, op: &Op, a: Expr, b: Expr) -> Text {
        let (left, right) = (
            self.show(a),
            b.value().map_or_else(
                || self.show(b),
                |bits| Text::new(format!("{bits:#x}"), Precedence::Atom, Signedness::Unsigned),
            ),
        );
        let (operator, precedence) = match op {
            Op::And => ("&", Precedence::BitAnd),
            Op::Or => ("|", Precedence::BitOr),
            _ => ("^", Precedence::BitXor),
        };
        let signedness = match (left.signedness, right.signedness) {
            (one, other) if one == other => one,
            (Signedness::Unsigned, _) | (_, Signedness::Unsigned) if *op == Op::And => {
                Signedness::Unsigned
            }
            _ => Signedness::Any,
        };
        binary(&left, operator, &right, precedence, signedness)
    }

    fn extract(&mut self, of: Expr, low: u32, width: u32) -> Text {
        let whole = self.show(of);
        let is_top = low + width == of.width
            || of.most >> low <= mask(width)
            || whole.signedness != Signedness::Any
                && of.depth <= 3
                && self.entails(of.extract(low + width, of.width - low - width).is_zero());
        let whole = if is_top { self.unsigned(of) } else { whole };
        let shifted = if low == 0 {
            whole
        } else {
            Text::new(
                format!("{} >> {low}", whole.at(Precedence::Product)),
                Precedence::Shift,
                whole.signedness,
            )
        };
        if is_top { shifted } else { masked(&shifted, width) }
    }

    /// Writes a sum, with its positive terms first.
    fn sum(&mut self, expr: Expr) -> Text {
        let Op::Sum(coefficients, constant) = &expr.op else { unreachable!("it is a sum") };
        // Write a large coefficient, such as a hash's multiplier, as unsigned.
        let coefficient = |times, is_factor| match to_signed(times, expr.width) {
            signed if is_factor && signed.unsigned_abs() > MAX_COEFFICIENT => i128::from(times),
            signed => signed.into(),
        };
        let terms =
            expr.args.iter().map(|&term| Some(term)).zip(coefficients).chain([(None, constant)]);
        let mut terms: Vec<_> = terms
            .map(|(term, &times)| (term, coefficient(times, term.is_some())))
            .filter(|term| term.1 != 0)
            .collect();
        terms.sort_by_key(|term| term.1 < 0);
        let mut code = String::new();
        for &(term, times) in &terms {
            code +=
                [["", "-"], [" + ", " - "]][usize::from(!code.is_empty())][usize::from(times < 0)];
            code += &match (
                term.map(|term| self.integer(term, term.is_signed())),
                times.unsigned_abs() as u64,
            ) {
                (None, times) => number(times),
                (Some(term), 1) if !code.ends_with('-') => term.at(Precedence::Product),
                (Some(term), 1) => term.at(Precedence::Atom),
                (Some(term), times) => format!("{}*{}", number(times), term.at(Precedence::Atom)),
            };
        }
        Text::new(
            code,
            if terms.len() > 1 { Precedence::Sum } else { Precedence::Product },
            Signedness::Any,
        )
    }
}
