//! The entry's arguments, and where the calling convention puts them.

use super::assume::equated;
use super::{
    InputVariable, MAX_OBJECT_BYTES, ObjectId, ObjectOrigin, PACKET_ADDRESS, SPACING, Sharing,
    World,
};
use crate::expr::{Expr, Source, SourceKind, Untracked, mask};
use crate::program::{BYTE, Optional, Sign, TypeId, TypeKind, View};
use crate::{Error, Subject};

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
pub(crate) struct Call {
    pub(crate) arguments: Vec<Argument>,
    pub(crate) registers: Vec<Expr>,
    pub(crate) floats: Vec<Expr>,
    pub(crate) stack: Vec<Expr>,
    /// What is in memory at the start, by object and offset.
    pub(crate) stored: Vec<(ObjectId, u64, Expr)>,
    pub(crate) assumptions: Vec<Expr>,
    pub(crate) notes: Vec<String>,
    /// The starts and ends of arrays that no `--assume` puts in order.
    pub(crate) ends: Vec<[String; 2]>,
    reversed_end: Option<String>,
}

pub(crate) struct Argument {
    pub(super) in_source: String,
    pub(crate) is_secret: bool,
    /// Whether `--size` names it.
    has_size: bool,
    /// Its name in Python.
    pub(crate) name: String,
    /// Its value and whether it is signed, if it is an integer.
    pub(crate) number: Option<(Expr, bool)>,
    pub(crate) object: Option<ObjectId>,
    /// Its value, if it is a pointer that may be null.
    pub(crate) pointer: Option<Expr>,
    /// How many elements a slice or an XDP packet has.
    pub(crate) length: Option<Expr>,
}

impl Call {
    pub(crate) fn argument(&self, name: &str, flag: &str) -> Result<&Argument, Error> {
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

    /// Passes the words of one argument: all in registers if they fit, and otherwise all on the
    /// stack.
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
    /// Makes the arguments and the globals. `secrets` name arguments or global variables.
    pub(crate) fn call(&mut self, subject: &Subject, secrets: &[String]) -> Result<Call, Error> {
        let (mut call, program) =
            (Call { reversed_end: subject.reversed_end.clone(), ..Call::default() }, self.program);
        if let Some(result) =
            program.signature.result.filter(|&result| self.is_returned_in_memory(result))
        {
            let origin = ObjectOrigin::Pointee(self.identifiers.fresh("result"));
            let id = self.add(origin, result, None);
            call.pass(&[self.objects[id].start()]);
        }
        let has_length = |(name, ty): &(String, TypeId)| match program.types.get(*ty).form {
            TypeKind::Pointer(pointee) => {
                is_end(name) || program.types.get(pointee).name == "xdp_md"
            }
            _ => program.signature.is_rust && self.slice_of(*ty).is_some(),
        };
        if program.signature.parameters.iter().any(has_length) {
            // Reserve the name, because the program will call Python's `len`.
            self.identifiers.fresh("len");
        }
        for (index, (name, ty)) in program.signature.parameters.iter().enumerate() {
            let in_source = if name.is_empty() { format!("arg{index}") } else { name.clone() };
            let mut argument = Argument {
                name: self.identifiers.fresh(&in_source),
                in_source,
                number: None,
                object: None,
                pointer: None,
                length: None,
                is_secret: false,
                has_size: false,
            };
            let is_own = |size: &String| size.split('=').next() == Some(&argument.in_source);
            argument.has_size = subject.sizes.iter().any(is_own);
            argument.is_secret =
                secrets.contains(&argument.in_source) || secrets.contains(&argument.name);
            let is_pointer = matches!(program.types.get(*ty).form, TypeKind::Pointer(_));
            let same = (subject.assumptions.iter().filter_map(|text| equated(text, &argument)))
                .find_map(|name| {
                    call.argument(name, "").ok().filter(|same| same.pointer.is_some())
                });
            if let Some(same) = same.filter(|_| is_pointer) {
                (argument.object, argument.pointer) = (same.object, same.pointer);
                same.object
                    .into_iter()
                    .for_each(|id| self.objects[id].is_secret |= argument.is_secret);
                call.pass(argument.pointer.as_slice());
                call.arguments.push(argument);
                continue;
            }
            self.pass(&mut call, &mut argument, *ty).ok_or_else(|| {
                Error::Usage(format!("the type of `{}` cannot be passed by value here: analyse a function that takes a pointer to it", argument.in_source))
            })?;
            if let Some(object) = argument.object.map(|id| &mut self.objects[id])
                && program.types.is_exclusive(*ty, object.ty)
            {
                object.sharing = Sharing::None;
            }
            call.arguments.push(argument);
        }
        self.add_globals();
        for secret in secrets {
            let Err(why) = call.argument(secret, "--secret") else { continue };
            let globals = self.globals(secret);
            if globals.is_empty() {
                return Err(Error::Usage(format!(
                    "{why}. Nor is it a global variable: one that is constant, or static and never written, cannot be secret"
                )));
            }
            globals.into_iter().for_each(|id| self.objects[id].is_secret = true);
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
            let is_stated =
                |[start, end]: &[String; 2]| text.replace(' ', "") == format!("{start}<={end}");
            match call.ends.iter().position(is_stated) {
                Some(index) => _ = call.ends.remove(index),
                None => call.assumptions.extend(self.assumption(&call, text)?),
            }
        }
        Ok(call)
    }

    /// The global with that name in Python, and then all with that name in the source, where
    /// several static ones may share it.
    pub(super) fn globals(&self, name: &str) -> Vec<ObjectId> {
        let in_python = self
            .objects
            .iter()
            .position(|object| matches!(&object.origin, ObjectOrigin::Global(own) if own == name));
        let in_source =
            self.program.data.iter().filter(|region| !region.is_constant && region.name == name);
        in_python
            .into_iter()
            .chain(in_source.map(|region| self.by_address[&region.range.start]))
            .collect()
    }

    /// Whether an argument or a global has the name of Python's `len`.
    pub(crate) fn is_len_hidden(&self, call: &Call) -> bool {
        let is_hiding = |object: &super::Object| matches!(&object.origin, ObjectOrigin::Global(name) if name == "len");
        call.arguments.iter().any(|argument| argument.name == "len")
            || self.objects.iter().any(is_hiding)
    }

    fn is_returned_in_memory(&self, ty: TypeId) -> bool {
        let types = &self.program.types;
        match types.get(ty).form {
            _ if self.program.signature.is_rust => types.bytes(ty) > SMALL_BYTES,
            TypeKind::Record(_) => types.get(ty).is_passed_by_reference || self.is_in_memory(ty),
            _ => false,
        }
    }

    /// Whether C passes that structure in memory: it is large, or has a field that is not aligned.
    fn is_in_memory(&self, ty: TypeId) -> bool {
        let is_misaligned = |offset: u64| {
            let field = self.program.types.field(ty, Expr::word(offset), 0, &|_| 0);
            field.is_some_and(|field| {
                field.bit == 0
                    && [16, 32, 64].contains(&field.bits)
                    && !offset.is_multiple_of((field.bits / 8).into())
            })
        };
        self.program.types.bytes(ty) > SMALL_BYTES
            || (0..self.program.types.bytes(ty)).any(is_misaligned)
    }

    /// Passes a structure by value. `None` if it would need a floating-point register, or padding
    /// on the stack.
    fn pass_structure(
        &mut self,
        call: &mut Call,
        argument: &mut Argument,
        ty: TypeId,
    ) -> Option<()> {
        let (types, is_in_memory) = (&self.program.types, self.is_in_memory(ty));
        let (bytes, form) = (types.bytes(ty), |offset| {
            types.field(ty, Expr::word(offset), 0, &|_| 0).map(|field| field.form)
        });
        let is_plain = match is_in_memory {
            true => call.stack.len().is_multiple_of(2) || !bytes.is_multiple_of(16),
            false => {
                (0..bytes).all(|offset| !matches!(form(offset), None | Some(Some(TypeKind::Float))))
                    && (0..bytes).step_by(8).all(|offset| form(offset) != Some(None))
            }
        };
        (is_plain && bytes <= MAX_VALUE_BYTES).then_some(())?;
        let id = self.add(ObjectOrigin::Value(argument.name.clone()), ty, None);
        (self.objects[id].is_secret, argument.object) = (argument.is_secret, Some(id));
        let word = |offset: u64| {
            self.initial_contents(id, Expr::word(offset), (bytes - offset).min(8) as u32)
                .extend(64, false)
        };
        let words: Vec<_> = (0..bytes).step_by(8).map(word).collect();
        if is_in_memory {
            call.stack.extend(words)
        } else {
            call.pass(&words)
        }
        Some(())
    }

    /// Passes one argument. `None` if its type is not supported.
    fn pass(&mut self, call: &mut Call, argument: &mut Argument, id: TypeId) -> Option<()> {
        let (types, name, is_secret) =
            (&self.program.types, argument.name.clone(), argument.is_secret);
        let (ty, is_rust) = (types.get(id), self.program.signature.is_rust);
        match &ty.form {
            &TypeKind::Integer(sign) if ty.bytes <= 8 => {
                let width = if sign == Sign::Boolean { 1 } else { 8 * ty.bytes as u32 };
                let (kind, is_signed) = (
                    if is_secret { SourceKind::Secret } else { SourceKind::Public },
                    sign.is_signed(),
                );
                let value = self.variable(
                    InputVariable::Number { name, sign },
                    kind,
                    width,
                    0,
                    mask(width),
                );
                argument.number = Some((value, is_signed));
                call.pass(&[value.extend(width.max(32), is_signed).extend(64, false)]);
            }
            TypeKind::Float if ty.bytes <= 8 && call.floats.len() < FLOAT_REGISTERS => {
                call.floats.push(self.untracked(Untracked::Float, is_secret, 64));
            }
            &TypeKind::Pointer(pointee) if types.get(pointee).name == "xdp_md" => {
                self.pass_xdp(call, argument, pointee)
            }
            &TypeKind::Pointer(pointee)
                if is_end(&argument.in_source)
                    && !is_secret
                    && !argument.has_size
                    && let Some(start) = call.arguments.last_mut()
                    && let Some(id) = start.object
                    && matches!(self.objects[id].origin, ObjectOrigin::Pointee(_))
                    && std::ptr::eq(types.get(self.objects[id].ty), types.get(pointee)) =>
            {
                let (is_reversed, bytes) =
                    (call.reversed_end.as_ref() == Some(&name), types.bytes(pointee));
                let (size, distance) = if is_reversed {
                    let most = (SPACING / 2).checked_div(bytes).unwrap_or(1);
                    (Expr::word(0), -self.length(start, most).plus(1).times(bytes))
                } else {
                    [self.length(start, self.max_length(pointee)).times(bytes); 2].into()
                };
                (self.objects[id].is_array, self.objects[id].size) = (true, Some(size));
                call.ends.push([start.name.clone(), name.clone()]);
                call.notes.push(format!(
                    "`{name}` is taken for the end of `{}`. If it is not, give it a --size",
                    start.name
                ));
                let mark = self.add(ObjectOrigin::Pointee(name), pointee, None);
                argument.object = Some(mark);
                call.pass(&[self.nullable(mark, distance + self.objects[id].start())]);
            }
            &TypeKind::Pointer(pointee) => {
                let id = self.pointee(argument, pointee, None);
                call.pass(&[*argument.pointer.insert(self.pointer_to(id))]);
            }
            _ if is_rust && let Some(element) = self.slice_of(id) => {
                let id = self.pointee(argument, element, None);
                let length = self.length(argument, self.max_length(element));
                self.objects[id].is_array = true;
                call.pass(&[self.objects[id].start()]);
                call.pass(&[length]);
            }
            _ if let Some(View::Optional(optional)) = &ty.view
                && ty.bytes <= SMALL_BYTES =>
            {
                self.pass_optional(call, argument, id, optional)?
            }
            TypeKind::Record(_) if is_rust && ty.view.is_none() => return None,
            _ if ty.is_passed_by_reference || is_rust && self.is_rust_vector(id) => {
                let id = self.pointee(argument, id, None);
                call.pass(&[self.objects[id].start()]);
            }
            TypeKind::Record(_) if types.is_empty(id) => {}
            TypeKind::Record(_) => self.pass_structure(call, argument, id)?,
            _ => return None,
        }
        Some(())
    }

    /// The type of its elements, if it is a sequence of two words.
    fn slice_of(&self, id: TypeId) -> Option<TypeId> {
        let ty = self.program.types.get(id);
        let Some(View::Sequence(sequence)) = &ty.view else { return None };
        (ty.bytes == SMALL_BYTES).then_some(sequence.element)
    }

    /// Whether it is a `Vec` or a `String`, or an `Option` of one.
    fn is_rust_vector(&self, id: TypeId) -> bool {
        match &self.program.types.get(id).view {
            Some(View::Optional(optional)) => self.is_rust_vector(optional.value.ty),
            view => view.is_some(),
        }
    }

    /// Passes an `Option` of a number, a reference or a slice, each word as an argument of its own.
    fn pass_optional(
        &mut self,
        call: &mut Call,
        argument: &mut Argument,
        ty: TypeId,
        Optional { tag, value, niche }: &Optional,
    ) -> Option<()> {
        let types = &self.program.types;
        let parts = match types.get(value.ty).form {
            TypeKind::Integer(_) | TypeKind::Pointer(_) if types.bytes(value.ty) <= 8 => {
                let members = niche.is_none().then_some(tag).into_iter().chain([value]);
                members.map(|member| (member.first_bit / 8, types.bytes(member.ty))).collect()
            }
            _ => self.slice_of(value.ty).map(|_| vec![(0, 8), (8, 8)])?,
        };
        let id = self.add(ObjectOrigin::Value(argument.name.clone()), ty, None);
        (self.objects[id].is_secret, argument.object) = (argument.is_secret, Some(id));
        for (offset, bytes) in parts {
            let part = self.initial_contents(id, Expr::word(offset), bytes as u32);
            call.pass(&[part.extend(64, false)]);
        }
        Some(())
    }

    fn pointee(&mut self, argument: &mut Argument, ty: TypeId, address: Option<u64>) -> ObjectId {
        let id = self.add(ObjectOrigin::Pointee(argument.name.clone()), ty, address);
        self.objects[id].sharing = Sharing::Input;
        let is_bytes = self.program.types.get(ty).bytes == 1;
        self.objects[id].is_packet = is_bytes && PACKET_NAMES.contains(&&argument.name[..]);
        (self.objects[id].is_secret, argument.object) = (argument.is_secret, Some(id));
        id
    }

    pub(super) fn max_length(&self, element: TypeId) -> u64 {
        MAX_OBJECT_BYTES.checked_div(self.program.types.bytes(element)).unwrap_or(u64::MAX)
    }

    fn length(&mut self, argument: &mut Argument, most: u64) -> Expr {
        let variable =
            InputVariable::Number { name: format!("len({})", argument.name), sign: Sign::Unsigned };
        *argument.length.insert(self.variable(variable, SourceKind::Public, 64, 0, most))
    }

    /// Passes a `struct xdp_md *`. In Python, the argument is the packet itself.
    fn pass_xdp(&mut self, call: &mut Call, argument: &mut Argument, context: TypeId) {
        let packet = self.pointee(argument, BYTE, Some(PACKET_ADDRESS));
        // The kernel gives the packet a buffer of its own. Its address must fit in 32 bits.
        let object = &mut self.objects[packet];
        (object.is_packet, object.sharing) = (true, Sharing::None);
        let source = Source { id: packet, kind: SourceKind::Unspecified };
        object.slide = Expr::variable(source, 64, 0, object.slide.most.min(PACKET_ADDRESS / 2));
        let start = object.start().extract(0, 32);
        let length = self.length(argument, MAX_PACKET_BYTES);
        let origin = ObjectOrigin::Pointee(self.identifiers.fresh("xdp_md"));
        let id = self.add(origin, context, None);
        // `data`, `data_end` and `data_meta`.
        call.stored.extend([
            (id, 0, start),
            (id, 4, start + length.extract(0, 32)),
            (id, 8, start),
        ]);
        call.pass(&[self.objects[id].start()]);
    }
}

/// Whether an argument of that name marks the end of what the one before it points to.
fn is_end(name: &str) -> bool {
    name.split('_')
        .rfind(|word| !word.is_empty())
        .is_some_and(|word| ["end", "finish"].contains(&word))
}
