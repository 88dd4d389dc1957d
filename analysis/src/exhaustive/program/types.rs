//! The types of arguments and of global state, and which field lies where.

use rustc_hash::FxHashMap;

use super::super::expr::{Expr, Sum, to_signed};

pub(in super::super) type TypeId = usize;

/// For what has no type: an array of these.
pub(in super::super) const BYTE: TypeId = usize::MAX;

#[derive(Clone, Debug)]
pub(in super::super) struct Type {
    pub(in super::super) name: String,
    pub(in super::super) bytes: u64,
    pub(in super::super) form: Form,
}

#[derive(Clone, Debug, PartialEq)]
pub(in super::super) enum Form {
    Integer(Sign),
    Float,
    Pointer(TypeId),
    /// The length of each dimension, which is 0 if it is open.
    Array(TypeId, Vec<u64>),
    Record(Vec<Member>),
    Alias(TypeId),
    /// An enum with data, a function, or one that is only declared.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in super::super) enum Sign {
    Signed,
    Unsigned,
    Boolean,
    /// Signed by itself, but text is bytes in Python.
    Character,
    /// Bitcode does not say.
    Either,
}

#[derive(Clone, Debug, PartialEq)]
pub(in super::super) struct Member {
    /// Empty for a base class or an anonymous member.
    pub(in super::super) name: String,
    pub(in super::super) first_bit: u64,
    /// Of a bit field.
    pub(in super::super) bits: Option<u64>,
    pub(in super::super) ty: TypeId,
}

/// One step from an object towards a field.
#[derive(Clone, PartialEq)]
pub(in super::super) enum Step {
    Index(Expr),
    Member(String),
}

/// The number or pointer that holds some bit of an object.
pub(in super::super) struct Field {
    pub(in super::super) steps: Vec<Step>,
    /// Which of its bits that is.
    pub(in super::super) bit: u32,
    pub(in super::super) bits: u32,
    /// `None` for padding.
    pub(in super::super) form: Option<Form>,
}

pub(in super::super) struct Types(FxHashMap<TypeId, Type>);

impl Types {
    pub(super) fn new() -> Self {
        Self(FxHashMap::from_iter([(
            BYTE,
            Type { name: "byte".to_owned(), bytes: 1, form: Form::Integer(Sign::Unsigned) },
        )]))
    }

    pub(super) fn insert(&mut self, id: TypeId, ty: Type) {
        self.0.insert(id, ty);
    }

    pub(super) fn form_mut(&mut self, id: TypeId) -> Option<&mut Form> {
        self.0.get_mut(&id).map(|ty| &mut ty.form)
    }

    /// For one that the debug information does not have.
    pub(super) fn invent(&mut self, bytes: u64, form: Form) -> TypeId {
        let id = BYTE - self.0.len();
        self.insert(id, Type { name: String::new(), bytes, form });
        id
    }

    /// Without its aliases.
    pub(in super::super) fn get(&self, id: TypeId) -> &Type {
        match self.0.get(&id) {
            Some(Type { form: Form::Alias(inner), .. }) => self.get(*inner),
            known => known.unwrap_or(&self.0[&BYTE]),
        }
    }

    pub(in super::super) fn bytes(&self, id: TypeId) -> u64 {
        match self.get(id) {
            Type { form: Form::Array(element, lengths), .. } => {
                lengths.iter().fold(self.bytes(*element), |all, &length| all.saturating_mul(length))
            }
            ty => ty.bytes,
        }
    }

    /// What holds that bit of the byte at `offset`, in an array of `ty`. `sample` gives the value of an
    /// expression for some input, which tells the member where the offset's constant does not.
    pub(in super::super) fn field(
        &self,
        ty: TypeId,
        offset: Expr,
        bit: u32,
        sample: &dyn Fn(Expr) -> u64,
    ) -> Option<Field> {
        let attempt = |sample| {
            let mut search = Search {
                types: self,
                rest: Sum::of(offset),
                bit: bit.into(),
                steps: Vec::new(),
                sample,
            };
            search.index(self.bytes(ty));
            search.enter(ty, None)
        };
        attempt(&|_| 0).or_else(|| attempt(sample))
    }
}

struct Search<'a> {
    types: &'a Types,
    /// The offset in what has been entered so far.
    rest: Sum,
    bit: i128,
    steps: Vec<Step>,
    sample: &'a dyn Fn(Expr) -> u64,
}

impl Search<'_> {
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
        self.steps.push(Step::Index(Sum { terms, constant: constant as u64, width: 64 }.build()));
    }

    fn enter(mut self, id: TypeId, bit_field: Option<u64>) -> Option<Field> {
        let (types, at) = (self.types, 8 * i128::from(self.sampled_offset()) + self.bit);
        let ty = types.get(id);
        match &ty.form {
            Form::Array(element, lengths) => {
                for level in 1..=lengths.len() {
                    self.index(lengths[level..].iter().product::<u64>() * types.bytes(*element));
                }
                self.enter(*element, None)
            }
            Form::Record(members) => {
                let end = |member: &Member| match member.bits.unwrap_or(8 * types.bytes(member.ty))
                {
                    0 if matches!(types.get(member.ty).form, Form::Array(..)) => i128::MAX,
                    bits => (member.first_bit + bits).into(),
                };
                let Some(member) = members
                    .iter()
                    .find(|member| (member.first_bit.into()..end(member)).contains(&at))
                else {
                    return self.rest.terms.is_empty().then_some(Field {
                        steps: self.steps,
                        bit: 0,
                        bits: 1,
                        form: None,
                    });
                };
                self.rest.constant = self.rest.constant.wrapping_sub(member.first_bit / 8);
                self.bit -= i128::from(member.first_bit % 8);
                self.steps
                    .extend((!member.name.is_empty()).then(|| Step::Member(member.name.clone())));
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
                })
            }
        }
    }
}
