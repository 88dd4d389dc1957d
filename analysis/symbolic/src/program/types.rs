//! The types of arguments and of global state, and which field lies where.

use std::mem::discriminant;

use rustc_hash::FxHashMap;

use crate::expr::{Expr, Sum, to_signed};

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
    /// An enum with data, a function, or one that is only declared.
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

/// One step from an object towards a field.
#[derive(Clone, PartialEq)]
pub(crate) enum FieldStep {
    Index(Expr),
    Member(String),
}

/// The number or pointer that holds some bit of an object.
pub(crate) struct Field {
    pub(crate) steps: Vec<FieldStep>,
    /// That bit's position within the field.
    pub(crate) bit: u32,
    pub(crate) bits: u32,
    /// `None` for padding.
    pub(crate) form: Option<TypeKind>,
    /// Whether another member of a union has that bit too.
    pub(crate) is_shared: bool,
}

pub(crate) struct Types(FxHashMap<TypeId, Type>);

impl Types {
    pub(super) fn new() -> Self {
        Self(FxHashMap::from_iter([(
            BYTE,
            Type {
                name: "byte".to_owned(),
                bytes: 1,
                form: TypeKind::Integer(Sign::Unsigned),
                is_passed_by_reference: false,
            },
        )]))
    }

    pub(super) fn insert(&mut self, id: TypeId, ty: Type) {
        self.0.insert(id, ty);
    }

    pub(super) fn form_mut(&mut self, id: TypeId) -> Option<&mut TypeKind> {
        self.0.get_mut(&id).map(|ty| &mut ty.form)
    }

    /// Adds a type that the debug information does not have.
    pub(super) fn invent(&mut self, bytes: u64, form: TypeKind) -> TypeId {
        let id = BYTE - self.0.len();
        self.insert(id, Type { name: String::new(), bytes, form, is_passed_by_reference: false });
        id
    }

    /// The type, with typedefs and qualifiers resolved.
    pub(crate) fn get(&self, id: TypeId) -> &Type {
        match self.0.get(&id) {
            Some(Type { form: TypeKind::Alias(inner, _), .. }) => self.get(*inner),
            known => known.unwrap_or(&self.0[&BYTE]),
        }
    }

    pub(crate) fn is_qualified(&self, id: TypeId, wanted: Qualifier) -> bool {
        match self.0.get(&id).map(|ty| &ty.form) {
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
        let may_change =
            |ty: &Type| ty.name.starts_with("UnsafeCell<") || ty.form == TypeKind::Opaque;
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

    /// Whether it has no data, though C++ gives it a size.
    pub(crate) fn is_empty(&self, id: TypeId) -> bool {
        matches!(&self.get(id).form, TypeKind::Record(members) if members.iter().all(|member| self.is_empty(member.ty)))
    }

    /// The field that holds bit `bit` of the byte at `offset`, in an array of `ty`. If the offset's
    /// constant part does not identify a member, `sample` evaluates the rest for one input.
    pub(crate) fn field(
        &self,
        ty: TypeId,
        offset: Expr,
        bit: u32,
        sample: &dyn Fn(Expr) -> u64,
    ) -> Option<Field> {
        let attempt = |sample| {
            let mut search = FieldSearch {
                types: self,
                rest: Sum::of(offset),
                bit: bit.into(),
                steps: Vec::new(),
                is_shared: false,
                sample,
            };
            search.index(self.bytes(ty));
            search.enter(ty, None)
        };
        attempt(&|_| 0).or_else(|| attempt(sample))
    }
}

struct FieldSearch<'a> {
    types: &'a Types,
    /// The offset in what has been entered so far.
    rest: Sum,
    bit: i128,
    steps: Vec<FieldStep>,
    is_shared: bool,
    sample: &'a dyn Fn(Expr) -> u64,
}

impl FieldSearch<'_> {
    fn sampled_offset(&self) -> i64 {
        self.rest.constant.wrapping_add((self.sample)(self.rest.variable_part())) as i64
    }

    fn index(&mut self, stride: u64) {
        let stride = stride.clamp(1, i64::MAX as u64) as i64;
        let whole =
            self.rest.terms.extract_if(.., |(_, times)| to_signed(*times, 64) % stride == 0);
        let terms = whole.map(|(term, times)| (term, (times as i64 / stride) as u64)).collect();
        let constant = self.sampled_offset().div_euclid(stride);
        self.rest.constant = self.rest.constant.wrapping_sub(constant.wrapping_mul(stride) as u64);
        self.steps
            .push(FieldStep::Index(Sum { terms, constant: constant as u64, width: 64 }.build()));
    }

    fn enter(mut self, id: TypeId, bit_field: Option<u64>) -> Option<Field> {
        let (types, at) = (self.types, 8 * i128::from(self.sampled_offset()) + self.bit);
        let ty = types.get(id);
        match &ty.form {
            TypeKind::Array(element, lengths) => {
                for level in 1..=lengths.len() {
                    self.index(lengths[level..].iter().product::<u64>() * types.bytes(*element));
                }
                self.enter(*element, None)
            }
            TypeKind::Record(members) => {
                let end = |member: &Member| match member.bits.unwrap_or(8 * types.bytes(member.ty))
                {
                    0 if matches!(types.get(member.ty).form, TypeKind::Array(..)) => i128::MAX,
                    bits => (member.first_bit + bits).into(),
                };
                let mut holders = members.iter().filter(|member| {
                    (member.first_bit.into()..end(member)).contains(&at)
                        && !types.is_empty(member.ty)
                });
                let Some(member) = holders.next() else {
                    return self.rest.terms.is_empty().then_some(Field {
                        steps: self.steps,
                        bit: 0,
                        bits: 1,
                        form: None,
                        is_shared: self.is_shared,
                    });
                };
                self.is_shared |= holders.next().is_some();
                self.rest.constant = self.rest.constant.wrapping_sub(member.first_bit / 8);
                self.bit -= i128::from(member.first_bit % 8);
                self.steps.extend(
                    (!member.name.is_empty()).then(|| FieldStep::Member(member.name.clone())),
                );
                self.enter(member.ty, member.bits)
            }
            form => {
                let bits = bit_field.unwrap_or(8 * ty.bytes);
                let is_found =
                    self.rest.terms.is_empty() && (0..bits.into()).contains(&at) && bits <= 64;
                is_found.then(|| Field {
                    steps: self.steps,
                    bit: at as u32,
                    bits: bits as u32,
                    form: Some(form.clone()),
                    is_shared: self.is_shared,
                })
            }
        }
    }
}
