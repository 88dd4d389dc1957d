//! What the user says of the inputs: `--assume` and `--size`.

use super::{Argument, Call, ObjectId, ObjectOrigin, World};
use crate::Error;
use crate::expr::{Expr, Op, Sum};
use crate::program::{Sign, TypeId, TypeKind, View};

/// Longer operators come first, so that `<=` is not read as `<`.
const COMPARISONS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

const MAX_ALIGNMENT: u64 = 4096;

/// One side of a comparison, extended to 64 bits.
struct Operand {
    value: Expr,
    is_signed: bool,
}

/// A place within an object.
struct Part {
    id: ObjectId,
    ty: TypeId,
    bit: u64,
    /// Its width, if it is a bit field.
    bits: Option<u64>,
    /// Whether the text names a pointer to it.
    is_pointer: bool,
}

impl World<'_> {
    /// Parses one `--assume`. `None` if it is about addresses, which is recorded in `placement` and
    /// is no condition on the inputs.
    pub(super) fn assumption(&mut self, call: &Call, text: &str) -> Result<Option<Expr>, Error> {
        let refuse = |why: String| Error::Usage(format!("--assume '{text}': {why}"));
        let operands = |function: &str| {
            let inner = text.trim().strip_prefix(function)?.strip_prefix('(')?.strip_suffix(')')?;
            Some(Vec::from_iter(inner.split(',').map(str::trim)))
        };
        let pointer = |name: &str| call.argument(name.trim(), "").ok()?.pointer;
        if text.trim() == "separate" {
            self.placement.are_all_separate = true;
        } else if let Some(names) = operands("separate") {
            let set: Result<_, _> =
                names.iter().map(|name| self.named_object(call, name)).collect();
            self.placement.separate.push(set.map_err(refuse)?);
        } else if let Some(operands) = operands("aligned") {
            let aligned = self.alignment(call, &operands).map_err(refuse)?;
            self.placement.aligned.push(aligned);
        } else if let Some((Some(one), Some(other))) =
            text.split_once("==").map(|(one, other)| (pointer(one), pointer(other)))
        {
            // Passing the arguments has made them the same, unless several such assumptions
            // conflict.
            if one != other {
                return Err(refuse(
                    "compare each pointer with the first that it equals".to_owned(),
                ));
            }
        } else {
            return self.comparison(call, text).map(Some).map_err(refuse);
        }
        Ok(None)
    }

    fn named_object(&self, call: &Call, name: &str) -> Result<ObjectId, String> {
        let object = match call.argument(name, "") {
            Ok(argument) => argument.object,
            Err(_) => self.globals(name).first().copied(),
        };
        object.ok_or_else(|| format!("`{name}` is no pointer argument or global variable"))
    }

    /// Parses `aligned(POINTER, BYTES)`.
    fn alignment(&self, call: &Call, operands: &[&str]) -> Result<(ObjectId, u64), String> {
        let form =
            || format!("write aligned(ARGUMENT, BYTES), with a power of two up to {MAX_ALIGNMENT}");
        let &[name, bytes] = operands else { return Err(form()) };
        let bytes = number(bytes).and_then(|bytes| u64::try_from(bytes).ok());
        let bytes = bytes.filter(|&bytes| bytes.is_power_of_two() && bytes <= MAX_ALIGNMENT);
        let id = Some(self.named_object(call, name)?).filter(|&id| !self.objects[id].is_in_image());
        id.zip(bytes).ok_or_else(form)
    }

    /// Parses a comparison such as `A <= B`.
    fn comparison(&mut self, call: &Call, text: &str) -> Result<Expr, String> {
        let dotted = text.replace("->", ".");
        let (comparison, (a, b)) = (COMPARISONS
            .into_iter()
            .find_map(|comparison| Some((comparison, dotted.split_once(comparison)?))))
        .ok_or_else(|| {
            format!("write separate, separate(A, B), aligned(A, BYTES), or one comparison with one of {}", COMPARISONS.join(" "))
        })?;
        let (a, b) = (self.operand(call, a)?, self.operand(call, b)?);
        // Compare as mathematical integers, whatever the two types are.
        let is_negative = |of: &Operand| of.value.sign() & Expr::truth(of.is_signed);
        let less = |a: &Operand, b: &Operand| match (a.is_signed, b.is_signed) {
            (true, true) => a.value.less(b.value, true),
            _ => !is_negative(b) & (is_negative(a) | a.value.below(b.value)),
        };
        let equal = a.value.equals(b.value) & is_negative(&a).equals(is_negative(&b));
        Ok(match comparison {
            "==" => equal,
            "!=" => !equal,
            "<" => less(&a, &b),
            ">" => less(&b, &a),
            "<=" => !less(&b, &a),
            _ => !less(&a, &b),
        })
    }

    /// Applies a `--size` of the form `POINTER=BYTES`.
    pub(super) fn set_size(&mut self, call: &Call, text: &str) -> Result<(), Error> {
        let refuse = |why: String| Error::Usage(format!("--size '{text}': {why}"));
        let (name, size) =
            text.split_once('=').ok_or_else(|| refuse("write ARGUMENT=BYTES".to_owned()))?;
        let id = call
            .argument(name.trim(), "--size")?
            .object
            .ok_or_else(|| refuse(format!("`{name}` is no pointer")))?;
        let size = self.operand(call, size).map_err(refuse)?;
        self.objects[id].size = Some(
            (size.value.sign() & Expr::truth(size.is_signed)).choose(Expr::word(0), size.value),
        );
        Ok(())
    }

    fn operand(&mut self, call: &Call, text: &str) -> Result<Operand, String> {
        let text = text.trim();
        let argument = |name: &str| call.argument(name.trim(), "").ok();
        let sequence = text.strip_prefix("len(").and_then(|rest| rest.strip_suffix(')'));
        let path = sequence.unwrap_or(text);
        let (name, steps) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        let object = match argument(name) {
            Some(argument) => argument.object,
            None => self.globals(name).first().copied(),
        };
        let found = match sequence {
            Some(path) => (argument(path).and_then(|slice| slice.length))
                .or_else(|| self.length_at(object?, steps))
                .map(|length| (length, false)),
            None => (number(text).map(|number| (Expr::word(number as u64), number < 0)))
                .or_else(|| argument(text)?.number)
                .or_else(|| self.integer_at(object?, steps)),
        };
        let (value, is_signed) = found.ok_or_else(|| {
            format!("`{text}` is no number, integer argument, global variable, length, or integer field or element of one")
        })?;
        Ok(Operand { value: value.extend(64, is_signed), is_signed })
    }

    /// What `steps`, such as `.limits[2].most`, lead to in an object.
    fn part(&mut self, mut id: ObjectId, steps: &str) -> Option<Part> {
        let types = &self.program.types;
        let (mut ty, mut bit, mut bits) = (self.objects[id].ty, 0_u64, None);
        let mut is_pointer = matches!(self.objects[id].origin, ObjectOrigin::Pointee(_));
        for step in steps.split(['.', '[']).skip(1) {
            if let TypeKind::Pointer(pointee) = types.get(ty).form
                && !is_pointer
            {
                let pointer = self.initial_contents(id, Expr::word(bit / 8), 8);
                (id, ty, bit, is_pointer) =
                    (self.object_near(Sum::of(pointer).constant)?, pointee, 0, true);
            }
            let index =
                step.strip_suffix(']').and_then(number).and_then(|index| u32::try_from(index).ok());
            (ty, bit, bits) = match (&types.get(ty).form, index.map(u64::from)) {
                (_, Some(index)) if is_pointer => {
                    (ty, (8 * index).checked_mul(types.bytes(ty))?, None)
                }
                (TypeKind::Array(element, lengths), Some(index)) if matches!(lengths[..], [length] if index < length || length == 0) => {
                    (*element, bit + 8 * index * types.bytes(*element), None)
                }
                (TypeKind::Record(members), None) => {
                    let member = members.iter().find(|member| member.name == step)?;
                    (member.ty, bit + member.first_bit, member.bits)
                }
                _ => return None,
            };
            is_pointer = false;
        }
        Some(Part { id, ty, bit, bits, is_pointer })
    }

    /// The length of the vector or string that `steps` lead to.
    fn length_at(&mut self, id: ObjectId, steps: &str) -> Option<Expr> {
        let Part { id, ty, bit, .. } = self.part(id, steps)?;
        let Some(View::Sequence(sequence)) = self.program.types.get(ty).view else { return None };
        let start = self.initial_contents(id, Expr::word(bit / 8 + sequence.start), 8);
        Some(self.objects[self.object_near(Sum::of(start).constant)?].extent?.length)
    }

    /// The integer that `steps` lead to, and whether it is signed.
    fn integer_at(&mut self, id: ObjectId, steps: &str) -> Option<(Expr, bool)> {
        let (Part { id, ty, bit, bits, is_pointer }, types) =
            (self.part(id, steps)?, &self.program.types);
        let TypeKind::Integer(sign) = types.get(ty).form else { return None };
        let (low, bits) = (bit as u32 % 8, bits.unwrap_or(8 * types.bytes(ty)) as u32);
        (!is_pointer && low + bits <= 64).then(|| {
            let whole = Expr::plain(
                Op::Read(self.source(id)),
                (low + bits).next_multiple_of(8),
                &[Expr::word(bit / 8)],
            );
            (whole.extract(low, bits), sign == Sign::Signed)
        })
    }
}

/// The other side, if the assumption says that something equals this argument.
pub(super) fn equated<'a>(text: &'a str, argument: &Argument) -> Option<&'a str> {
    let (one, other) = text.split_once("==")?;
    let is_own = |side: &str| side.trim() == argument.in_source || side.trim() == argument.name;
    if is_own(one) { Some(other.trim()) } else { is_own(other).then_some(one.trim()) }
}

fn number(text: &str) -> Option<i128> {
    let number = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| i128::from_str_radix(digits, 16))
        .ok()?;
    (i64::MIN.into()..=u64::MAX.into()).contains(&number).then_some(number)
}
