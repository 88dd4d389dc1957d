//! Instructions on general registers.

use iced_x86::{Code, Mnemonic as M, OpKind, Register};

use super::{Flags, Step, Stop};
use crate::expr::{Expr, Op, mask};
use crate::leaks::Channel;

/// RAX and RDX at an operand's width. For bytes, the upper half is AH.
fn accumulators(width: u32) -> (Register, Register) {
    match width {
        8 => (Register::AL, Register::AH),
        16 => (Register::AX, Register::DX),
        32 => (Register::EAX, Register::EDX),
        _ => (Register::RAX, Register::RDX),
    }
}

/// The lower and the upper half of a product, and whether it overflows the lower half.
fn product(a: Expr, b: Expr, signed: bool) -> (Expr, Expr, Expr) {
    let (lower, upper) = match a.width {
        64 => (a * b, Expr::plain(Op::MulHigh { signed }, 64, &[a, b])),
        width => (a * b, (a.extend(64, signed) * b.extend(64, signed)).extract(width, width)),
    };
    (
        lower,
        upper,
        !upper.equals(if signed { lower.sign().extend(a.width, true) } else { a.like(0) }),
    )
}

/// `value(bit)` for the first of `bits` that is set, or else `none`.
fn first_set(
    of: Expr,
    bits: impl DoubleEndedIterator<Item = u32>,
    value: impl Fn(u32) -> u32,
    none: Expr,
) -> Expr {
    bits.rev().fold(none, |rest, bit| of.bit(bit).choose(of.like(value(bit).into()), rest))
}

impl Step<'_, '_> {
    /// `None` for another kind of instruction.
    pub(super) fn integer(&mut self) -> Option<Result<(), Stop>> {
        let instruction = self.instruction;
        let is_special = |operand| {
            instruction.op_kind(operand) == OpKind::Register
                && !instruction.op_register(operand).is_gpr()
        };
        if (0..instruction.op_count()).any(is_special) {
            return None;
        }
        Some(match instruction.mnemonic() {
            M::Nop | M::Endbr64 | M::Pause | M::Lfence | M::Sfence | M::Mfence | M::Vzeroupper => {
                Ok(())
            }
            M::Prefetcht0 | M::Prefetcht1 | M::Prefetcht2 | M::Prefetchnta | M::Prefetchw => {
                self.address().and_then(|address| self.check_for_leak(address, Channel::Address))
            }
            M::Lea => self
                .taken_address()
                .and_then(|address| self.write(0, address.extract(0, self.width(0)))),
            M::Mov | M::Movzx | M::Movnti => {
                self.convert(|value, width| value.resize(width, false))
            }
            M::Movsx | M::Movsxd => self.convert(|value, width| value.resize(width, true)),
            M::Movbe => self.convert(|value, _| value.swap_bytes()),
            M::Not => self.read(0).and_then(|value| self.write(0, !value)),
            M::Bswap => self.read(0).and_then(|value| self.write(0, value.swap_bytes())),
            M::Cbw | M::Cwde | M::Cdqe | M::Cwd | M::Cdq | M::Cqo => {
                self.extend_accumulator();
                Ok(())
            }
            M::Add | M::Sub | M::Cmp | M::Adc | M::Sbb | M::And | M::Or | M::Xor | M::Test => {
                self.arithmetic()
            }
            M::Inc | M::Dec | M::Neg => self.count(),
            M::Xchg | M::Xadd | M::Cmpxchg => self.exchange(),
            M::Shl | M::Sal | M::Shr | M::Sar | M::Rol | M::Ror | M::Shld | M::Shrd => self.shift(),
            M::Shlx | M::Shrx | M::Sarx | M::Rorx | M::Andn | M::Bzhi => self.three_operands(),
            M::Mul | M::Imul => self.multiply(),
            M::Div | M::Idiv => self.divide(),
            M::Bt | M::Bts | M::Btr | M::Btc
                if instruction.op0_kind() == OpKind::Register
                    || instruction.op1_kind() != OpKind::Register =>
            {
                self.test_bit()
            }
            M::Bsf | M::Bsr | M::Tzcnt | M::Lzcnt | M::Popcnt | M::Blsr => self.scan(),
            _ if matches!(
                instruction.code(),
                Code::Movsq_m64_m64 | Code::Movsb_m8_m8 | Code::Stosq_m64_RAX | Code::Stosb_m8_AL
            ) =>
            {
                self.string()
            }
            _ if (Code::Seto_rm8..=Code::Setg_rm8).contains(&instruction.code()) => {
                self.write(0, self.state.flags.hold(instruction.condition_code()).extend(8, false))
            }
            _ if (Code::Cmovo_r16_rm16..=Code::Cmovg_r64_rm64).contains(&instruction.code()) => {
                self.read(1).and_then(|value| {
                    let old = self.read(0)?;
                    self.write(
                        0,
                        self.state.flags.hold(instruction.condition_code()).choose(value, old),
                    )
                })
            }
            _ => return None,
        })
    }

    fn convert(&mut self, change: fn(Expr, u32) -> Expr) -> Result<(), Stop> {
        let value = self.read(1)?;
        self.write(0, change(value, self.width(0)))
    }

    fn extend_accumulator(&mut self) {
        let (from, to) = match self.instruction.mnemonic() {
            M::Cbw => (Register::AL, Register::AX),
            M::Cwde => (Register::AX, Register::EAX),
            M::Cdqe => (Register::EAX, Register::RAX),
            M::Cwd => accumulators(16),
            M::Cdq => accumulators(32),
            _ => accumulators(64),
        };
        let value =
            if from.size() == to.size() { self.register(from).sign() } else { self.register(from) };
        self.set_register(to, value.extend(8 * to.size() as u32, true));
    }

    fn arithmetic(&mut self) -> Result<(), Stop> {
        let (a, b, mnemonic) = (self.read(0)?, self.read(1)?, self.instruction.mnemonic());
        let flags = match mnemonic {
            M::Add => Flags::of_sum(a, b),
            M::Sub | M::Cmp => Flags::of_difference(a, b),
            // Aligning RSP only moves the frame's own addresses, so the slide can stay outside the
            // mask.
            M::And
                if self.instruction.op0_register() == Register::RSP
                    && let Some(slide) = a.slide() =>
            {
                Flags::of_logic(((a - slide) & b) + slide)
            }
            M::And | M::Test => Flags::of_logic(a & b),
            M::Or => Flags::of_logic(a | b),
            M::Xor => Flags::of_logic(a ^ b),
            M::Adc => {
                let carry = self.state.flags.carry();
                let sum = a + b + carry.extend(a.width, false);
                Flags::new(
                    sum,
                    sum.below(a) | carry & sum.equals(a),
                    ((a ^ sum) & (b ^ sum)).sign(),
                )
            }
            _ => {
                let borrow = self.state.flags.carry();
                let difference = a - b - borrow.extend(a.width, false);
                Flags::new(
                    difference,
                    a.below(b) | borrow & a.equals(b),
                    ((a ^ b) & (a ^ difference)).sign(),
                )
            }
        };
        self.state.flags = flags;
        if matches!(mnemonic, M::Cmp | M::Test) { Ok(()) } else { self.write(0, flags.result()) }
    }

    fn count(&mut self) -> Result<(), Stop> {
        let (value, old) = (self.read(0)?, self.state.flags);
        self.state.flags = match self.instruction.mnemonic() {
            M::Inc => Flags::of_sum(value, value.like(1)).with_carry(old.carry()),
            M::Dec => Flags::of_difference(value, value.like(1)).with_carry(old.carry()),
            _ => Flags::of_difference(value.like(0), value),
        };
        self.write(0, self.state.flags.result())
    }

    fn exchange(&mut self) -> Result<(), Stop> {
        let (a, b) = (self.read(0)?, self.read(1)?);
        if self.instruction.mnemonic() == M::Cmpxchg {
            let (accumulator, _) = accumulators(a.width);
            let expected = self.register(accumulator);
            self.write(0, expected.equals(a).choose(b, a))?;
            self.state.flags = Flags::of_difference(expected, a);
            self.set_register(accumulator, a);
            return Ok(());
        }
        if self.instruction.mnemonic() == M::Xadd {
            self.state.flags = Flags::of_sum(a, b);
        }
        // Write the first operand first: if it is in memory, its address may use the other
        // register.
        self.write(0, if self.instruction.mnemonic() == M::Xadd { a + b } else { b })?;
        self.write(1, a)
    }

    fn shift_count(&mut self, operand: u32, width: u32) -> Result<Expr, Stop> {
        Ok(self.read(operand)?.extract(0, if width == 64 { 6 } else { 5 }).extend(width, false))
    }

    fn shift(&mut self) -> Result<(), Stop> {
        let (value, mnemonic) = (self.read(0)?, self.instruction.mnemonic());
        let count = self.shift_count(self.instruction.op_count() - 1, value.width)?;
        let (left, right) = (value.shift_left(count), value.shift_right(count, mnemonic == M::Sar));
        let rest = value.like(value.width.into()) - count;
        let result = match mnemonic {
            M::Shl | M::Sal => left,
            M::Shr | M::Sar => right,
            M::Rol => value.rotate_left(count),
            M::Ror => value.rotate_left(-count),
            M::Shld => left | self.read(1)?.shift_right(rest, false),
            _ => right | self.read(1)?.shift_left(rest),
        };
        let old = self.state.flags;
        self.state.flags = match (mnemonic, count.value().map(|count| count as u32)) {
            (_, Some(0)) => old,
            (M::Rol, Some(_)) => old.with_carry(result.bit(0)),
            (M::Ror, Some(_)) => old.with_carry(result.sign()),
            (M::Shl | M::Sal | M::Shld, Some(count)) if count <= value.width => {
                Flags::new(result, value.bit(value.width - count), value.sign() ^ result.sign())
            }
            (_, Some(count)) if count <= value.width => {
                Flags::new(result, value.bit(count - 1), value.sign() ^ result.sign())
            }
            _ => {
                Flags::of_untracked(self.untracked(&[value, count, old.result(), old.carry()], 64))
            }
        };
        self.write(0, result)
    }

    fn three_operands(&mut self) -> Result<(), Stop> {
        let (value, mnemonic) = (self.read(1)?, self.instruction.mnemonic());
        let result = match mnemonic {
            M::Andn => !value & self.read(2)?,
            M::Bzhi => value & !value.like(u64::MAX).shift_left(self.read(2)? & value.like(0xff)),
            M::Shlx => value.shift_left(self.shift_count(2, value.width)?),
            M::Rorx => value.rotate_left(-self.shift_count(2, value.width)?),
            _ => value.shift_right(self.shift_count(2, value.width)?, mnemonic == M::Sarx),
        };
        if matches!(mnemonic, M::Andn | M::Bzhi) {
            self.state.flags = Flags::of_logic(result);
        }
        self.write(0, result)
    }

    fn multiply(&mut self) -> Result<(), Stop> {
        let (operands, (low, high)) = (self.instruction.op_count(), accumulators(self.width(0)));
        let a = if operands == 1 { self.register(low) } else { self.read(operands - 2)? };
        let (lower, upper, overflow) =
            product(a, self.read(operands - 1)?, self.instruction.mnemonic() == M::Imul);
        self.state.flags = Flags::new(lower, overflow, overflow);
        if operands > 1 {
            return self.write(0, lower);
        }
        self.set_register(low, lower);
        self.set_register(high, upper);
        Ok(())
    }

    fn divide(&mut self) -> Result<(), Stop> {
        let (divisor, signed) = (self.read(0)?, self.instruction.mnemonic() == M::Idiv);
        let (low, high) = accumulators(divisor.width);
        let (lower, upper) = (self.register(low), self.register(high));
        self.note_slow_instruction();
        for operand in [divisor, lower, upper] {
            self.check_for_leak(operand, Channel::Division)?;
        }
        let (a, b) = match divisor.width {
            width if upper == (lower.sign() & Expr::truth(signed)).extend(width, true) => {
                (lower, divisor)
            }
            64 => return self.unmodelled(),
            width => (upper.concat(lower), divisor.extend(2 * width, signed)),
        };
        let overflows =
            a.equals(a.like(!mask(a.width - 1))) & b.equals(b.like(u64::MAX)) & Expr::truth(signed);
        // The search for leaks need not fork here, since a secret operand has already been
        // reported. Calls that fault are not covered, so what cannot be checked is assumed.
        let faults = b.is_zero() | overflows;
        if self.explorer.goal != super::Goal::Leaks
            && self.is_known(faults)
            && self.decide(faults)?
        {
            return Err(Stop::Crashed(self.here("it divides by zero or overflows in a division")));
        }
        self.set_register(low, a.divide(b, signed).extract(0, divisor.width));
        self.set_register(high, a.remainder(b, signed).extract(0, divisor.width));
        Ok(())
    }

    fn test_bit(&mut self) -> Result<(), Stop> {
        let value = self.read(0)?;
        let index = self.read(1)? & value.like((value.width - 1).into());
        let bit = value.like(1).shift_left(index);
        self.state.flags = self.state.flags.with_carry(value.shift_right(index, false).bit(0));
        match self.instruction.mnemonic() {
            M::Bts => self.write(0, value | bit),
            M::Btr => self.write(0, value & !bit),
            M::Btc => self.write(0, value ^ bit),
            _ => Ok(()),
        }
    }

    fn scan(&mut self) -> Result<(), Stop> {
        let (value, old) = (self.read(1)?, self.read(0)?);
        let (width, all, mnemonic) =
            (value.width, value.like(value.width.into()), self.instruction.mnemonic());
        let result = match mnemonic {
            M::Bsf => first_set(value, 0..width, |bit| bit, old),
            M::Bsr => first_set(value, (0..width).rev(), |bit| bit, old),
            M::Tzcnt => first_set(value, 0..width, |bit| bit, all),
            M::Lzcnt => first_set(value, (0..width).rev(), |bit| width - 1 - bit, all),
            M::Blsr => value & value.plus(u64::MAX),
            _ => {
                (0..width).fold(value.like(0), |sum, bit| sum + value.bit(bit).extend(width, false))
            }
        };
        self.state.flags = match mnemonic {
            M::Bsf | M::Bsr => Flags::of_logic(value),
            M::Popcnt => Flags::of_logic(result),
            _ => Flags::of_logic(result).with_carry(value.is_zero()),
        };
        self.write(0, result)
    }

    /// Each repetition counts as an instruction.
    fn string(&mut self) -> Result<(), Stop> {
        let (bytes, left) =
            (self.instruction.memory_size().size() as u32, self.register(Register::RCX));
        let is_repeated = self.instruction.has_rep_prefix();
        if is_repeated {
            self.check_for_leak(left, Channel::Branch)?;
            if self.decide(left.is_zero())? {
                return Ok(());
            }
        }
        let is_last = !is_repeated || self.decide(left.equals(left.like(1)))?;
        let is_copy = self.instruction.op1_kind() != OpKind::Register;
        let value = if is_copy {
            self.load(self.register(Register::RSI), bytes)?[0]
        } else {
            self.read(1)?
        };
        self.store(self.register(Register::RDI), &[value])?;
        for (register, step) in [
            (Register::RDI, bytes.into()),
            (Register::RSI, u64::from(bytes) * u64::from(is_copy)),
            (Register::RCX, u64::from(is_repeated).wrapping_neg()),
        ] {
            self.set_register(register, self.register(register).plus(step));
        }
        if !is_last {
            self.next = self.state.ip;
        }
        Ok(())
    }
}
