//! The values of expressions for one input.

use rustc_hash::FxHashMap;

use super::{Expr, Op, Shape, Source, mask, to_signed};

/// One evaluation follows at most this many turns of loops.
const MAX_TURNS: u64 = 1 << 17;

/// Values for the inputs, which SMT solvers call a model. An input that it leaves out has its least
/// value.
#[derive(Clone, Default)]
pub(crate) struct Assignment {
    /// The values of variables. The solver does not run loops, so its answers also have values for
    /// their counts.
    pub(crate) values: FxHashMap<Expr, u64>,
    pub(crate) bytes: FxHashMap<(Source, u64), u8>,
    /// The contents of whole objects, by id. `bytes` takes precedence.
    pub(crate) images: FxHashMap<usize, Vec<u8>>,
    /// Whether all other bytes are pseudo-random instead of zero. `seeds` has each object's seed
    /// for that.
    pub(crate) has_noise: bool,
    pub(crate) seeds: FxHashMap<usize, u64>,
}

/// A hash of a number: the finaliser of SplitMix64.
pub(crate) fn scramble(value: u64) -> u64 {
    let mixed = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb_u64)]
        .iter()
        .fold(value, |value, &(shift, times)| (value ^ value >> shift).wrapping_mul(times));
    mixed ^ mixed >> 31
}

impl Assignment {
    pub(crate) fn value_of(&self, expr: Expr) -> u64 {
        expr.value().unwrap_or_else(|| Evaluator::new(self).value_of(expr))
    }

    pub(crate) fn holds(&self, condition: Expr) -> bool {
        self.value_of(condition) == 1
    }

    /// Drops the loop counts that the solver chose, so that they are computed from the inputs.
    pub(crate) fn with_true_turns(mut self) -> Self {
        self.values.retain(|expr, _| matches!(expr.op, Op::Variable { .. }));
        self
    }

    pub(crate) fn byte(&self, source: Source, offset: u64) -> u8 {
        let in_image = || self.images.get(&source.id)?.get(offset as usize);
        let noise = || {
            scramble(
                scramble(offset ^ (source.id as u64) << 40)
                    ^ self.seeds.get(&source.id).unwrap_or(&0),
            ) as u8
        };
        self.bytes
            .get(&(source, offset))
            .or_else(in_image)
            .copied()
            .or_else(|| self.has_noise.then(noise))
            .unwrap_or(0)
    }
}

/// Evaluates expressions, and caches the values of shared subexpressions.
pub(crate) struct Evaluator<'a> {
    assignment: &'a Assignment,
    known: FxHashMap<Expr, u64>,
    /// The cached values that depend on a loop's index, and so hold only in the current turn.
    in_turn: FxHashMap<Expr, u64>,
    indices: Vec<(Expr, u64)>,
    turns: u64,
    /// Every byte of input that was looked at.
    pub(crate) touched: Vec<(Source, u64)>,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(assignment: &'a Assignment) -> Self {
        Self {
            assignment,
            known: FxHashMap::default(),
            in_turn: FxHashMap::default(),
            indices: Vec::new(),
            turns: 0,
            touched: Vec::new(),
        }
    }

    /// Whether a loop was cut short, which makes the values wrong.
    pub(crate) fn has_given_up(&self) -> bool {
        self.turns >= MAX_TURNS
    }

    pub(crate) fn value_of(&mut self, expr: Expr) -> u64 {
        let known = if expr.has_index { &self.in_turn } else { &self.known };
        if let Some(value) = expr
            .value()
            .or_else(|| known.get(&expr).or_else(|| self.assignment.values.get(&expr)).copied())
        {
            return value;
        }
        let value = match (&expr.op, &expr.args[..]) {
            (&Op::Variable { least, .. }, _) => least,
            (Op::NamedCost(_), _) => 0,
            (&Op::Read(source), &[offset]) => {
                let offset = self.value_of(offset);
                (0..u64::from(expr.width / 8)).rev().map(|index| offset.wrapping_add(index)).fold(
                    0,
                    |value, at| {
                        self.touched.push((source, at));
                        value << 8 | u64::from(self.assignment.byte(source, at))
                    },
                )
            }
            (Op::First, &[index, limit, condition]) => {
                let limit = self.value_of(limit);
                (0..limit)
                    .find(|&turn| self.in_turn(index, turn, condition) != Some(0))
                    .unwrap_or(limit)
            }
            (Op::Total, &[index, limit, each]) => (0..self.value_of(limit))
                .map_while(|turn| self.in_turn(index, turn, each))
                .fold(0, u64::wrapping_add),
            (_, args) => {
                let values: Vec<_> = args.iter().map(|&arg| self.value_of(arg)).collect();
                apply(&expr, &values).unwrap_or_else(|| self.fits(expr).into())
            }
        };
        if expr.has_index { &mut self.in_turn } else { &mut self.known }.insert(expr, value);
        value
    }

    fn in_turn(&mut self, index: Expr, turn: u64, expr: Expr) -> Option<u64> {
        self.turns += 1;
        if self.has_given_up() {
            return None;
        }
        self.indices.push((index, turn));
        let outer = std::mem::replace(&mut self.in_turn, self.indices.iter().copied().collect());
        let value = self.value_of(expr);
        self.in_turn = outer;
        self.indices.pop();
        Some(value)
    }

    fn fits(&mut self, question: Expr) -> bool {
        let (sum, signed) = (question.args[0], question.op == Op::Fits { signed: true });
        let Op::Sum(coefficients, constant) = &sum.op else { return false };
        let integer = |value, signed| {
            if signed { to_signed(value, sum.width).into() } else { i128::from(value) }
        };
        let whole = sum.args.iter().zip(coefficients).fold(
            integer(*constant, true),
            |whole, (&term, &times)| {
                whole.wrapping_add(
                    integer(times, true)
                        .wrapping_mul(integer(self.value_of(term), term.is_signed())),
                )
            },
        );
        whole == integer(self.value_of(sum), signed)
    }
}

/// The result of an operation that needs only its arguments' values. Division by zero is as in
/// SMT-LIB.
pub(super) fn apply(shape: &Shape, values: &[u64]) -> Option<u64> {
    let integer = |index: usize, signed| match signed {
        true => to_signed(values[index], shape.args[index].width).into(),
        false => i128::from(values[index]),
    };
    let value = match (&shape.op, values) {
        (&Op::Const(value), _) => value,
        (Op::ConstantTable(bytes), &[offset]) => {
            let entry = bytes.iter().skip(offset as usize).take(shape.width as usize / 8);
            entry.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        }
        (Op::Pointer, [present, address]) => address * present,
        (Op::Sum(coefficients, constant), _) => values
            .iter()
            .zip(coefficients)
            .fold(*constant, |sum, (value, &times)| sum.wrapping_add(value.wrapping_mul(times))),
        (Op::Mul, &[a, b]) => a.wrapping_mul(b),
        (&Op::MulHigh { signed }, _) => {
            (integer(0, signed).wrapping_mul(integer(1, signed)) >> 64) as u64
        }
        (&Op::Div { signed }, [_, 0]) => {
            if integer(0, signed) < 0 {
                1
            } else {
                u64::MAX
            }
        }
        (&Op::Div { signed }, _) => (integer(0, signed) / integer(1, signed)) as u64,
        (Op::Rem { .. }, &[a, 0]) => a,
        (&Op::Rem { signed }, _) => (integer(0, signed) % integer(1, signed)) as u64,
        (Op::And, [a, b]) => a & b,
        (Op::Or, [a, b]) => a | b,
        (Op::Xor, [a, b]) => a ^ b,
        (Op::Shl, &[a, count]) => {
            if count < 64 {
                a << count
            } else {
                0
            }
        }
        (&Op::Shr { signed }, &[_, count]) => (integer(0, signed) >> count.min(64)) as u64,
        (Op::Eq, [a, b]) => (a == b).into(),
        (&Op::Less { signed }, _) => (integer(0, signed) < integer(1, signed)).into(),
        (Op::Extract(low), [a]) => a >> low,
        (Op::Concat, [upper, lower]) => upper << shape.args[1].width | lower,
        (&Op::Extend { signed }, _) => integer(0, signed) as u64,
        (Op::SwapBytes, [a]) => a.swap_bytes() >> (64 - shape.width),
        (Op::Choose, &[holds, then, otherwise]) => {
            if holds == 1 {
                then
            } else {
                otherwise
            }
        }
        (Op::Named { .. }, _) => values[0],
        _ => return None,
    };
    Some(value & mask(shape.width))
}
