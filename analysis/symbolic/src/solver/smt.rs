//! Expressions in SMT-LIB. Memory is a function from offsets to bytes, and a loop's count is a
//! variable.

use std::fmt::Write;

use crate::expr::{Expr, Op, Source, SourceKind, to_signed};

/// Enough for a sum of products of 64-bit numbers.
const WIDE: u32 = 136;

/// Whether the node is a free variable to the solver.
pub(super) fn is_chosen(node: Expr) -> bool {
    matches!(node.op, Op::Variable { .. } | Op::Read(_) | Op::First | Op::Total | Op::NamedCost(_))
}

/// The nodes that the solver sees.
pub(super) fn nodes(condition: Expr) -> Vec<Expr> {
    condition.nodes_within(&|node| !matches!(node.op, Op::First | Op::Total | Op::NamedCost(_)))
}

pub(super) fn memory(source: Source) -> String {
    format!(
        "{}{}",
        if source.kind == SourceKind::SecondSecret { "twin" } else { "memory" },
        source.id
    )
}

pub(super) fn name(node: Expr) -> String {
    node.value().map_or_else(|| format!("n{}", node.id), |value| number(value.into(), node.width))
}

/// `nodes` are those of `condition`.
pub(super) fn assertion(condition: Expr, nodes: &[Expr]) -> String {
    let (mut text, mut facts, mut open) = ("(assert ".to_owned(), String::new(), 0);
    for &node in nodes.iter().filter(|node| node.value().is_none()) {
        let (name, width) = (name(node), node.width);
        let _ = match node.op {
            Op::Read(_) => write!(facts, " (= {name} {})", term(node)),
            _ if is_chosen(node) => {
                let [least, most] =
                    [node.least, node.most].map(|bound| number(bound.into(), width));
                write!(facts, " (bvule {least} {name}) (bvule {name} {most})")
            }
            _ => {
                open += 1;
                write!(text, "(let (({name} {})) ", term(node))
            }
        };
    }
    format!("{text}(and (= {} #b1){facts}){})\n", name(condition), ")".repeat(open))
}

fn number(value: u128, width: u32) -> String {
    format!("(_ bv{value} {width})")
}

fn extended(text: &str, by: u32, signed: bool) -> String {
    format!("((_ {}_extend {by}) {text})", if signed { "sign" } else { "zero" })
}

fn extract(text: &str, low: u32, width: u32) -> String {
    format!("((_ extract {} {low}) {text})", low + width - 1)
}

/// Concatenates parts, which are given from the lowest up.
fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.reduce(|lower, upper| format!("(concat {upper} {lower})")).expect("a value has a byte")
}

fn term(node: Expr) -> String {
    let (args, width): (Vec<_>, _) = (node.args.iter().map(|&arg| name(arg)).collect(), node.width);
    let call = |function: &str| format!("({function} {})", args.join(" "));
    let either = |signed, yes, no| call(if signed { yes } else { no });
    let bit = |holds: String| format!("(ite {holds} #b1 #b0)");
    match &node.op {
        &Op::Read(source) => joined(
            (0..width / 8)
                .map(|index| format!("({} (bvadd {} (_ bv{index} 64)))", memory(source), args[0])),
        ),
        Op::ConstantTable(bytes) => table(node, bytes, 0, bytes.len().next_power_of_two()),
        Op::Pointer => format!("(ite (= {} #b1) {} (_ bv0 64))", args[0], args[1]),
        Op::Sum(coefficients, constant) => sum(node.width, width, coefficients, *constant, &args),
        Op::Mul => call("bvmul"),
        &Op::MulHigh { signed } => {
            let [a, b] = [0, 1].map(|index| extended(&args[index], 64, signed));
            extract(&format!("(bvmul {a} {b})"), 64, 64)
        }
        &Op::Div { signed } => either(signed, "bvsdiv", "bvudiv"),
        &Op::Rem { signed } => either(signed, "bvsrem", "bvurem"),
        Op::And => call("bvand"),
        Op::Or => call("bvor"),
        Op::Xor => call("bvxor"),
        Op::Shl => call("bvshl"),
        &Op::Shr { signed } => either(signed, "bvashr", "bvlshr"),
        Op::Eq => bit(call("=")),
        &Op::Less { signed } => bit(either(signed, "bvslt", "bvult")),
        &Op::Extract(low) => extract(&args[0], low, width),
        Op::Concat => call("concat"),
        &Op::Extend { signed } => extended(&args[0], width - node.args[0].width, signed),
        Op::SwapBytes => joined((0..width / 8).rev().map(|index| extract(&args[0], 8 * index, 8))),
        Op::Choose => format!("(ite (= {} #b1) {} {})", args[0], args[1], args[2]),
        &Op::Fits { signed } => {
            let of = node.args[0];
            let Op::Sum(coefficients, constant) = &of.op else { return "#b0".to_owned() };
            let terms: Vec<_> = of
                .args
                .iter()
                .map(|&term| extended(&name(term), WIDE - of.width, term.is_signed()))
                .collect();
            bit(format!(
                "(= {} {})",
                sum(of.width, WIDE, coefficients, *constant, &terms),
                extended(&args[0], WIDE - of.width, signed)
            ))
        }
        Op::Named { .. } => args[0].clone(),
        Op::Const(_) | Op::Variable { .. } | Op::First | Op::Total | Op::NamedCost(_) => name(node),
    }
}

/// The coefficients have `narrow` bits, and the terms `width`. Subtracting is far easier to solve
/// than multiplying by a negative number.
fn sum(narrow: u32, width: u32, coefficients: &[u64], constant: u64, terms: &[String]) -> String {
    let one = number(1, width);
    let products = coefficients.iter().zip(terms).chain([(&constant, &one)]);
    products.fold(number(0, width), |sum, (&times, term)| {
        let times = to_signed(times, narrow);
        let operation = if times < 0 { "bvsub" } else { "bvadd" };
        format!("({operation} {sum} (bvmul {} {term}))", number(times.unsigned_abs().into(), width))
    })
}

/// A binary tree of `ite` on the offset's bits, for the `span` entries from `start`.
fn table(node: Expr, bytes: &'static [u8], start: usize, span: usize) -> String {
    let (offset, half) = (node.args[0], span / 2);
    if half == 0 {
        return name(Expr::plain(
            Op::ConstantTable(bytes),
            node.width,
            &[Expr::word(start as u64)],
        ));
    }
    let lower = table(node, bytes, start, half);
    if start + half >= bytes.len() || half.ilog2() < offset.zeros {
        return lower;
    }
    format!(
        "(ite (= {} #b0) {lower} {})",
        extract(&name(offset), half.ilog2(), 1),
        table(node, bytes, start + half, half)
    )
}
