//! All that a function can read: its arguments, and the objects in memory.
//!
//! Every object has a nominal address of its own, and `placement` has what is known of its real
//! one. An object behind a pointer is made when that pointer is first read.

mod arguments;
mod assume;
mod placement;

use std::collections::{BTreeMap, BTreeSet};

use concord_analysis_interface::Identifiers;
use rustc_hash::FxHashMap;

pub(crate) use self::arguments::{Argument, Call};
pub(crate) use self::placement::{IMAGE, USUAL_ADDRESSES};
use self::placement::{Placement, Sharing};
use crate::expr::{Expr, Op, Source, SourceKind, Untracked, mask};
use crate::program::{BYTE, FieldStep, Program, Sign, TypeId, TypeKind};

pub(crate) type ObjectId = usize;

pub(crate) const STACK: ObjectId = 0;
pub(crate) const STACK_BYTES: u64 = 1 << 20;
/// The packet lies below 4 GB, because XDP's pointers to it have 32 bits.
const PACKET_ADDRESS: u64 = 0x4000_0000;
/// The nominal addresses of the stack and of the objects behind pointers start here. They are
/// `SPACING` apart, so that no constant offset leads from one to the next.
const FIRST_ADDRESS: u64 = 0x10_0000_0000;
const SPACING: u64 = 1 << 32;
/// No processor gives a program more addresses.
pub(crate) const MAX_OBJECT_BYTES: u64 = 1 << 56;

pub(crate) struct World<'a> {
    pub(crate) program: &'a Program,
    pub(crate) objects: Vec<Object>,
    by_address: BTreeMap<u64, ObjectId>,
    /// The pointers in the initial contents of objects, by object and offset.
    pointers: FxHashMap<(ObjectId, Expr), Expr>,
    /// What Python calls each variable, by the number of its source.
    pub(crate) variables: Vec<InputVariable>,
    /// What contracts have asked for, by name.
    unknowns: FxHashMap<String, Expr>,
    lent: FxHashMap<String, ObjectId>,
    /// The unknowns for which a concrete run has assumed the least value.
    pub(crate) guessed: BTreeSet<String>,
    /// The names that `CONCORD_NAME` has given to values.
    pub(crate) names: FxHashMap<Expr, String>,
    pub(crate) identifiers: Identifiers,
    placement: Placement,
    untracked_count: usize,
    /// Whether this is for a concrete run: memory starts as in the program's image, and objects lie
    /// at their nominal addresses.
    is_concrete: bool,
}

pub(crate) struct Object {
    pub(crate) origin: ObjectOrigin,
    /// The nominal address. The real one is this plus `slide`.
    pub(crate) address: u64,
    pub(crate) slide: Expr,
    sharing: Sharing,
    /// In bytes. Without one, it is as long as the code takes it to be.
    pub(crate) size: Option<Expr>,
    /// The type of the object, or of its elements.
    pub(crate) ty: TypeId,
    pub(crate) is_secret: bool,
    pub(crate) is_packet: bool,
    /// Whether anything but its first element has been read.
    pub(crate) is_array: bool,
    pub(crate) image: &'static [u8],
}

impl Object {
    /// Its real address.
    pub(crate) fn start(&self) -> Expr {
        self.slide.plus(self.address)
    }

    pub(crate) fn is_in_image(&self) -> bool {
        matches!(self.origin, ObjectOrigin::Constant | ObjectOrigin::Global(_))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum ObjectOrigin {
    Stack,
    Constant,
    Global(String),
    /// What an argument or a contract's result points to.
    Pointee(String),
    /// An argument that is a structure.
    Value(String),
    /// What the pointer at that offset of that object leads to.
    BehindPointer(ObjectId, Expr),
}

#[derive(Clone)]
pub(crate) enum InputVariable {
    Number {
        name: String,
        sign: Sign,
    },
    /// Whether the pointer to that object is null.
    IsNull(ObjectId),
}

impl<'a> World<'a> {
    pub(crate) fn new(program: &'a Program, is_concrete: bool) -> Self {
        let mut world = Self {
            program,
            objects: Vec::new(),
            by_address: BTreeMap::new(),
            pointers: FxHashMap::default(),
            variables: Vec::new(),
            unknowns: FxHashMap::default(),
            lent: FxHashMap::default(),
            guessed: BTreeSet::new(),
            names: FxHashMap::default(),
            identifiers: Identifiers::default(),
            placement: Placement::default(),
            untracked_count: 0,
            is_concrete,
        };
        world.add(ObjectOrigin::Stack, BYTE, None);
        world.objects[STACK].size = Some(Expr::word(STACK_BYTES));
        world
    }

    /// Call this after making the arguments, so that those get the first choice of names.
    fn add_globals(&mut self) {
        for region in &self.program.data {
            let origin = if region.is_constant {
                ObjectOrigin::Constant
            } else {
                ObjectOrigin::Global(self.identifiers.fresh(&region.name))
            };
            let id = self.add(origin, region.ty.unwrap_or(BYTE), Some(region.range.start));
            let object = &mut self.objects[id];
            (object.size, object.image) =
                (Some(Expr::word(region.range.end - region.range.start)), region.image);
            if !region.is_constant && !region.is_private {
                object.sharing = Sharing::Global;
            }
        }
    }

    fn add(&mut self, origin: ObjectOrigin, ty: TypeId, address: Option<u64>) -> ObjectId {
        let id = self.objects.len();
        let address = address.unwrap_or(FIRST_ADDRESS + id as u64 * SPACING);
        self.objects.push(Object {
            slide: self.new_slide(id, &origin),
            sharing: Sharing::None,
            origin,
            address,
            size: None,
            ty,
            is_secret: false,
            is_packet: false,
            is_array: false,
            image: &[],
        });
        self.by_address.insert(address, id);
        id
    }

    /// The object that contains `address`, or else the nearest, since the constant part of a sum
    /// can lie just outside its object.
    pub(crate) fn object_near(&self, address: u64) -> Option<ObjectId> {
        let max_distance = |id: ObjectId| match self.objects[id].origin {
            ObjectOrigin::Constant | ObjectOrigin::Global(_) => 4096,
            _ if self.objects[id].address == PACKET_ADDRESS => 1 << 24,
            _ => SPACING / 2,
        };
        let below = self.by_address.range(..=address).next_back().map(|(start, &id)| {
            let size = self.objects[id].size.and_then(Expr::value).unwrap_or(1);
            ((address - start + 1).saturating_sub(size), id)
        });
        let above =
            self.by_address.range(address..).next().map(|(start, &id)| (start - address, id));
        above
            .into_iter()
            .chain(below)
            .filter(|&(distance, id)| distance <= max_distance(id))
            .min_by_key(|near| near.0)
            .map(|near| near.1)
    }

    pub(crate) fn source(&self, id: ObjectId) -> Source {
        Source {
            id,
            kind: if self.objects[id].is_secret { SourceKind::Secret } else { SourceKind::Public },
        }
    }

    /// What an object holds before the function writes to it. Constants are only read at a known
    /// offset.
    pub(crate) fn initial_contents(&mut self, id: ObjectId, offset: Expr, bytes: u32) -> Expr {
        let object = &mut self.objects[id];
        if id == STACK && !self.is_concrete {
            return Expr::plain(
                Op::Read(Source { id, kind: SourceKind::Unspecified }),
                8 * bytes,
                &[offset],
            );
        }
        if self.is_concrete || object.origin == ObjectOrigin::Constant {
            return offset.value().map_or(Expr::number(0, 8 * bytes), |_| {
                Expr::plain(Op::ConstantTable(object.image), 8 * bytes, &[offset])
            });
        }
        let types = &self.program.types;
        object.is_array |= offset.most.saturating_add(bytes.into()) > types.bytes(object.ty);
        let field =
            (bytes == 8).then(|| types.field(object.ty, offset, 0, &|rest| rest.least)).flatten();
        // A pointer in a secret object is public, unless it shares a union with other members.
        let is_secret = object.is_secret;
        match field
            .filter(|field| field.bit == 0 && !(field.is_shared && is_secret))
            .and_then(|field| field.form)
        {
            Some(TypeKind::Pointer(_)) if let Some(&known) = self.pointers.get(&(id, offset)) => {
                known
            }
            Some(TypeKind::Pointer(ty)) => {
                let behind = self.add(ObjectOrigin::BehindPointer(id, offset), ty, None);
                self.objects[behind].is_secret = self.objects[id].is_secret;
                self.objects[behind].sharing = Sharing::Input;
                let pointer = self.pointer_to(behind);
                *self.pointers.entry((id, offset)).or_insert(pointer)
            }
            _ => Expr::plain(Op::Read(self.source(id)), 8 * bytes, &[offset]),
        }
    }

    /// The pointer that has been read there, if any.
    pub(crate) fn pointer_at(&self, id: ObjectId, offset: Expr) -> Option<Expr> {
        self.pointers.get(&(id, offset)).copied()
    }

    fn pointer_to(&mut self, id: ObjectId) -> Expr {
        self.nullable(id, self.objects[id].start())
    }

    /// A pointer that is `address`, or null if Python passes `None` for that object.
    fn nullable(&mut self, id: ObjectId, address: Expr) -> Expr {
        let is_null = self.variable(InputVariable::IsNull(id), SourceKind::Public, 1, 0, 1);
        Expr::plain(Op::Pointer, 64, &[!is_null, address])
    }

    fn variable(
        &mut self,
        variable: InputVariable,
        kind: SourceKind,
        width: u32,
        least: u64,
        most: u64,
    ) -> Expr {
        self.variables.push(variable);
        Expr::variable(Source { id: self.variables.len() - 1, kind }, width, least, most)
    }

    /// A number that a contract leaves open. Paths that give the same name mean the same one.
    pub(crate) fn unknown_number(&mut self, name: &str, least: u64, most: u64) -> Expr {
        if self.is_concrete {
            self.guessed.insert(name.to_owned());
            return Expr::word(least);
        }
        let key = format!("{name} {least} {most}");
        self.unknowns.get(&key).copied().unwrap_or_else(|| {
            let variable =
                InputVariable::Number { name: self.identifiers.fresh(name), sign: Sign::Unsigned };
            let value = self.variable(
                variable,
                SourceKind::Public,
                (64 - most.leading_zeros()).max(1),
                least,
                most,
            );
            *self.unknowns.entry(key).or_insert(value.extend(64, false))
        })
    }

    /// All that `unknown_number` has made.
    pub(crate) fn unknown_numbers(&self) -> impl Iterator<Item = Expr> {
        self.unknowns.values().map(|value| value.narrowest())
    }

    /// What a contract calls that variable, if it is one that `unknown_number` has made.
    pub(crate) fn unknown_name(&self, variable: Expr) -> Option<&str> {
        let (key, _) = self.unknowns.iter().find(|unknown| unknown.1.narrowest() == variable)?;
        key.rsplitn(3, ' ').last()
    }

    /// Some bytes that a contract leaves open, and that are a part of `owner`.
    pub(crate) fn unknown_memory(&mut self, name: &str, owner: Option<ObjectId>) -> ObjectId {
        self.lent.get(name).copied().unwrap_or_else(|| {
            let origin = ObjectOrigin::Pointee(self.identifiers.fresh(name));
            let id = self.add(origin, BYTE, None);
            self.objects[id].sharing = Sharing::Lent(owner);
            *self.lent.entry(name.to_owned()).or_insert(id)
        })
    }

    /// A new source of untracked values, distinct from every other.
    pub(crate) fn untracked_source(&mut self, why: Untracked, is_secret: bool) -> Source {
        self.untracked_count += 1;
        // Its number must not be an object's.
        Source {
            id: usize::MAX - self.untracked_count,
            kind: SourceKind::Untracked { why, is_secret },
        }
    }

    pub(crate) fn untracked(&mut self, why: Untracked, is_secret: bool, width: u32) -> Expr {
        Expr::variable(self.untracked_source(why, is_secret), width, 0, mask(width))
    }

    /// Names an object for a message.
    pub(crate) fn describe(&self, id: ObjectId) -> String {
        match &self.objects[id].origin {
            ObjectOrigin::Stack => "the stack".to_owned(),
            ObjectOrigin::Constant => "the constants".to_owned(),
            ObjectOrigin::Global(name)
            | ObjectOrigin::Pointee(name)
            | ObjectOrigin::Value(name) => {
                format!("`{name}`")
            }
            ObjectOrigin::BehindPointer(..) => {
                format!("what `{}` leads to", self.members_to(id).join("."))
            }
        }
    }

    /// The name of its root, and those of the members on the way from there.
    fn members_to(&self, id: ObjectId) -> Vec<String> {
        let ObjectOrigin::BehindPointer(parent, offset) = self.objects[id].origin else {
            return vec![self.describe(id).replace('`', "")];
        };
        let field =
            self.program.types.field(self.objects[parent].ty, offset, 0, &|rest| rest.least);
        let steps = field.into_iter().flat_map(|field| field.steps);
        let members = steps
            .filter_map(|step| if let FieldStep::Member(name) = step { Some(name) } else { None });
        self.members_to(parent).into_iter().chain(members).collect()
    }

    /// The object with a name through which this one is reached.
    pub(crate) fn root(&self, id: ObjectId) -> ObjectId {
        if let ObjectOrigin::BehindPointer(parent, _) = self.objects[id].origin {
            self.root(parent)
        } else {
            id
        }
    }
}
