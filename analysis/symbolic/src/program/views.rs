//! The types of the standard libraries that Python has a value of its own for. They are recognised
//! by their names, and by those of their private members.

use super::types::{Member, TypeId, TypeKind, Types};

/// For each sequence: how its name starts, the member that points to its first element, and the one
/// that has its length or points to its end. They are those of libstdc++, libc++ and Rust.
const SEQUENCES: [(&str, &str, &str); 10] = [
    ("vector<", "_M_start", "_M_finish"),
    ("basic_string<", "_M_p", "_M_string_length"),
    ("basic_string_view<", "_M_str", "_M_len"),
    ("span<", "_M_ptr", "_M_extent_value"),
    ("vector<", "__begin_", "__end_"),
    ("basic_string_view<", "__data_", "__size_"),
    ("span<", "__data_", "__size_"),
    ("Vec<", "pointer", "len"),
    ("String", "pointer", "len"),
    ("", "data_ptr", "length"),
];

/// For each other collection: how its name starts, and the member that has its length.
const COLLECTIONS: [(&str, &str); 12] = [
    ("unordered_", "_M_element_count"),
    ("map<", "_M_node_count"),
    ("set<", "_M_node_count"),
    ("multimap<", "_M_node_count"),
    ("multiset<", "_M_node_count"),
    ("list<", "_M_size"),
    ("HashMap<", "items"),
    ("HashSet<", "items"),
    ("BTreeMap<", "length"),
    ("BTreeSet<", "length"),
    ("LinkedList<", "len"),
    ("VecDeque<", "len"),
];

#[derive(Clone, Debug)]
pub(crate) enum View {
    Sequence(Sequence),
    /// Python only has its length, which lies at this offset. Its layout is nothing that a caller knows.
    Collection(u64),
    Optional(Optional),
}

/// A vector, string or slice, which is a list or bytes in Python.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sequence {
    pub(crate) element: TypeId,
    /// The offset of the pointer to the first element.
    pub(crate) start: u64,
    /// The offset of the length, or if `has_end`, of the pointer past the last element.
    pub(crate) extent: u64,
    pub(crate) has_end: bool,
    /// Whether a zero follows the last element.
    pub(crate) is_terminated: bool,
}

/// Rust's `Option`, which is `None` or the value itself in Python.
#[derive(Clone, Debug)]
pub(crate) struct Optional {
    pub(crate) tag: Member,
    pub(crate) value: Member,
    /// If the tag is a part of the value, the number that it holds for `None`. A tag of its own is
    /// 0 for `None`, and otherwise 1.
    pub(crate) niche: Option<u64>,
}

/// A Rust enum with data.
#[derive(Default)]
pub(super) struct Variants {
    pub(super) tag: Option<Member>,
    /// Each with its tag. The one without is meant by every other number.
    pub(super) cases: Vec<(Option<u64>, Member)>,
}

impl Types {
    /// `parameter` is the type's first generic argument.
    pub(super) fn as_sequence(&self, id: TypeId, parameter: Option<TypeId>) -> Option<View> {
        let name = &self.get(id).name;
        let is_rust_slice = name.starts_with(['&', '*']) || name.contains("Box<");
        let is_named =
            |start: &str| if start.is_empty() { is_rust_slice } else { name.starts_with(start) };
        SEQUENCES.iter().filter(|known| is_named(known.0)).find_map(|&(kind, start, extent)| {
            let (start, pointee) = self.find_member(id, start, &|form| match form {
                TypeKind::Pointer(pointee) => Some(*pointee),
                _ => None,
            })?;
            let (extent, has_end) = self.find_member(id, extent, &|form| match form {
                TypeKind::Pointer(_) => Some(true),
                TypeKind::Integer(_) => Some(false),
                _ => None,
            })?;
            // A `Vec` keeps a pointer to bytes, whatever its elements are.
            let element = if kind == "Vec<" { parameter? } else { pointee };
            let is_terminated = kind == "basic_string<";
            (kind != "String" || name == kind).then_some(View::Sequence(Sequence {
                element,
                start,
                extent,
                has_end,
                is_terminated,
            }))
        })
    }

    pub(super) fn as_collection(&self, id: TypeId) -> Option<View> {
        let (_, length) =
            COLLECTIONS.iter().find(|known| self.get(id).name.starts_with(known.0))?;
        let is_number = |form: &TypeKind| matches!(form, TypeKind::Integer(_)).then_some(());
        Some(View::Collection(self.find_member(id, length, &is_number)?.0))
    }

    pub(super) fn as_optional(&self, id: TypeId, variants: &Variants) -> Option<View> {
        let case = |name: &str| variants.cases.iter().find(|case| case.1.name == name);
        let (&(none, _), (some, holder)) = (case("None")?, case("Some")?);
        let TypeKind::Record(members) = &self.get(holder.ty).form else { return None };
        let value = members.first()?.clone();
        // Python could not tell `Some(None)`, or a null pointer in a `Some`, from `None`.
        let inner = self.get(value.ty);
        let is_ambiguous = inner.name.starts_with("Option<") || inner.name.starts_with('*');
        let optional = Optional {
            tag: variants.tag.clone()?,
            niche: if some.is_some() { None } else { Some(none?) },
            value,
        };
        (self.get(id).name.starts_with("Option<") && !is_ambiguous)
            .then_some(View::Optional(optional))
    }

    /// The offset of the first member at any depth that has this name, and a form that `accept`
    /// takes.
    fn find_member<T>(
        &self,
        id: TypeId,
        name: &str,
        accept: &dyn Fn(&TypeKind) -> Option<T>,
    ) -> Option<(u64, T)> {
        let TypeKind::Record(members) = &self.get(id).form else { return None };
        members.iter().find_map(|member| {
            let own = accept(&self.get(member.ty).form).filter(|_| member.name == name);
            let (offset, found) =
                own.map(|own| (0, own)).or_else(|| self.find_member(member.ty, name, accept))?;
            Some((member.first_bit / 8 + offset, found))
        })
    }
}
