//! Expressions over bit vectors of 1 to 64 bits. A condition is one bit.
//!
//! Expressions are hash-consed: equal ones are the same node, and compare by address. Nodes are
//! never freed, since a process makes one analysis, and [`MAX_NODES`] bounds their number.

mod assignment;
mod bits;
mod compare;
mod division;
mod range;
mod sum;
mod unspecified;

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::{fmt, ptr};

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::assignment::{Assignment, Evaluator, scramble};
pub(crate) use self::sum::Sum;
pub(crate) use self::unspecified::STACK_ALIGNMENT;

/// This many nodes take about 1.5 GB.
pub(crate) const MAX_NODES: usize = 8_000_000;

thread_local! {
    static NODES: RefCell<FxHashMap<&'static Shape, Expr>> = RefCell::default();
}

#[derive(Clone, Copy)]
pub(crate) struct Expr(&'static ExprNode);

pub(crate) struct ExprNode {
    shape: Shape,
    /// Greater than its arguments' ids, so sorting by id is a topological sort.
    pub(crate) id: usize,
    /// Bounds of its value as an unsigned number.
    pub(crate) least: u64,
    pub(crate) most: u64,
    /// How many of its lowest bits are always zero.
    pub(crate) zeros: u32,
    pub(crate) depth: usize,
    /// Whether it contains a secret. The next three say the same of other kinds of source.
    pub(crate) has_secret: bool,
    pub(crate) has_index: bool,
    pub(crate) has_unspecified: bool,
    pub(crate) untracked: Option<Untracked>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) op: Op,
    pub(crate) width: u32,
    pub(crate) args: Box<[Expr]>,
}

/// A variable, or the initial contents of an object in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub(crate) id: usize,
    pub(crate) kind: SourceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SourceKind {
    Public,
    Secret,
    /// The secret in the second of the two runs that the search for leaks compares.
    SecondSecret,
    /// The number of a loop's turn.
    Index,
    /// An object's slide, or the stack's initial contents.
    Unspecified,
    Untracked {
        why: Untracked,
        is_secret: bool,
    },
}

/// Why a value is not known in terms of the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Untracked {
    /// The loop with this head changes it in a way that has no closed form.
    InLoop(u64),
    /// The instruction at this address gave it, and its arithmetic is not modelled.
    At(u64),
    /// The instruction at this address read it through a pointer that is not known, or follows a
    /// write through one or a call of a function without source.
    Elsewhere(u64),
    /// It differs between the paths that were joined at this address.
    Joined(u64),
    /// It is an argument in floating point.
    Float,
    /// It was read from the second of these objects, after a write to the first, and the two may
    /// overlap.
    Overlap(usize, usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Const(u64),
    Variable {
        source: Source,
        least: u64,
        most: u64,
    },
    /// A little-endian read of the source's initial contents. The argument is the offset.
    Read(Source),
    ConstantTable(&'static [u8]),
    /// Takes a condition and an address. It is the address if the condition holds, and otherwise
    /// null. Arithmetic assumes that it holds.
    Pointer,
    /// A cost that the interface takes by this keyword. With an argument, it is a function of that.
    NamedCost(String),
    /// A coefficient for each argument, and a constant.
    Sum(Box<[u64]>, u64),
    Mul,
    MulHigh {
        signed: bool,
    },
    Div {
        signed: bool,
    },
    Rem {
        signed: bool,
    },
    And,
    Or,
    Xor,
    Shl,
    Shr {
        signed: bool,
    },
    Eq,
    Less {
        signed: bool,
    },
    /// The argument's bits from this one up.
    Extract(u32),
    /// The high part, then the low one.
    Concat,
    Extend {
        signed: bool,
    },
    SwapBytes,
    Choose,
    /// Takes an index, a limit and a condition. It is the least index at which the condition holds,
    /// or else the limit.
    First,
    /// Takes an index, a limit and a value. It is the sum of the value over all indices below the
    /// limit.
    Total,
    /// Whether the argument, a sum, does not wrap around.
    Fits {
        signed: bool,
    },
    /// Has the value of its first argument. It is printed as `template`, with the other arguments
    /// in place of each `{}`.
    Named {
        template: String,
        signed: bool,
    },
}

/// The lowest `width` bits.
pub(crate) fn mask(width: u32) -> u64 {
    u64::MAX.checked_shr(64 - width).unwrap_or(0)
}

pub(crate) fn to_signed(value: u64, width: u32) -> i64 {
    (value << (64 - width)) as i64 >> (64 - width)
}

pub(crate) fn node_count() -> usize {
    NODES.with_borrow(FxHashMap::len)
}

impl Expr {
    pub(crate) fn number(value: u64, width: u32) -> Self {
        Self::intern(Shape { op: Op::Const(value & mask(width)), width, args: Box::default() })
    }

    pub(crate) fn word(value: u64) -> Self {
        Self::number(value, 64)
    }

    pub(crate) fn truth(holds: bool) -> Self {
        Self::number(holds.into(), 1)
    }

    pub(crate) fn variable(source: Source, width: u32, least: u64, most: u64) -> Self {
        Self::plain(Op::Variable { source, least, most }, width, &[])
    }

    /// A constant of the same width.
    pub(crate) fn like(self, value: u64) -> Self {
        Self::number(value, self.width)
    }

    pub(crate) fn value(self) -> Option<u64> {
        if let Op::Const(value) = self.op { Some(value) } else { None }
    }

    /// Whether Python has it as a number that may be negative.
    pub(crate) fn is_signed(self) -> bool {
        matches!(self.op, Op::Named { signed: true, .. } | Op::Extend { signed: true })
    }

    /// Makes a node with no simplification but constant folding.
    pub(crate) fn plain(op: Op, width: u32, args: &[Self]) -> Self {
        let shape = Shape { op, width, args: args.into() };
        let values: Option<Vec<_>> = args.iter().map(|arg| arg.value()).collect();
        match values.and_then(|values| assignment::apply(&shape, &values)) {
            Some(value) => Self::number(value, width),
            None => Self::intern(shape),
        }
    }

    fn intern(shape: Shape) -> Self {
        if let Some(known) = NODES.with_borrow(|nodes| nodes.get(&shape).copied()) {
            return known;
        }
        let (least, most) = range::bounds(&shape);
        if least == most && !matches!(shape.op, Op::Const(_)) {
            return Self::number(least, shape.width);
        }
        let kind = match shape.op {
            Op::Variable { source, .. } | Op::Read(source) => source.kind,
            _ => SourceKind::Public,
        };
        let args = || shape.args.iter();
        let node: &ExprNode = Box::leak(Box::new(ExprNode {
            id: node_count(),
            least,
            most,
            zeros: range::zeros(&shape).min(shape.width),
            depth: 1 + args().map(|arg| arg.depth).max().unwrap_or(0),
            has_secret: matches!(
                kind,
                SourceKind::Secret | SourceKind::Untracked { is_secret: true, .. }
            ) || args().any(|arg| arg.has_secret),
            has_index: kind == SourceKind::Index || args().any(|arg| arg.has_index),
            has_unspecified: kind == SourceKind::Unspecified
                || args().any(|arg| arg.has_unspecified),
            untracked: if let SourceKind::Untracked { why, .. } = kind {
                Some(why)
            } else {
                args().find_map(|arg| arg.untracked)
            },
            shape,
        }));
        NODES.with_borrow_mut(|nodes| nodes.insert(&node.shape, Self(node)));
        Self(node)
    }

    /// The same operation on other arguments, simplified.
    pub(crate) fn with_args(self, args: &[Self]) -> Self {
        match (&self.op, args) {
            _ if *args == *self.args => self,
            (Op::Sum(coefficients, constant), _) => (args.iter().zip(coefficients))
                .fold(self.like(*constant), |sum, (arg, &times)| sum + arg.times(times)),
            (Op::Mul, &[a, b]) => a * b,
            (Op::And, &[a, b]) => a & b,
            (Op::Or, &[a, b]) => a | b,
            (Op::Xor, &[a, b]) => a ^ b,
            (Op::Eq, &[a, b]) => a.equals(b),
            (&Op::Less { signed }, &[a, b]) => a.less(b, signed),
            (&Op::Extract(low), &[a]) => a.extract(low, self.width),
            (Op::Concat, &[high, low]) => high.concat(low),
            (&Op::Extend { signed }, &[a]) => a.extend(self.width, signed),
            (Op::SwapBytes, &[a]) => a.swap_bytes(),
            (Op::Choose, &[condition, a, b]) => condition.choose(a, b),
            (op, _) => Self::plain(op.clone(), self.width, args),
        }
    }

    /// Rebuilds it from the leaves up, entering only the nodes that `concerns` accepts. `change`
    /// gets each of those with its rebuilt arguments.
    pub(crate) fn rewrite(
        self,
        concerns: impl Fn(Self) -> bool,
        mut change: impl FnMut(Self, &[Self]) -> Self,
    ) -> Self {
        let mut done = FxHashMap::default();
        for node in self.nodes_within(&concerns).into_iter().filter(|&node| concerns(node)) {
            let args: Vec<_> = node.args.iter().map(|arg| *done.get(arg).unwrap_or(arg)).collect();
            done.insert(node, change(node, &args));
        }
        *done.get(&self).unwrap_or(&self)
    }

    /// Replaces the loop index `old` by `new`, except under a `First` or a `Total` that binds the
    /// same index.
    pub(crate) fn substitute(self, old: Self, new: Self) -> Self {
        self.rewrite(
            |node| node.has_index && !node.binds(old),
            |node, args| if node == old { new } else { node.with_args(args) },
        )
    }

    pub(crate) fn depends_on(self, index: Self) -> bool {
        self.has_index
            && self.nodes_within(&|node| node.has_index && !node.binds(index)).contains(&index)
    }

    fn binds(self, index: Self) -> bool {
        matches!(self.op, Op::First | Op::Total) && self.args[0] == index
    }

    pub(crate) fn has_named_cost(self) -> bool {
        self.nodes().iter().any(|node| matches!(node.op, Op::NamedCost(_)))
    }

    /// Where it comes from, if it is an input or a part of one.
    pub(crate) fn source(self) -> Option<Source> {
        if let Op::Variable { source, .. } | Op::Read(source) = self.op {
            Some(source)
        } else {
            None
        }
    }

    /// This node and its descendants, each after its arguments.
    pub(crate) fn nodes(self) -> Vec<Self> {
        self.nodes_within(&|_| true)
    }

    /// Like `nodes`, but it descends only into nodes that `enters` accepts.
    pub(crate) fn nodes_within(self, enters: &impl Fn(Self) -> bool) -> Vec<Self> {
        let (mut seen, mut nodes, mut next) = (FxHashSet::from_iter([self]), vec![self], 0);
        while let Some(&node) = nodes.get(next) {
            if enters(node) {
                nodes.extend(node.args.iter().filter(|&&arg| seen.insert(arg)));
            }
            next += 1;
        }
        nodes.sort_unstable_by_key(|node| node.id);
        nodes
    }
}

impl Deref for Expr {
    type Target = ExprNode;

    fn deref(&self) -> &ExprNode {
        self.0
    }
}

impl Deref for ExprNode {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x?}:{}{:?}", self.op, self.width, self.args)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// A simplified expression, and the value that plain arithmetic gives.
    fn random(
        rng: &mut Xoshiro256PlusPlus,
        assignment: &Assignment,
        width: u32,
        depth: u32,
    ) -> (Expr, u64) {
        let other: u32 = *[1, 4, 8, 16, 32, 64].choose(rng).unwrap();
        let (choice, signed) = (
            if depth == 0 { rng.random_range(0..3) } else { rng.random_range(0..18) },
            rng.random(),
        );
        let (low, shift) =
            (rng.random_range(0..=other.saturating_sub(width)), rng.random_range(0..width));
        let constant = *[0, 1, 2, 8, 0x3c, 0xf0, 255, !7, !0, rng.random()].choose(rng).unwrap();
        let source = Source { id: rng.random_range(0..2), kind: SourceKind::Public };
        let mut operand = |width| random(rng, assignment, width, depth - 1);
        let wide =
            |value, width| if signed { to_signed(value, width).into() } else { i128::from(value) };
        let leaf = |expr: Expr| (expr, assignment.value_of(expr));
        let mut both =
            |width, build: &dyn Fn(Expr, Expr) -> Expr, apply: &dyn Fn(u64, u64) -> u64| {
                let (a, b) = (operand(width), operand(width));
                (build(a.0, b.0), apply(a.1, b.1))
            };
        let (expr, value) = match choice {
            0 => leaf(Expr::number(constant, width)),
            1 | 2 => leaf(Expr::plain(Op::Read(source), 64, &[Expr::word(0)]).extract(0, width)),
            3 => both(width, &|a, b| a + b, &u64::wrapping_add),
            4 => both(width, &|a, b| a - b, &u64::wrapping_sub),
            5 => both(width, &|a, b| a * b, &u64::wrapping_mul),
            6 => both(width, &|a, b| a & b, &|a, b| a & b),
            7 => both(width, &|a, b| a | b, &|a, b| a | b),
            8 => both(width, &|a, b| a ^ b, &|a, b| a ^ b),
            9 => both(other, &|a, b| a.equals(b).extend(width, false), &|a, b| (a == b).into()),
            10 => both(other, &|a, b| a.less(b, signed).extend(width, false), &|a, b| {
                (wide(a, other) < wide(b, other)).into()
            }),
            11 => both(width, &|a, _| a.shift_right(a.like(shift.into()), signed), &|a, _| {
                (wide(a, width) >> shift) as u64
            }),
            12 => both(width, &|a, _| a.shift_left(a.like(shift.into())), &|a, _| a << shift),
            13 if width >= 16 => {
                both(width, &|a, _| a.swap_bytes(), &|a, _| a.swap_bytes() >> (64 - width))
            }
            14 if width >= 8 => both(width / 2, &Expr::concat, &|a, b| a << (width / 2) | b),
            15 => {
                let (condition, a, b) = (operand(1), operand(width), operand(width));
                (condition.0.choose(a.0, b.0), if condition.1 == 1 { a.1 } else { b.1 })
            }
            _ if other >= width => both(other, &|a, _| a.extract(low, width), &|a, _| a >> low),
            _ => both(other, &|a, _| a.extend(width, signed), &|a, _| wide(a, other) as u64),
        };
        let value = value & mask(width);
        assert_eq!((expr.width, assignment.value_of(expr)), (width, value), "{choice}: {expr:?}");
        assert!(
            (expr.least..=expr.most).contains(&value) && value.trailing_zeros() >= expr.zeros,
            "{expr:?}"
        );
        (expr, value)
    }

    #[test]
    fn simplifying_keeps_the_value_and_bounds_hold() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..30_000 {
            let mut assignment = Assignment::default();
            for (id, offset) in (0..2).flat_map(|id| (0..8).map(move |offset| (id, offset))) {
                let byte = *[0, 0, 1, 0x80, 0xff, rng.random()].choose(&mut rng).unwrap();
                assignment.bytes.insert((Source { id, kind: SourceKind::Public }, offset), byte);
            }
            let width = *[1, 8, 16, 32, 64].choose(&mut rng).unwrap();
            random(&mut rng, &assignment, width, 5);
        }
    }
}
