//! The types of arguments and of global state.

use std::mem::discriminant;

use rustc_hash::FxHashMap;

use super::views::View;

pub(crate) type TypeId = usize;

/// Memory of unknown type is treated as an array of this type.
pub(crate) const BYTE: TypeId = usize::MAX;

#[derive(Clone, Debug)]
pub(crate) struct Type {
    pub(crate) name: String,
    pub(crate) bytes: u64,
    pub(crate) form: TypeKind,
    /// Whether it is a C++ class that cannot be copied bit by bit.
    pub(crate) is_passed_by_reference: bool,
    /// What Python has in place of its members.
    pub(crate) view: Option<View>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TypeKind {
    Integer(Sign),
    Float,
    Pointer(TypeId),
    /// The length of each dimension, which is 0 if it is open.
    Array(TypeId, Vec<u64>),
    Record(Vec<Member>),
    Alias(TypeId, Option<Qualifier>),
    /// An enum with data.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Qualifier {
    Restrict,
    Volatile,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sign {
    Signed,
    Unsigned,
    Boolean,
    /// C's `char`. A single one is signed, but an array of them is unsigned bytes in Python.
    Character,
    /// The sign is not known, as in bitcode.
    Either,
}

impl Sign {
    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::Signed | Self::Character)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    /// Empty for a base class or an anonymous member.
    pub(crate) name: String,
    pub(crate) first_bit: u64,
    /// Its width, if it is a bit field.
    pub(crate) bits: Option<u64>,
    pub(crate) ty: TypeId,
}

pub(crate) struct Types {
    all: FxHashMap<TypeId, Type>,
    /// For the name of a structure, those that have it in them.
    containers: FxHashMap<String, Vec<Container>>,
}

/// A structure that has another as a member, or as a base class.
pub(super) struct Container {
    pub(super) ty: TypeId,
    pub(super) offset: u64,
    pub(super) is_derived: bool,
}

impl Types {
    pub(super) fn new() -> Self {
        let mut types = Self { all: FxHashMap::default(), containers: FxHashMap::default() };
        types.invent(1, TypeKind::Integer(Sign::Unsigned));
        types
    }

    pub(super) fn insert(&mut self, id: TypeId, ty: Type) {
        self.all.insert(id, ty);
    }

    pub(super) fn get_mut(&mut self, id: TypeId) -> Option<&mut Type> {
        self.all.get_mut(&id)
    }

    /// Adds a type that the debug information does not have. The first is [`BYTE`].
    pub(super) fn invent(&mut self, bytes: u64, form: TypeKind) -> TypeId {
        let id = BYTE - self.all.len();
        let name = String::new();
        self.insert(id, Type { name, bytes, form, is_passed_by_reference: false, view: None });
        id
    }

    /// The structures and unions, in the order of the debug information.
    pub(super) fn records(&self) -> Vec<TypeId> {
        let records = self.all.iter().filter(|(_, ty)| matches!(ty.form, TypeKind::Record(_)));
        let mut ids = Vec::from_iter(records.map(|(&id, _)| id));
        ids.sort_unstable();
        ids
    }

    /// Call this once all types are known.
    pub(super) fn index_containers(&mut self) {
        let mut containers = FxHashMap::<_, Vec<Container>>::default();
        for id in self.records() {
            let outer = self.get(id);
            let TypeKind::Record(members) = &outer.form else { continue };
            for member in members {
                let (inner, offset) = (self.get(member.ty), member.first_bit / 8);
                if matches!(inner.form, TypeKind::Record(_)) && !inner.name.is_empty() {
                    let known = containers.entry(inner.name.clone()).or_default();
                    // Each file that uses a structure has a copy of it.
                    if known
                        .iter()
                        .all(|own| (&self.get(own.ty).name, own.offset) != (&outer.name, offset))
                    {
                        known.push(Container {
                            ty: id,
                            offset,
                            is_derived: member.name.is_empty(),
                        });
                    }
                }
            }
        }
        self.containers = containers;
    }

    pub(super) fn containers(&self, id: TypeId) -> &[Container] {
        self.containers.get(&self.get(id).name).map_or(&[], Vec::as_slice)
    }

    /// The type, with typedefs and qualifiers resolved.
    pub(crate) fn get(&self, id: TypeId) -> &Type {
        match self.all.get(&id) {
            Some(Type { form: TypeKind::Alias(inner, _), .. }) => self.get(*inner),
            known => known.unwrap_or(&self.all[&BYTE]),
        }
    }

    pub(crate) fn is_qualified(&self, id: TypeId, wanted: Qualifier) -> bool {
        match self.all.get(&id).map(|ty| &ty.form) {
            Some(&TypeKind::Alias(inner, own)) => {
                own == Some(wanted) || self.is_qualified(inner, wanted)
            }
            Some(&TypeKind::Array(element, _)) => self.is_qualified(element, wanted),
            _ => false,
        }
    }

    /// Whether `is_wanted` holds of it, or of any of its members or elements.
    fn contains(&self, id: TypeId, is_wanted: &dyn Fn(&Type) -> bool) -> bool {
        let ty = self.get(id);
        is_wanted(ty)
            || match &ty.form {
                _ if let Some(View::Optional(optional)) = &ty.view => {
                    self.contains(optional.value.ty, is_wanted)
                }
                TypeKind::Array(element, _) => self.contains(*element, is_wanted),
                TypeKind::Record(members) => {
                    members.iter().any(|member| self.contains(member.ty, is_wanted))
                }
                _ => false,
            }
    }

    /// Whether C lets something of the type `inner` lie in one of the type `outer`. Bytes can be,
    /// or hold, anything.
    pub(super) fn may_hold(&self, outer: TypeId, inner: TypeId) -> bool {
        let inner = self.get(inner);
        if let TypeKind::Array(element, _) = inner.form {
            return self.may_hold(outer, element);
        }
        let is_like = |ty: &Type| match (&ty.form, &inner.form) {
            (TypeKind::Opaque, _) => true,
            (&TypeKind::Array(element, _), _) => self.bytes(element) == 1,
            (TypeKind::Record(_), TypeKind::Record(_)) => ty.name == inner.name,
            (one, other) => discriminant(one) == discriminant(other) && ty.bytes == inner.bytes,
        };
        self.bytes(outer) == 1 || self.contains(outer, &is_like)
    }

    /// Whether nothing else can change what an argument of this type points to, nor see what is
    /// written there.
    pub(crate) fn is_exclusive(&self, pointer: TypeId, pointee: TypeId) -> bool {
        let name = &self.get(pointer).name;
        let may_change = |ty: &Type| {
            ty.name.starts_with("UnsafeCell<") || ty.form == TypeKind::Opaque && ty.view.is_none()
        };
        self.is_qualified(pointer, Qualifier::Restrict)
            || name.starts_with("&mut ")
            || name.starts_with('&') && !self.contains(pointee, &may_change)
    }

    pub(crate) fn bytes(&self, id: TypeId) -> u64 {
        match self.get(id) {
            Type { form: TypeKind::Array(element, lengths), .. } => {
                lengths.iter().fold(self.bytes(*element), |all, &length| all.saturating_mul(length))
            }
            ty => ty.bytes,
        }
    }

    /// Whether two structures have the same members at the same places.
    pub(super) fn is_laid_out_like(&self, one: TypeId, other: TypeId) -> bool {
        let layout = |id| {
            let TypeKind::Record(members) = &self.get(id).form else { return None };
            let place =
                |member: &Member| (member.name.clone(), member.first_bit, self.bytes(member.ty));
            Some(Vec::from_iter(members.iter().map(place)))
        };
        layout(one) == layout(other)
    }

    /// Whether it has no data, though C++ gives it a size.
    pub(crate) fn is_empty(&self, id: TypeId) -> bool {
        matches!(&self.get(id).form, TypeKind::Record(members) if members.iter().all(|member| self.is_empty(member.ty)))
    }
}
