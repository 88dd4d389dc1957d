//! Each operation in Python, once its inputs have names.

use super::{Level, MAX_COEFFICIENT, Printer, Range, Text};
use crate::expr::{Expr, Op, Sum, mask, to_signed};

/// A longer text gets a name, which also keeps what is shared from being written again and again.
const MAX_TEXT_BYTES: usize = 160;
/// From here up, numbers are mostly codes or masks.
const LEAST_HEXADECIMAL: u64 = 2048;

fn number(value: u64) -> String {
    if value < LEAST_HEXADECIMAL { value.to_string() } else { format!("{value:#x}") }
}

fn signed_number(value: i64) -> Text {
    let (sign, level) = if value < 0 { ("-", Level::Product) } else { ("", Level::Atom) };
    Text::new(format!("{sign}{}", number(value.unsigned_abs())), level, Range::Signed)
}

/// Operands that bind less tightly than a product get brackets, even where Python needs none.
fn binary(a: &Text, operator: &str, b: &Text, level: Level, range: Range) -> Text {
    let (left, right) =
        if level < Level::Not { (level, level) } else { (Level::Product, Level::Atom) };
    Text::new(format!("{} {operator} {}", a.at(left), b.at(right)), level, range)
}

fn masked(text: &Text, width: u32) -> Text {
    Text::new(
        format!("{} & {:#x}", text.at(Level::Product), mask(width)),
        Level::BitAnd,
        Range::Unsigned,
    )
}

impl Printer<'_, '_> {
    pub(super) fn show(&mut self, expr: Expr) -> Text {
        if let Some(text) = self.shown.get(&expr) {
            return text.clone();
        }
        let mut text = self.operation(expr);
        if text.code.len() > MAX_TEXT_BYTES {
            text = Text::new(self.define("part", text.code, expr), Level::Atom, text.range);
        }
        self.shown.insert(expr, text.clone());
        text
    }

    pub(super) fn unsigned(&mut self, expr: Expr) -> Text {
        let text = self.show(expr);
        let is_unsigned = match text.range {
            Range::Unsigned => true,
            Range::Signed => self.follows(!expr.sign()),
            Range::Any => self.fits(expr, false),
        };
        if is_unsigned {
            Text { range: Range::Unsigned, ..text }
        } else {
            masked(&text, expr.width)
        }
    }

    fn signed(&mut self, expr: Expr) -> Text {
        let text = expr
            .value()
            .map_or_else(|| self.show(expr), |value| signed_number(to_signed(value, expr.width)));
        let is_signed = match text.range {
            Range::Unsigned => self.follows(!expr.sign()),
            Range::Signed => true,
            Range::Any => self.fits(expr, true),
        };
        if is_signed {
            Text { range: Range::Signed, ..text }
        } else {
            self.call(
                |helpers| &helpers.signed,
                &[text.code, expr.width.to_string()],
                Range::Signed,
            )
        }
    }

    fn integer(&mut self, expr: Expr, signed: bool) -> Text {
        if signed { self.signed(expr) } else { self.unsigned(expr) }
    }

    /// An index or offset is far from wrapping around, in any run that does not crash.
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
        range: Range,
    ) -> Text {
        Text::new(
            format!("{}({})", helper(&self.helpers), arguments.join(", ")),
            Level::Atom,
            range,
        )
    }

    fn operation(&mut self, expr: Expr) -> Text {
        let (width, unsigned) = (expr.width, |code, level| Text::new(code, level, Range::Unsigned));
        let range = |signed| if signed { Range::Signed } else { Range::Unsigned };
        match (&expr.op, &expr.args[..]) {
            (&Op::Const(value), _) => unsigned(number(value), Level::Atom),
            (Op::Named { template, signed }, [_, indices @ ..]) => {
                let mut parts = template.split("{}");
                let start = parts.next().unwrap_or_default().to_owned();
                let code = parts
                    .zip(indices)
                    .fold(start, |code, (part, &index)| code + &self.index(index).code + part);
                Text::new(
                    code,
                    if template.ends_with(" is None") { Level::Comparison } else { Level::Atom },
                    range(*signed),
                )
            }
            _ if let Some(positive) = expr.negated() => self.negation(positive),
            (Op::Eq | Op::Less { .. }, _) => self.comparison(expr, false),
            (Op::And, &[a, b]) if width == 1 => {
                binary(&self.unsigned(a), "and", &self.unsigned(b), Level::And, Range::Unsigned)
            }
            (Op::Or, &[a, b]) if width == 1 => {
                binary(&self.unsigned(a), "or", &self.unsigned(b), Level::Or, Range::Unsigned)
            }
            (Op::And | Op::Or | Op::Xor, &[a, b]) => self.bitwise(&expr.op, a, b),
            (Op::Sum(..), _) => self.sum(expr),
            (Op::Mul, &[a, b]) => {
                binary(&self.show(a), "*", &self.show(b), Level::Product, Range::Any)
            }
            (&Op::MulHigh { signed }, &[a, b]) => {
                let product = binary(
                    &self.integer(a, signed),
                    "*",
                    &self.integer(b, signed),
                    Level::Product,
                    Range::Any,
                );
                Text::new(product.code + " >> 64", Level::Shift, range(signed))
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
                        Level::Atom,
                        Range::Signed,
                    ),
                    false => binary(
                        &a,
                        if is_quotient { "//" } else { "%" },
                        &b,
                        Level::Product,
                        Range::Unsigned,
                    ),
                }
            }
            (Op::Shl, &[a, b]) => {
                binary(&self.show(a), "<<", &self.unsigned(b), Level::Shift, Range::Any)
            }
            (&Op::Shr { signed }, &[a, b]) => binary(
                &self.integer(a, signed),
                ">>",
                &self.unsigned(b),
                Level::Shift,
                range(signed),
            ),
            (&Op::Extract(low), &[of]) => self.extract(of, low, width),
            (Op::Concat, &[upper, lower]) => {
                let (upper, shift, rest) =
                    (self.unsigned(upper).at(Level::Atom), lower.width, self.unsigned(lower));
                if lower.value() == Some(0) {
                    unsigned(format!("{upper} << {shift}"), Level::Shift)
                } else {
                    unsigned(
                        format!("{upper} << {shift} | {}", rest.at(Level::Shift)),
                        Level::BitOr,
                    )
                }
            }
            (&Op::Extend { signed }, &[of]) => self.integer(of, signed),
            (Op::SwapBytes, &[of]) => {
                let arguments = [self.unsigned(of).code, (width / 8).to_string()];
                self.call(|helpers| &helpers.swap, &arguments, Range::Unsigned)
            }
            (Op::Choose, &[condition, a, b]) => {
                let signed = a.is_signed() || b.is_signed();
                let [condition, a, b] =
                    [self.unsigned(condition), self.integer(a, signed), self.integer(b, signed)]
                        .map(|text| text.at(Level::Or));
                Text::new(format!("{a} if {condition} else {b}"), Level::Conditional, range(signed))
            }
            (Op::Pointer, &[present, address]) => binary(
                &self.unsigned(address),
                "*",
                &self.unsigned(present),
                Level::Product,
                Range::Unsigned,
            ),
            (Op::Table(bytes), &[offset]) => {
                let arguments =
                    [self.define_table(bytes), self.unsigned(offset).code, (width / 8).to_string()];
                self.call(|helpers| &helpers.little, &arguments, Range::Unsigned)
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
            None => Text::new(format!("not {}", text.at(Level::Not)), Level::Not, Range::Unsigned),
        }
    }

    fn comparison(&mut self, expr: Expr, is_negated: bool) -> Text {
        let (a, b) = (expr.args[0], expr.args[1]);
        if let Some(text) = self.interval(expr, is_negated) {
            return text;
        }
        // The last two are for a constant on the left, which moves to the right.
        let (signed, operators) = match expr.op {
            Op::Less { signed } => (signed, ["<", ">=", ">", "<="]),
            _ => (self.show(a).range == Range::Signed, ["==", "!=", "==", "!="]),
        };
        let (is_turned, mut sides) =
            (a.value().is_some(), [a, b].map(|side| self.integer(side, signed).at(Level::Sum)));
        sides.rotate_left(is_turned.into());
        let code = sides.join(&format!(
            " {} ",
            operators[2 * usize::from(is_turned) + usize::from(is_negated)]
        ));
        Text::new(code, Level::Comparison, Range::Unsigned)
    }

    /// A compiler tests two bounds at once, with a subtraction that wraps around.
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
        let code =
            format!("{least} <= {} <= {most}", self.integer(term, term.is_signed()).at(Level::Sum));
        Some(if is_inside == is_negated {
            Text::new(format!("not {code}"), Level::Not, Range::Unsigned)
        } else {
            Text::new(code, Level::Comparison, Range::Unsigned)
        })
    }

    fn bitwise(&mut self, op: &Op, a: Expr, b: Expr) -> Text {
        let (left, right) = (
            self.show(a),
            b.value().map_or_else(
                || self.show(b),
                |bits| Text::new(format!("{bits:#x}"), Level::Atom, Range::Unsigned),
            ),
        );
        let (operator, level) = match op {
            Op::And => ("&", Level::BitAnd),
            Op::Or => ("|", Level::BitOr),
            _ => ("^", Level::BitXor),
        };
        let range = match (left.range, right.range) {
            (one, other) if one == other => one,
            (Range::Unsigned, _) | (_, Range::Unsigned) if *op == Op::And => Range::Unsigned,
            _ => Range::Any,
        };
        binary(&left, operator, &right, level, range)
    }

    fn extract(&mut self, of: Expr, low: u32, width: u32) -> Text {
        let whole = self.show(of);
        let is_top = low + width == of.width
            || of.most >> low <= mask(width)
            || whole.range != Range::Any
                && of.depth <= 3
                && self.follows(of.extract(low + width, of.width - low - width).is_zero());
        let whole = if is_top { self.unsigned(of) } else { whole };
        let shifted = if low == 0 {
            whole
        } else {
            Text::new(format!("{} >> {low}", whole.at(Level::Product)), Level::Shift, whole.range)
        };
        if is_top { shifted } else { masked(&shifted, width) }
    }

    /// What is added comes before what is subtracted.
    fn sum(&mut self, expr: Expr) -> Text {
        let Op::Sum(coefficients, constant) = &expr.op else { unreachable!("it is a sum") };
        // A hash's multiplier is no negative number.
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
                (Some(term), 1) if !code.ends_with('-') => term.at(Level::Product),
                (Some(term), 1) => term.at(Level::Atom),
                (Some(term), times) => format!("{}*{}", number(times), term.at(Level::Atom)),
            };
        }
        Text::new(code, if terms.len() > 1 { Level::Sum } else { Level::Product }, Range::Any)
    }
}
