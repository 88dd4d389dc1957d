//! What is known of where objects really lie, and of which can overlap.

use super::{MAX_OBJECT_BYTES, ObjectId, ObjectOrigin, SPACING, STACK, World};
use crate::expr::{Expr, STACK_ALIGNMENT, Source, SourceKind};
use crate::program::Qualifier;

/// The id of the slide that all globals and constants share.
pub(crate) const IMAGE: usize = usize::MAX;
/// The stack and the program are below this.
pub(crate) const USUAL_ADDRESSES: u64 = 1 << 47;
/// Nothing is mapped below this.
pub(super) const LEAST_ADDRESS: u64 = 4096;
const ETHERNET_HEADER_BYTES: u64 = 14;

/// Which other objects may have some of an object's bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    None,
    /// A pointer that is an input leads to it, so it can be anywhere.
    Input,
    /// It is a global that such a pointer can lead into.
    Global,
    /// A contract has returned it as a part of this owner, and may return the same bytes under
    /// another name.
    Lent(Option<ObjectId>),
}

/// What `--assume` says about addresses.
#[derive(Default)]
pub(crate) struct Placement {
    pub(crate) are_all_separate: bool,
    /// Whether no two arguments or globals lead to the same object.
    pub(crate) are_roots_separate: bool,
    /// The sets from `separate(...)`. The objects that a set's members lead to do not overlap each
    /// other.
    pub(super) separate: Vec<Vec<ObjectId>>,
    /// Objects with their alignments.
    pub(super) aligned: Vec<(ObjectId, u64)>,
}

impl World<'_> {
    pub(super) fn new_slide(&self, id: ObjectId, origin: &ObjectOrigin) -> Expr {
        let variable =
            |id, most| Expr::variable(Source { id, kind: SourceKind::Unspecified }, 64, 0, most);
        match origin {
            _ if self.is_concrete => Expr::word(0),
            ObjectOrigin::Stack => {
                variable(id, USUAL_ADDRESSES / STACK_ALIGNMENT).times(STACK_ALIGNMENT)
            }
            ObjectOrigin::Constant | ObjectOrigin::Global(_) => variable(IMAGE, USUAL_ADDRESSES),
            // An input pointer can have any value, including a sentinel such as -1.
            _ => variable(id, u64::MAX),
        }
    }

    /// What is known of the slides in `value`. `is_touched` says which objects the path has
    /// accessed.
    pub(crate) fn known_places(&self, value: Expr, is_touched: impl Fn(ObjectId) -> bool) -> Expr {
        let ids = Vec::from_iter(value.slides().filter_map(Expr::source).map(|source| source.id));
        let is_in_image = |id: &ObjectId| self.objects[*id].is_in_image();
        let members = |id| match id {
            IMAGE => Vec::from_iter((0..self.objects.len()).filter(is_in_image)),
            _ => vec![id],
        };
        let is_new =
            |id: ObjectId| id == STACK || self.objects[id].origin == ObjectOrigin::Allocation;
        let mut facts = Vec::new();
        for (index, &id) in ids.iter().enumerate() {
            if id != IMAGE && (is_touched(id) || !self.objects[id].may_be_absent) {
                let start = self.objects[id].start();
                facts.push((start - Expr::word(LEAST_ADDRESS)).below(Expr::word(MAX_OBJECT_BYTES)));
            }
            for &(_, bytes) in self.placement.aligned.iter().filter(|aligned| aligned.0 == id) {
                facts.push((self.objects[id].start() & Expr::word(bytes - 1)).is_zero());
            }
            for &earlier in &ids[..index] {
                let others = members(earlier);
                let pairs = members(id)
                    .into_iter()
                    .flat_map(|one| others.iter().map(move |&other| (one, other)));
                let mut apart = pairs.filter(|&(one, other)| {
                    is_new(one) || is_new(other) || self.are_assumed_separate(one, other)
                });
                facts.extend(apart.next().map(|(one, other)| self.are_far_apart(one, other)));
            }
        }
        Expr::all(facts)
    }

    /// The condition that two objects are far apart. It decides a test for equality or overlap, but
    /// not which comes first.
    fn are_far_apart(&self, one: ObjectId, other: ObjectId) -> Expr {
        let distance = self.objects[one].start() - self.objects[other].start();
        !distance.plus(SPACING / 2).below(Expr::word(SPACING))
    }

    fn are_assumed_separate(&self, one: ObjectId, other: ObjectId) -> bool {
        let has_both =
            |set: &Vec<ObjectId>| [one, other].iter().all(|&id| set.contains(&self.root(id)));
        self.placement.are_all_separate
            || self.placement.are_roots_separate && self.root(one) != self.root(other)
            || self.placement.separate.iter().any(has_both)
    }

    /// `value` as it would be if each object but the program's own lay at address zero.
    pub(crate) fn at_address_zero(&self, value: Expr) -> Expr {
        let slide = |node: Expr| {
            let id = node.source()?.id;
            let address = self.objects.get(id).filter(|_| node.args.is_empty())?.address;
            Some((if id == STACK { address / STACK_ALIGNMENT } else { address }).wrapping_neg())
        };
        value.rewrite(
            |node| node.has_unspecified,
            |node, args| match node.is_unspecified() {
                true => node.like(slide(node).unwrap_or(0)),
                false => node.with_args(args),
            },
        )
    }

    /// Whether an address in a public object of unknown size depends on a secret object's address,
    /// and so may really lie in that one.
    pub(crate) fn may_lead_to_secret(&self, id: ObjectId, address: Expr) -> bool {
        let mut others = address.slides().filter_map(|slide| self.objects.get(slide.source()?.id));
        let object = &self.objects[id];
        !object.is_secret && object.size.is_none() && others.any(|other| other.is_secret)
    }

    /// Whether a write to `written` can change `read`, which has at least `read_bytes`.
    pub(crate) fn may_overlap(&self, written: ObjectId, read: ObjectId, read_bytes: u64) -> bool {
        let (one, other) = (&self.objects[written], &self.objects[read]);
        let is_possible = match (one.sharing, other.sharing) {
            _ if written == read => false,
            (Sharing::Input, Sharing::Input) => self.program.may_alias(one.ty, other.ty),
            (Sharing::Input, Sharing::Global) => self.may_lie_in(written, 0, read),
            (Sharing::Global, Sharing::Input) => self.may_lie_in(read, read_bytes, written),
            (Sharing::Lent(owner), Sharing::Lent(same)) => owner == same,
            _ => false,
        };
        is_possible && !self.are_assumed_separate(written, read)
    }

    fn may_lie_in(&self, input: ObjectId, bytes: u64, global: ObjectId) -> bool {
        let (input, global, types) =
            (&self.objects[input], &self.objects[global], &self.program.types);
        let header = if input.is_packet { ETHERNET_HEADER_BYTES } else { 0 };
        let is_volatile = |ty| types.is_qualified(ty, Qualifier::Volatile);
        global.size.is_some_and(|size| bytes.max(header).max(types.bytes(input.ty)) <= size.most)
            && (is_volatile(input.ty) || !is_volatile(global.ty))
            && self.program.may_alias(input.ty, global.ty)
    }

    /// The text of the `--assume` that rules out an overlap of the two.
    pub(crate) fn separation(&self, one: ObjectId, other: ObjectId) -> String {
        let mut names =
            [one, other].map(|id| self.describe(self.root(id)).replace('`', "")).to_vec();
        names.dedup();
        format!("separate({})", names.join(", "))
    }

    /// Names the unspecified values in `value`, for a message.
    pub(crate) fn describe_unspecified(&self, value: Expr) -> String {
        let nodes = value.nodes().into_iter().filter(|node| node.is_unspecified());
        let describe = |node: Expr| match node.source().map(|source| source.id) {
            Some(IMAGE) => "the address of a global".to_owned(),
            Some(id) if node.args.is_empty() => format!("the address of {}", self.describe(id)),
            _ => "memory that was not written".to_owned(),
        };
        let mut parts = Vec::from_iter(nodes.map(describe));
        parts.dedup();
        parts.join(" and ")
    }
}
