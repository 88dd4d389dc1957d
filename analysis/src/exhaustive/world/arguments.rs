//! The entry's arguments, and where the calling convention puts them.

use concord_loadgen::Error;

use super::super::Subject;
use super::super::expr::{Expr, Kind, Lost, mask};
use super::super::program::{BYTE, Form, Sign, TypeId};
use super::{ObjectId, Origin, PACKET_ADDRESS, Variable, World, is_end};

const INTEGER_REGISTERS: usize = 6;
const FLOAT_REGISTERS: usize = 8;
/// A structure up to this size is passed in registers.
const SMALL_BYTES: u64 = 16;
const MAX_VALUE_BYTES: u64 = 4096;
const MAX_PACKET_BYTES: u64 = 65_535;
/// A pointer to bytes with one of these names is taken for an Ethernet frame.
const PACKET_NAMES: [&str; 3] = ["packet", "pkt", "frame"];

/// How the function is called.
#[derive(Default)]
pub(in super::super) struct Call {
    pub(in super::super) arguments: Vec<Argument>,
    pub(in super::super) registers: Vec<Expr>,
    pub(in super::super) floats: Vec<Expr>,
    pub(in super::super) stack: Vec<Expr>,
    /// What is in memory at the start, by object and offset.
    pub(in super::super) stored: Vec<(ObjectId, u64, Expr)>,
    pub(in super::super) assumptions: Vec<Expr>,
}

pub(in super::super) struct Argument {
    pub(super) in_source: String,
    /// In Python.
    pub(in super::super) name: String,
    /// If it is an integer, with whether that is signed.
    pub(in super::super) number: Option<(Expr, bool)>,
    pub(in super::super) object: Option<ObjectId>,
    /// How many elements a slice or an XDP packet has.
    pub(in super::super) length: Option<Expr>,
}

impl Call {
    pub(in super::super) fn argument(&self, name: &str, flag: &str) -> Result<&Argument, Error> {
        self.arguments
            .iter()
            .find(|argument| argument.in_source == name || argument.name == name)
            .ok_or_else(|| {
                let names: Vec<_> =
                    self.arguments.iter().map(|argument| &argument.name[..]).collect();
                Error::Usage(format!(
                    "{flag}: the function has no argument `{name}`. It takes ({})",
                    names.join(", ")
                ))
            })
    }

    /// What belongs together goes on the stack together.
    fn pass(&mut self, words: &[Expr]) {
        if self.registers.len() + words.len() <= INTEGER_REGISTERS {
            &mut self.registers
        } else {
            &mut self.stack
        }
        .extend(words);
    }
}

impl World<'_> {
    /// `secrets` name arguments or global variables.
    pub(in super::super) fn call(
        &mut self,
        subject: &Subject,
        secrets: &[String],
    ) -> Result<Call, Error> {
        let (mut call, program) = (Call::default(), self.program);
        if let Some(result) =
            program.signature.result.filter(|&result| self.is_returned_in_memory(result))
        {
            let origin = Origin::Pointee(self.identifiers.fresh("result"));
            let id = self.add(origin, result, None);
            call.pass(&[Expr::word(self.objects[id].address)]);
        }
        let has_length = |(name, ty): &(String, TypeId)| match program.types.get(*ty).form {
            Form::Pointer(pointee) => is_end(name) || program.types.get(pointee).name == "xdp_md",
            Form::Record(ref members) => {
                members.first().is_some_and(|first| first.name == "data_ptr")
            }
            _ => false,
        };
        if program.signature.parameters.iter().any(has_length) {
            // Python's own is needed.
            self.identifiers.fresh("len");
        }
        for (index, (name, ty)) in program.signature.parameters.iter().enumerate() {
            let in_source = if name.is_empty() { format!("arg{index}") } else { name.clone() };
            let mut argument = Argument {
                name: self.identifiers.fresh(&in_source),
                in_source,
                number: None,
                object: None,
                length: None,
            };
            let is_secret =
                secrets.contains(&argument.in_source) || secrets.contains(&argument.name);
            self.pass(&mut call, &mut argument, *ty, is_secret).ok_or_else(|| {
                Error::Usage(format!("the type of `{}` cannot be passed by value here: analyse a function that takes a pointer to it", argument.in_source))
            })?;
            call.arguments.push(argument);
        }
        self.add_globals();
        for secret in secrets {
            match (call.argument(secret, "--secret"), self.global(secret)) {
                (Err(_), Some(id)) => self.objects[id].is_secret = true,
                (argument, _) => drop(argument?),
            }
        }
        if let Some(name) = &subject.packet {
            let id = call
                .argument(name, "--packet")?
                .object
                .ok_or_else(|| Error::Usage(format!("--packet: `{name}` is no pointer")))?;
            self.objects.iter_mut().for_each(|object| object.is_packet = false);
            (self.objects[id].is_packet, self.objects[id].ty) = (true, BYTE);
        }
        subject.sizes.iter().try_for_each(|size| self.set_size(&call, size))?;
        for text in &subject.assumptions {
            call.assumptions.push(self.assumption(&call, text)?);
        }
        Ok(call)
    }

    pub(super) fn global(&self, name: &str) -> Option<ObjectId> {
        self.objects
            .iter()
            .position(|object| matches!(&object.origin, Origin::Global(own) if own == name))
    }

    fn is_returned_in_memory(&self, ty: TypeId) -> bool {
        let (types, is_rust) = (&self.program.types, self.program.signature.is_rust);
        types.bytes(ty) > SMALL_BYTES && (is_rust || matches!(types.get(ty).form, Form::Record(_)))
    }

    /// `None` if it is not known how.
    fn pass(
        &mut self,
        call: &mut Call,
        argument: &mut Argument,
        id: TypeId,
        is_secret: bool,
    ) -> Option<()> {
        let (types, name) = (&self.program.types, argument.name.clone());
        let (ty, is_rust) = (types.get(id), self.program.signature.is_rust);
        match &ty.form {
            &Form::Integer(sign) if ty.bytes <= 8 => {
                let width = if sign == Sign::Boolean { 1 } else { 8 * ty.bytes as u32 };
                let (kind, is_signed) = (
                    if is_secret { Kind::Secret } else { Kind::Public },
                    matches!(sign, Sign::Signed | Sign::Character),
                );
                let value =
                    self.variable(Variable::Number { name, sign }, kind, width, 0, mask(width));
                argument.number = Some((value, is_signed));
                call.pass(&[value.extend(width.max(32), is_signed).extend(64, false)]);
            }
            Form::Float if ty.bytes <= 8 && call.floats.len() < FLOAT_REGISTERS => {
                call.floats.push(self.lost(Lost::At(self.program.entry), is_secret, 64));
            }
            &Form::Pointer(pointee) if types.get(pointee).name == "xdp_md" => {
                self.pass_xdp(call, argument, pointee)
            }
            &Form::Pointer(pointee)
                if is_end(&argument.in_source)
                    && let Some(start) = call.arguments.last_mut()
                    && let Some(id) = start.object =>
            {
                let end = self
                    .length(start, u32::MAX.into())
                    .times(types.bytes(pointee))
                    .plus(self.objects[id].address);
                self.objects[id].is_array = true;
                call.pass(&[end]);
            }
            &Form::Pointer(pointee) => {
                let id = self.pointee(argument, pointee, None, is_secret);
                call.pass(&[self.pointer_to(id)]);
            }
            Form::Record(members)
                if let [data, _] = &members[..]
                    && data.name == "data_ptr" =>
            {
                let Form::Pointer(element) = types.get(data.ty).form else { return None };
                let id = self.pointee(argument, element, None, is_secret);
                let length = self.length(argument, u32::MAX.into());
                self.objects[id].is_array = true;
                call.pass(&[Expr::word(self.objects[id].address)]);
                call.pass(&[length]);
            }
            Form::Record(_) if !is_rust && ty.bytes <= MAX_VALUE_BYTES => {
                let is_float = |offset| {
                    types
                        .field(id, Expr::word(offset), 0, &|_| 0)
                        .is_some_and(|field| field.form == Some(Form::Float))
                };
                if ty.bytes <= SMALL_BYTES && (0..ty.bytes).any(is_float) {
                    return None;
                }
                let id = self.add(Origin::Value(name), id, None);
                (self.objects[id].is_secret, argument.object) = (is_secret, Some(id));
                let word = |offset: u64| {
                    self.first_contents(id, Expr::word(offset), (ty.bytes - offset).min(8) as u32)
                        .extend(64, false)
                };
                let words: Vec<_> = (0..ty.bytes).step_by(8).map(word).collect();
                if ty.bytes <= SMALL_BYTES { call.pass(&words) } else { call.stack.extend(words) }
            }
            _ => return None,
        }
        Some(())
    }

    fn pointee(
        &mut self,
        argument: &mut Argument,
        ty: TypeId,
        address: Option<u64>,
        is_secret: bool,
    ) -> ObjectId {
        let id = self.add(Origin::Pointee(argument.name.clone()), ty, address);
        let is_bytes = self.program.types.get(ty).bytes == 1;
        self.objects[id].is_packet = is_bytes && PACKET_NAMES.contains(&&argument.name[..]);
        (self.objects[id].is_secret, argument.object) = (is_secret, Some(id));
        id
    }

    fn length(&mut self, argument: &mut Argument, most: u64) -> Expr {
        let variable =
            Variable::Number { name: format!("len({})", argument.name), sign: Sign::Unsigned };
        *argument.length.insert(self.variable(variable, Kind::Public, 64, 0, most))
    }

    /// In Python, the argument is the packet itself.
    fn pass_xdp(&mut self, call: &mut Call, argument: &mut Argument, context: TypeId) {
        let packet = self.pointee(argument, BYTE, Some(PACKET_ADDRESS), false);
        self.objects[packet].is_packet = true;
        let (start, length) =
            (Expr::number(PACKET_ADDRESS, 32), self.length(argument, MAX_PACKET_BYTES));
        let origin = Origin::Pointee(self.identifiers.fresh("xdp_md"));
        let id = self.add(origin, context, None);
        // `data`, `data_end` and `data_meta`.
        call.stored.extend([
            (id, 0, start),
            (id, 4, start + length.extract(0, 32)),
            (id, 8, start),
        ]);
        call.pass(&[Expr::word(self.objects[id].address)]);
    }
}
