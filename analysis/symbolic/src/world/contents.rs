//! What objects hold before the function writes to them.

use super::{Extent, InputVariable, ObjectId, ObjectOrigin, Sharing, World};
use crate::expr::{Expr, Op, Source, SourceKind};
use crate::program::{FieldRole, Sequence, TypeId, TypeKind};

impl World<'_> {
    /// Constants are only read at a known offset.
    pub(crate) fn initial_contents(&mut self, id: ObjectId, offset: Expr, bytes: u32) -> Expr {
        let object = &mut self.objects[id];
        if self.is_concrete || object.origin == ObjectOrigin::Constant {
            return offset.value().map_or(Expr::number(0, 8 * bytes), |_| {
                Expr::plain(Op::ConstantTable(object.image), 8 * bytes, &[offset])
            });
        }
        if matches!(object.origin, ObjectOrigin::Stack | ObjectOrigin::Allocation) {
            let source = Source { id, kind: SourceKind::Unspecified };
            return Expr::plain(Op::Read(source), 8 * bytes, &[offset]);
        }
        let (types, ty) = (&self.program.types, object.ty);
        object.is_array |= offset.most.saturating_add(bytes.into()) > types.bytes(ty)
            && !types.is_in_container(ty, offset);
        // A pointer in a secret object is public, unless it shares a union with other members.
        let is_secret = object.is_secret;
        let field = types.field(ty, offset, 0, &|rest| rest.least);
        let field = field.filter(|field| field.bit == 0 && !(field.is_shared && is_secret));
        match field.map(|field| (field.role, field.form)) {
            Some((FieldRole::Start(sequence) | FieldRole::Extent(sequence), _))
                if self.pointer_at(id, offset).is_none() =>
            {
                self.add_elements(id, offset, sequence);
                self.initial_contents(id, offset, bytes)
            }
            Some((FieldRole::Start(_) | FieldRole::Extent(_), _)) => {
                self.pointers[&(id, offset)].extract(0, 8 * bytes)
            }
            Some((_, Some(TypeKind::Pointer(ty)))) if bytes == 8 => {
                self.pointer_at(id, offset).unwrap_or_else(|| {
                    let behind = self.add_behind(id, offset, ty);
                    let pointer = self.pointer_to(behind);
                    *self.pointers.entry((id, offset)).or_insert(pointer)
                })
            }
            _ => Expr::plain(Op::Read(self.source(id)), 8 * bytes, &[offset]),
        }
    }

    fn add_behind(&mut self, parent: ObjectId, offset: Expr, ty: TypeId) -> ObjectId {
        let id = self.add(ObjectOrigin::BehindPointer(parent, offset), ty, None);
        self.objects[id].is_secret = self.objects[parent].is_secret;
        self.objects[id].sharing = Sharing::Input;
        id
    }

    /// Makes the object for the elements of the sequence that has a member at `offset`.
    fn add_elements(&mut self, parent: ObjectId, offset: Expr, sequence: Sequence) {
        let field = |world: &Self, offset| {
            world.program.types.field(world.objects[parent].ty, offset, 0, &|rest| rest.least)
        };
        let is_start = matches!(field(self, offset).map(|own| own.role), Some(FieldRole::Start(_)));
        let base = offset - Expr::word(if is_start { sequence.start } else { sequence.extent });
        let (start_at, stored_at) = (base.plus(sequence.start), base.plus(sequence.extent));
        let id = self.add_behind(parent, start_at, sequence.element);
        let most = self.max_length(sequence.element);
        let length = self.variable(InputVariable::Length(id), SourceKind::Public, 64, 0, most);
        let object = &mut self.objects[id];
        object.extent = Some(Extent { length, stored_at, is_terminated: sequence.is_terminated });
        // An empty one need not have any storage.
        (object.is_array, object.may_be_absent) = (true, true);
        let start = object.start();
        let end = start + length.times(self.program.types.bytes(sequence.element));
        let is_optional = field(self, start_at).is_some_and(|own| own.niche().is_some());
        let pointer = if is_optional { self.pointer_to(id) } else { start };
        self.pointers.insert((parent, start_at), pointer);
        self.pointers.insert((parent, stored_at), if sequence.has_end { end } else { length });
    }

    /// The pointer, or the length of a sequence, that has been read there.
    pub(crate) fn pointer_at(&self, id: ObjectId, offset: Expr) -> Option<Expr> {
        self.pointers.get(&(id, offset)).copied()
    }

    pub(super) fn pointer_to(&mut self, id: ObjectId) -> Expr {
        self.nullable(id, self.objects[id].start())
    }

    /// A pointer that is `address`, or null if Python passes `None` for that object.
    pub(super) fn nullable(&mut self, id: ObjectId, address: Expr) -> Expr {
        self.objects[id].may_be_absent = true;
        let is_null = self.variable(InputVariable::IsNull(id), SourceKind::Public, 1, 0, 1);
        Expr::plain(Op::Pointer, 64, &[!is_null, address])
    }
}
