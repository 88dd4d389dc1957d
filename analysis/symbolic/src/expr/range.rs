//! What is known of a value from its shape alone.

use super::{Op, Shape, Sum, mask};

/// The least and the most that it can be, as an unsigned number.
pub(super) fn bounds(shape: &Shape) -> (u64, u64) {
    let all = mask(shape.width);
    let filled = |value: u64| mask(64 - value.leading_zeros());
    let known = match (&shape.op, &shape.args[..]) {
        (&Op::Const(value), _) => Some((value, value)),
        (&Op::Variable { least, most, .. }, _) => Some((least, most)),
        (Op::ConstantTable(bytes), _) if shape.width == 8 => {
            bytes.iter().max().map(|&most| (0, most.into()))
        }
        (Op::Pointer, [_, address]) => Some((0, address.most)),
        (Op::NamedCost(_), _) => Some((0, u32::MAX.into())),
        (Op::Sum(coefficients, constant), args) => {
            let terms = args.iter().copied().zip(coefficients.iter().copied()).collect();
            Sum { terms, constant: *constant, width: shape.width }
                .exact()
                .map(|sum| (sum.least, sum.most))
        }
        (Op::Mul, [a, b]) => a.most.checked_mul(b.most).map(|most| (a.least * b.least, most)),
        (Op::MulHigh { signed: false }, [a, b]) => {
            Some((0, ((u128::from(a.most) * u128::from(b.most)) >> 64) as u64))
        }
        (Op::Div { signed: false }, [a, b]) if b.least > 0 => {
            Some((a.least / b.most, a.most / b.least))
        }
        (Op::Rem { signed: false }, [a, b]) => {
            Some((0, if b.least > 0 { a.most.min(b.most - 1) } else { a.most }))
        }
        (Op::And, [a, b]) => Some((0, a.most.min(b.most))),
        (Op::Or, [a, b]) => Some((a.least.max(b.least), filled(a.most | b.most))),
        (Op::Xor, [a, b]) => Some((0, filled(a.most | b.most))),
        (Op::Shr { signed: false }, [a, _]) => Some((0, a.most)),
        (&Op::Extract(low), [a]) => {
            let (least, most) = (a.least >> low, a.most >> low);
            (least & !all == most & !all).then_some((least & all, most & all))
        }
        (Op::Concat, [a, b]) => Some((a.least << b.width | b.least, a.most << b.width | b.most)),
        (Op::Extend { signed: false } | Op::Named { .. }, [a, ..]) => Some((a.least, a.most)),
        (Op::Choose, [_, a, b]) => Some((a.least.min(b.least), a.most.max(b.most))),
        (Op::First, [_, limit, _]) => Some((0, limit.most)),
        (Op::Total, [_, limit, each]) => limit.most.checked_mul(each.most).map(|most| (0, most)),
        _ => None,
    };
    known.filter(|&(_, most)| most <= all).unwrap_or((0, all))
}

/// How many of its lowest bits are always zero. This may exceed its width.
pub(super) fn zeros(shape: &Shape) -> u32 {
    match (&shape.op, &shape.args[..]) {
        (Op::Const(value), _) => value.trailing_zeros(),
        (Op::Sum(coefficients, constant), args) => (args.iter().zip(coefficients))
            .fold(constant.trailing_zeros(), |zeros, (term, times)| {
                zeros.min(term.zeros + times.trailing_zeros())
            }),
        (Op::Mul, [a, b]) => a.zeros + b.zeros,
        (Op::And, [a, b]) => a.zeros.max(b.zeros),
        (Op::Or | Op::Xor, [a, b]) | (Op::Choose, [_, a, b]) => a.zeros.min(b.zeros),
        (Op::Shl | Op::Extend { .. } | Op::Named { .. }, [a, ..])
        | (Op::Concat | Op::Pointer, [_, a]) => a.zeros,
        (&Op::Extract(low), [a]) => a.zeros.saturating_sub(low),
        _ => 0,
    }
}
