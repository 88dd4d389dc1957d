//! Which field of an object lies at an offset.

use super::types::{Member, Sign, TypeId, TypeKind, Types};
use super::views::{Optional, Sequence, View};
use crate::expr::{Expr, Sum, to_signed};

/// One step from an object towards a field.
#[derive(Clone, PartialEq)]
pub(crate) enum FieldStep {
    Index(Expr),
    Member(String),
    /// To the structure that this one is a member of, as by `container_of`.
    Container,
    /// To the value of an `Option`. If the field also serves as the tag, this has the number that it
    /// holds for `None`.
    Unwrap(Option<u64>),
}

/// The number or pointer that holds some bit of an object.
pub(crate) struct Field {
    pub(crate) steps: Vec<FieldStep>,
    /// That bit's position within the field.
    pub(crate) bit: u32,
    pub(crate) bits: u32,
    /// `None` for padding.
    pub(crate) form: Option<TypeKind>,
    pub(crate) role: FieldRole,
    /// Whether another member of a union has that bit too.
    pub(crate) is_shared: bool,
}

/// How a field relates to the Python value that its steps lead to.
#[derive(Clone, Copy)]
pub(crate) enum FieldRole {
    /// It is that value.
    Own,
    /// It points to the elements.
    Start(Sequence),
    /// It has the length, or points to the end.
    Extent(Sequence),
    /// It has the length of a collection.
    Length,
    /// It says whether the value is `None`.
    Tag,
}

impl Field {
    /// The steps to the `Option` that is `None` when this field has its niche value.
    pub(crate) fn niche(&self) -> Option<&[FieldStep]> {
        let unwrap = self.steps.iter().position(|step| matches!(step, FieldStep::Unwrap(Some(_))));
        Some(&self.steps[..unwrap?])
    }
}

impl Types {
    /// The field that holds bit `bit` of the byte at `offset`, in an array of `ty`. If the offset's
    /// constant part does not identify a member, `sample` evaluates the rest for one input.
    pub(crate) fn field(
        &self,
        ty: TypeId,
        offset: Expr,
        bit: u32,
        sample: &dyn Fn(Expr) -> u64,
    ) -> Option<Field> {
        let search = |offset, steps, sample| FieldSearch {
            types: self,
            rest: Sum::of(offset),
            bit: bit.into(),
            steps,
            is_shared: false,
            sample,
        };
        if self.is_in_container(ty, offset) {
            let holders = self
                .containers(ty)
                .iter()
                .filter(|container| offset.plus(container.offset).least < self.bytes(container.ty));
            let [container] = Vec::from_iter(holders)[..] else { return None };
            let step = (!container.is_derived).then_some(FieldStep::Container);
            let steps = [FieldStep::Index(Expr::word(0))].into_iter().chain(step).collect();
            return search(offset.plus(container.offset), steps, sample).enter(container.ty, None);
        }
        let attempt = |sample| {
            let mut search = search(offset, Vec::new(), sample);
            search.index(self.bytes(ty));
            search.enter(ty, None)
        };
        attempt(&|_| 0).or_else(|| attempt(sample))
    }

    /// Whether `offset` is meant to lie in a structure around one of this type, and not in another
    /// element of an array. That is so before its start, and past the end of a list's link.
    pub(crate) fn is_in_container(&self, id: TypeId, offset: Expr) -> bool {
        let ty = self.get(id);
        let pointee = |member: &Member| match self.get(member.ty).form {
            TypeKind::Pointer(pointee) => Some(&self.get(pointee).name),
            _ => None,
        };
        let is_link = || {
            matches!(&ty.form, TypeKind::Record(members)
                if members.iter().all(|member| pointee(member).is_some())
                    && members.iter().any(|member| pointee(member) == Some(&ty.name)))
        };
        offset.least > i64::MAX as u64
            || offset.value().is_some_and(|offset| offset >= ty.bytes)
                && !self.containers(id).is_empty()
                && is_link()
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
            _ if let Some(View::Sequence(sequence)) = ty.view => self.enter_sequence(sequence, at),
            _ if let Some(View::Collection(length)) = ty.view => {
                let form = Some(TypeKind::Integer(Sign::Unsigned));
                self.found(at - 8 * i128::from(length), 64, form, FieldRole::Length)
            }
            _ if let Some(View::Optional(optional)) = &ty.view => self.enter_optional(optional, at),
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
                let Some(member) = holders.next() else { return self.padding() };
                self.is_shared |= holders.next().is_some();
                self.steps.extend(
                    (!member.name.is_empty()).then(|| FieldStep::Member(member.name.clone())),
                );
                self.enter_member(member)
            }
            form => {
                let bits = bit_field.unwrap_or(8 * ty.bytes);
                self.found(at, bits, Some(form.clone()), FieldRole::Own)
            }
        }
    }

    fn enter_member(mut self, member: &Member) -> Option<Field> {
        self.rest.constant = self.rest.constant.wrapping_sub(member.first_bit / 8);
        self.bit -= i128::from(member.first_bit % 8);
        self.enter(member.ty, member.bits)
    }

    /// Its other members, such as its capacity, are not in Python's value.
    fn enter_sequence(self, sequence: Sequence, at: i128) -> Option<Field> {
        let (word, form) = (u64::try_from(at / 64 * 8).ok()?, TypeKind::Pointer(sequence.element));
        let role = match word {
            _ if word == sequence.start => FieldRole::Start(sequence),
            _ if word == sequence.extent => FieldRole::Extent(sequence),
            _ => return None,
        };
        self.found(at % 64, 64, Some(form), role)
    }

    fn enter_optional(mut self, optional: &Optional, at: i128) -> Option<Field> {
        let (types, Optional { tag, value, niche }) = (self.types, optional);
        let bits = |member: &Member| 8 * types.bytes(member.ty);
        let is_in = |member: &Member| {
            (0..bits(member).into()).contains(&(at - i128::from(member.first_bit)))
        };
        if is_in(value) {
            self.steps.push(FieldStep::Unwrap(niche.filter(|_| is_in(tag))));
            self.enter_member(value)
        } else if is_in(tag) {
            let form = types.get(tag.ty).form.clone();
            self.found(at - i128::from(tag.first_bit), bits(tag), Some(form), FieldRole::Tag)
        } else {
            self.padding()
        }
    }

    fn padding(self) -> Option<Field> {
        self.found(0, 1, None, FieldRole::Own)
    }

    fn found(self, bit: i128, bits: u64, form: Option<TypeKind>, role: FieldRole) -> Option<Field> {
        let is_found = self.rest.terms.is_empty() && (0..bits.into()).contains(&bit) && bits <= 64;
        let Self { steps, is_shared, .. } = self;
        is_found.then_some(Field {
            steps,
            bit: bit as u32,
            bits: bits as u32,
            form,
            role,
            is_shared,
        })
    }
}
