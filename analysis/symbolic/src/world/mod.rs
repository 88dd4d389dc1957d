//! All that a function can read: its arguments, and the objects in memory.
//!
//! Every object has a nominal address of its own, and `placement` has what is known of its real
//! one. An object behind a pointer is made when that pointer is first read.

mod arguments;
mod assume;
mod contents;
mod counters;
mod placement;

use std::collections::{BTreeMap, BTreeSet};

use concord_analysis_interface::Identifiers;
use rustc_hash::FxHashMap;

pub(crate) use self::arguments::{Argument, Call};
pub(crate) use self::counters::{Counter, CounterKind};
pub(crate) use self::placement::{IMAGE, USUAL_ADDRESSES};
use self::placement::{LEAST_ADDRESS, Placement, Sharing};
use crate::expr::{Expr, Source, SourceKind, Sum, Untracked, mask};
use crate::program::{BYTE, FieldStep, Program, Sign, TypeId};

pub(crate) type ObjectId = usize;

pub(crate) const STACK: ObjectId = 0;
/// Stands for whichever object a pointer that is not known leads to. Its offsets are addresses.
pub(crate) const ELSEWHERE: ObjectId = 1;
pub(crate) const STACK_BYTES: u64 = 1 << 20;
/// The packet lies below 4 GB, because XDP's pointers to it have 32 bits.
const PACKET_ADDRESS: u64 = 0x4000_0000;
/// The nominal addresses of the stack and of the objects behind pointers start here. They are
/// `SPACING` apart, so that no constant offset leads from one to the next.
const FIRST_ADDRESS: u64 = 0x10_0000_0000;
const SPACING: u64 = 1 << 32;
const ALLOCATION_ALIGNMENT: u64 = 16;
/// No processor gives a program more addresses.
pub(crate) const MAX_OBJECT_BYTES: u64 = 1 << 56;

pub(crate) struct World<'a> {
    pub(crate) program: &'a Program,
    pub(crate) objects: Vec<Object>,
    by_address: BTreeMap<u64, ObjectId>,
    /// The pointers and the lengths of sequences in the initial contents of objects, by object and
    /// offset.
    pointers: FxHashMap<(ObjectId, Expr), Expr>,
    /// What Python calls each variable, by the number of its source.
    pub(crate) variables: Vec<InputVariable>,
    /// What contracts have asked for, by name.
    unknowns: FxHashMap<String, Expr>,
    lent: FxHashMap<String, ObjectId>,
    counters: FxHashMap<Counter, Expr>,
    /// The unknowns for which a concrete run has assumed the least value.
    pub(crate) guessed: BTreeSet<String>,
    /// The names that `CONCORD_NAME` has given to values.
    pub(crate) names: FxHashMap<Expr, String>,
    pub(crate) identifiers: Identifiers,
    pub(crate) placement: Placement,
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
    /// Whether the pointer to it is an input that can have any value, until it has been followed.
    may_be_absent: bool,
    /// Present if it holds the elements of a vector or string.
    pub(crate) extent: Option<Extent>,
    pub(crate) image: &'static [u8],
}

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// How many elements there are.
    pub(crate) length: Expr,
    /// The offset of the length, or of the pointer to the end, in the object that points here.
    pub(crate) stored_at: Expr,
    /// Whether a zero follows the last element.
    pub(crate) is_terminated: bool,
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
    Elsewhere,
    /// The function has allocated it.
    Allocation,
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
    /// How many elements that object has.
    Length(ObjectId),
    Counter(Counter),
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
            counters: FxHashMap::default(),
            guessed: BTreeSet::new(),
            names: FxHashMap::default(),
            identifiers: Identifiers::default(),
            placement: Placement::default(),
            untracked_count: 0,
            is_concrete,
        };
        world.add(ObjectOrigin::Stack, BYTE, None);
        world.objects[STACK].size = Some(Expr::word(STACK_BYTES));
        world.add(ObjectOrigin::Elsewhere, BYTE, None);
        world.by_address.retain(|_, id| *id != ELSEWHERE);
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
            may_be_absent: false,
            extent: None,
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

    /// A new object from the allocator.
    pub(crate) fn allocate(&mut self) -> ObjectId {
        let id = self.add(ObjectOrigin::Allocation, BYTE, None);
        self.placement.aligned.push((id, ALLOCATION_ALIGNMENT));
        id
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

    /// An untracked address that is not null.
    pub(crate) fn any_address(&mut self, why: Untracked) -> Expr {
        Expr::variable(self.untracked_source(why, false), 64, LEAST_ADDRESS, MAX_OBJECT_BYTES)
    }

    /// An untracked value that can be any of `values`. If all are addresses in one object, so is it.
    pub(crate) fn blur(&mut self, values: &[Expr], why: Untracked) -> Expr {
        let is_secret = values.iter().any(|value| value.has_secret);
        let unknown = self.untracked(why, is_secret, values[0].width);
        let object = self.sole_object(values[0]);
        let is_shared =
            |_: &ObjectId| values.iter().all(|&value| self.sole_object(value) == object);
        object.filter(is_shared).map_or(unknown, |id| self.objects[id].start() + unknown)
    }

    /// The object that `value` is an address in, if it depends on the place of no other.
    pub(crate) fn sole_object(&self, value: Expr) -> Option<ObjectId> {
        let slide = value.slide()?;
        let id = self.object_near(Sum::of(value).constant)?;
        let object = &self.objects[id];
        (object.slide == slide && !object.is_in_image() && value.slides().count() == 1)
            .then_some(id)
    }

    /// Names an object for a message.
    pub(crate) fn describe(&self, id: ObjectId) -> String {
        match &self.objects[id].origin {
            ObjectOrigin::Stack => "the stack".to_owned(),
            ObjectOrigin::Elsewhere => "some object".to_owned(),
            ObjectOrigin::Allocation => "an allocation".to_owned(),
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
    pub(crate) fn members_to(&self, id: ObjectId) -> Vec<String> {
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
