//! The SSE instructions on integers that compilers use most.

use iced_x86::{EncodingKind, Mnemonic as M, OpKind};

use super::{Step, Stop, VECTORS};
use crate::expr::Expr;

/// The lower half, then the upper one.
type Vector = [Expr; 2];
/// From the destination and the source, to the result.
type Operation = Box<dyn Fn(Vector, Vector) -> Vector>;

fn lanes(vector: Vector, width: u32) -> Vec<Expr> {
    vector
        .into_iter()
        .flat_map(|half| (0..64).step_by(width as usize).map(move |low| half.extract(low, width)))
        .collect()
}

/// Concatenates lanes, which are given from the lowest up.
fn joined(lanes: &[Expr]) -> Expr {
    match lanes.split_at(lanes.len() / 2) {
        ([], only) => only[0],
        (lower, upper) => joined(upper).concat(joined(lower)),
    }
}

fn from_lanes(lanes: impl IntoIterator<Item = Expr>) -> Vector {
    let lanes = Vec::from_iter(lanes);
    let (lower, upper) = lanes.split_at(lanes.len() / 2);
    [joined(lower), joined(upper)]
}

fn each(a: Vector, b: Vector, width: u32, operation: impl Fn(Expr, Expr) -> Expr) -> Vector {
    from_lanes(lanes(a, width).into_iter().zip(lanes(b, width)).map(|(a, b)| operation(a, b)))
}

/// The width of the lanes, by the last letter of a mnemonic.
fn lane_width(letter: char) -> Option<u32> {
    "bwdq".find(letter).map(|index| 8 << index)
}

/// The operation of an instruction on two whole vectors. `order` is a shuffle's immediate.
fn combine(name: &str, order: u64) -> Option<Operation> {
    let pick = move |lanes: &[Expr], place: usize| lanes[(order >> (2 * place) & 3) as usize];
    let lanewise = |width, operation: fn(Expr, Expr) -> Expr| {
        Box::new(move |a, b| each(a, b, width, operation))
    };
    let unpack = |half: usize, width| {
        Box::new(move |a: Vector, b: Vector| {
            let pairs = lanes([a[half]; 2], width)
                .into_iter()
                .zip(lanes([b[half]; 2], width))
                .take(64 / width as usize);
            from_lanes(pairs.flat_map(|(a, b)| [a, b]))
        })
    };
    let (stem, last) = name.split_at(name.len() - 1);
    Some(match (name, stem, last.chars().next().and_then(lane_width)) {
        ("pxor" | "xorps" | "xorpd", ..) => lanewise(64, |a, b| a ^ b),
        ("pand" | "andps" | "andpd", ..) => lanewise(64, |a, b| a & b),
        ("pandn" | "andnps" | "andnpd", ..) => lanewise(64, |a, b| !a & b),
        ("por" | "orps" | "orpd", ..) => lanewise(64, |a, b| a | b),
        ("pmullw", ..) => lanewise(16, |a, b| a * b),
        ("pmulld", ..) => lanewise(32, |a, b| a * b),
        ("pmuludq", ..) => lanewise(64, |a, b| {
            a.extract(0, 32).extend(64, false) * b.extract(0, 32).extend(64, false)
        }),
        ("pminub", ..) => lanewise(8, |a, b| a.below(b).choose(a, b)),
        ("pmaxub", ..) => lanewise(8, |a, b| a.below(b).choose(b, a)),
        (_, "padd", Some(width)) => lanewise(width, |a, b| a + b),
        (_, "psub", Some(width)) => lanewise(width, |a, b| a - b),
        (_, "pcmpeq", Some(width)) => lanewise(width, |a, b| a.equals(b).extend(a.width, true)),
        (_, "pcmpgt", Some(width)) => lanewise(width, |a, b| b.less(a, true).extend(a.width, true)),
        ("punpcklqdq" | "unpcklpd" | "movlhps", ..) => unpack(0, 64),
        ("punpckhqdq" | "unpckhpd", ..) => unpack(1, 64),
        ("unpcklps", ..) => unpack(0, 32),
        ("punpcklbw" | "punpcklwd" | "punpckldq" | "punpckhbw" | "punpckhwd" | "punpckhdq", ..) => {
            unpack(name.starts_with("punpckh").into(), lane_width(stem.chars().last()?)?)
        }
        ("movhlps", ..) => Box::new(|a, b| [b[1], a[1]]),
        ("pshufd", ..) => {
            Box::new(move |_, b| from_lanes((0..4).map(|place| pick(&lanes(b, 32), place))))
        }
        ("shufps", ..) => Box::new(move |a, b| {
            from_lanes((0..4).map(|place| pick(&lanes(if place < 2 { a } else { b }, 32), place)))
        }),
        ("pshuflw", ..) => Box::new(move |_, b| {
            [joined(&[0, 1, 2, 3].map(|place| pick(&lanes(b, 16), place))), b[1]]
        }),
        ("pshufhw", ..) => Box::new(move |_, b| {
            [b[0], joined(&[0, 1, 2, 3].map(|place| pick(&lanes(b, 16)[4..], place)))]
        }),
        _ => return None,
    })
}

/// The operation of an instruction that shifts a vector by an immediate.
fn shift(name: &str, count: u64) -> Option<Operation> {
    if let "pslldq" | "psrldq" = name {
        let offset = if name == "psrldq" { count } else { count.wrapping_neg() } as usize;
        let byte = move |a, place: usize| {
            lanes(a, 8).get(place.wrapping_add(offset)).copied().unwrap_or(Expr::number(0, 8))
        };
        return Some(Box::new(move |a, _| from_lanes((0..16).map(|place| byte(a, place)))));
    }
    let (stem, last) = name.split_at(name.len() - 1);
    let (width, is_left, signed) =
        (lane_width(last.chars().next()?)?, stem == "psll", stem == "psra");
    let one = move |a: Expr, _| {
        if is_left { a.shift_left(a.like(count)) } else { a.shift_right(a.like(count), signed) }
    };
    ["psll", "psrl", "psra"]
        .contains(&stem)
        .then(|| Box::new(move |a, _| each(a, a, width, one)) as _)
}

impl Step<'_, '_> {
    /// `None` for another kind of instruction.
    pub(super) fn vector(&mut self) -> Option<Result<(), Stop>> {
        let instruction = self.instruction;
        let operands = || 0..instruction.op_count();
        if instruction.encoding() != EncodingKind::Legacy
            || !operands().any(|operand| self.xmm(operand).is_some())
            || operands().any(|operand| instruction.op_register(operand).is_mm())
        {
            return None;
        }
        let (immediate, is_between_registers) =
            (u64::from(instruction.immediate8()), self.xmm(0).and(self.xmm(1)).is_some());
        let narrow =
            |width| move |b: Vector| [b[0].extract(0, width).extend(64, false), Expr::word(0)];
        let operation: Operation = match instruction.mnemonic() {
            M::Movaps
            | M::Movups
            | M::Movapd
            | M::Movupd
            | M::Movdqa
            | M::Movdqu
            | M::Movntdq
            | M::Movntps => Box::new(|_, b| b),
            M::Movss if is_between_registers => {
                Box::new(|a, b| [a[0].extract(32, 32).concat(b[0].extract(0, 32)), a[1]])
            }
            M::Movsd if is_between_registers => Box::new(|a, b| [b[0], a[1]]),
            M::Movd | M::Movss => Box::new(move |_, b| narrow(32)(b)),
            M::Movq | M::Movsd => Box::new(move |_, b| narrow(64)(b)),
            M::Movlps | M::Movlpd => Box::new(|a, b| [b[0], a[1]]),
            M::Movhps | M::Movhpd if self.xmm(0).is_some() => Box::new(|a, b| [a[0], b[0]]),
            M::Movhps | M::Movhpd => Box::new(|_, b| [b[1]; 2]),
            M::Pmovmskb | M::Movmskps | M::Movmskpd => {
                let width = match instruction.mnemonic() {
                    M::Pmovmskb => 8,
                    M::Movmskps => 32,
                    _ => 64,
                };
                Box::new(move |_, b| {
                    [joined(&Vec::from_iter(lanes(b, width).into_iter().map(Expr::sign)))
                        .extend(64, false); 2]
                })
            }
            M::Pextrw => {
                Box::new(move |_, b| [lanes(b, 16)[immediate as usize % 8].extend(64, false); 2])
            }
            M::Pinsrw => Box::new(move |a, b| {
                from_lanes((0..).zip(lanes(a, 16)).map(|(place, old)| {
                    if place == immediate % 8 { b[0].extract(0, 16) } else { old }
                }))
            }),
            _ if instruction.op1_kind() == OpKind::Immediate8 => {
                shift(&self.mnemonic(), immediate)?
            }
            _ => combine(&self.mnemonic(), immediate)?,
        };
        Some(self.apply(&operation))
    }

    /// If the operand is an XMM register, the index of its lower half in the state.
    fn xmm(&self, operand: u32) -> Option<usize> {
        let register = self.instruction.op_register(operand);
        (self.instruction.op_kind(operand) == OpKind::Register && register.is_xmm())
            .then(|| VECTORS + 2 * register.number())
    }

    fn apply(&mut self, operation: &Operation) -> Result<(), Stop> {
        let (zero, registers) = (Expr::word(0), self.state.registers);
        let in_register = |index: usize| [registers[index], registers[index + 1]];
        let source = match self.xmm(1) {
            Some(index) => in_register(index),
            None if self.instruction.op1_kind() == OpKind::Immediate8 => [zero; 2],
            None if self.width(1) == 128 => {
                self.load(self.address()?, 16).map(|halves| [halves[0], halves[1]])?
            }
            None => [self.read(1)?.extend(64, false), zero],
        };
        let result = operation(self.xmm(0).map_or([zero; 2], in_register), source);
        match self.xmm(0) {
            Some(index) => self.state.registers[index..index + 2].copy_from_slice(&result),
            None if self.width(0) == 128 => self.store(self.address()?, &result)?,
            None => self.write(0, result[0].extract(0, self.width(0)))?,
        }
        Ok(())
    }
}
