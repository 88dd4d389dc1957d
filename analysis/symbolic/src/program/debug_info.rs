//! Types, signatures and variables, from DWARF or else from a line of bitcode.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, EndianSlice, LittleEndian, UnitRef};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::types::{BYTE, Member, Qualifier, Sign, Type, TypeId, TypeKind, Types};
use super::views::Variants;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Default)]
pub(crate) struct Signature {
    pub(crate) parameters: Vec<(String, TypeId)>,
    pub(crate) result: Option<TypeId>,
    /// Rust does not specify how structures are passed.
    pub(crate) is_rust: bool,
}

pub(crate) struct DebugInfo {
    pub(crate) types: Types,
    /// This and `variables` are keyed by address.
    pub(super) signatures: FxHashMap<u64, Signature>,
    pub(super) variables: FxHashMap<u64, (String, TypeId)>,
    /// The structures that their file only declares, with their names.
    declared: Vec<(TypeId, String)>,
    /// The first argument of each generic type.
    parameters: FxHashMap<TypeId, TypeId>,
    enums: FxHashMap<TypeId, Variants>,
}

/// What an entry's children add to.
#[derive(Clone, Copy)]
enum Parent {
    Type(TypeId),
    Function(u64),
    /// The variants of this enum, and then the one of them that has this tag.
    Variants(TypeId),
    Variant(TypeId, Option<u64>),
    Other,
}

impl DebugInfo {
    pub(super) fn read(file: &object::File<'_>) -> gimli::Result<Self> {
        let section = |id: gimli::SectionId| {
            file.section_by_name(id.name()).and_then(|section| section.data().ok())
        };
        let dwarf = gimli::Dwarf::load(|id| {
            gimli::Result::Ok(Reader::new(section(id).unwrap_or_default(), LittleEndian))
        })?;
        let mut info = Self {
            types: Types::new(),
            signatures: FxHashMap::default(),
            variables: FxHashMap::default(),
            declared: Vec::new(),
            parameters: FxHashMap::default(),
            enums: FxHashMap::default(),
        };
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let (mut entries, mut parents, mut is_rust) = (unit.entries(), Vec::new(), false);
            while let Some(entry) = entries.next_dfs()? {
                is_rust |= entry.attr_value(gimli::DW_AT_language)
                    == Some(AttributeValue::Language(gimli::DW_LANG_Rust));
                parents.truncate(entry.depth() as usize);
                let entry = Entry { unit: unit.unit_ref(&dwarf), own: entry };
                parents.push(
                    info.add(&entry, parents.last().copied().unwrap_or(Parent::Other), is_rust)
                        .unwrap_or(Parent::Other),
                );
            }
        }
        info.complete_types();
        Ok(info)
    }

    /// Adds what is only known once every file has been read.
    fn complete_types(&mut self) {
        let records = self.types_by_name();
        let types = &mut self.types;
        for (id, name) in self.declared.drain(..) {
            // Files can give one name to different structures, and then neither is taken.
            let Some([first, others @ ..]) = records.get(&name).map(Vec::as_slice) else {
                continue;
            };
            if others.iter().all(|&other| types.is_laid_out_like(other, *first)) {
                let form = TypeKind::Alias(*first, None);
                types.insert(id, Type { form, ..types.get(*first).clone() });
            }
        }
        let sequence = |id| {
            let sequence = types.as_sequence(id, self.parameters.get(&id).copied());
            Some((id, sequence.or_else(|| types.as_collection(id))?))
        };
        let optional = |(&id, variants)| Some((id, types.as_optional(id, variants)?));
        let sequences = types.records().into_iter().filter_map(sequence);
        for (id, view) in Vec::from_iter(sequences.chain(self.enums.iter().filter_map(optional))) {
            types.get_mut(id).expect("it was listed").view = Some(view);
        }
        types.index_containers();
    }

    fn types_by_name(&self) -> FxHashMap<String, Vec<TypeId>> {
        let mut records = FxHashMap::<_, Vec<_>>::default();
        for id in self.types.records() {
            records.entry(self.types.get(id).name.clone()).or_default().push(id);
        }
        records
    }

    fn add(&mut self, entry: &Entry<'_, '_>, parent: Parent, is_rust: bool) -> Option<Parent> {
        match (entry.own.tag(), parent) {
            (gimli::DW_TAG_subprogram, _) => {
                let address =
                    entry.unit.attr_address(entry.own.attr_value(gimli::DW_AT_low_pc)?).ok()??;
                self.signatures.insert(
                    address,
                    Signature { parameters: Vec::new(), result: entry.ty(), is_rust },
                );
                return Some(Parent::Function(address));
            }
            (gimli::DW_TAG_formal_parameter, Parent::Function(address)) => {
                self.signatures.get_mut(&address)?.parameters.push((entry.name(), entry.ty()?));
            }
            (gimli::DW_TAG_variable, _) => {
                drop(self.variables.insert(entry.address()?, (entry.name(), entry.ty()?)))
            }
            (gimli::DW_TAG_variant_part, Parent::Type(id)) => {
                self.types.get_mut(id)?.form = TypeKind::Opaque;
                return Some(Parent::Variants(id));
            }
            (gimli::DW_TAG_member, Parent::Variants(id)) => {
                self.enums.entry(id).or_default().tag = entry.member();
            }
            (gimli::DW_TAG_variant, Parent::Variants(id)) => {
                return Some(Parent::Variant(id, entry.number(gimli::DW_AT_discr_value)));
            }
            (gimli::DW_TAG_member, Parent::Variant(id, tag)) => {
                self.enums.entry(id).or_default().cases.push((tag, entry.member()?));
            }
            (gimli::DW_TAG_template_type_parameter, Parent::Type(id)) => {
                self.parameters.entry(id).or_insert(entry.ty()?);
            }
            (
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type,
                _,
            ) if entry.own.has_attr(gimli::DW_AT_declaration) => {
                self.declared.push((entry.id()?, entry.name()));
            }
            (
                gimli::DW_TAG_subrange_type | gimli::DW_TAG_member | gimli::DW_TAG_inheritance,
                Parent::Type(id),
            ) => match &mut self.types.get_mut(id)?.form {
                TypeKind::Array(_, lengths) => {
                    lengths.push(entry.number(gimli::DW_AT_count).unwrap_or(0))
                }
                TypeKind::Record(members) => members.push(entry.member()?),
                _ => {}
            },
            _ => {
                let (id, form) = (entry.id()?, entry.form()?);
                let bytes = if matches!(form, TypeKind::Pointer(_)) {
                    8
                } else {
                    entry.number(gimli::DW_AT_byte_size).unwrap_or(0)
                };
                let by_reference =
                    AttributeValue::CallingConvention(gimli::DW_CC_pass_by_reference);
                let is_passed_by_reference =
                    entry.attribute(gimli::DW_AT_calling_convention) == Some(by_reference);
                let name = entry.name();
                self.types
                    .insert(id, Type { name, bytes, form, is_passed_by_reference, view: None });
                return Some(Parent::Type(id));
            }
        }
        None
    }

    /// Parses a line such as `define i32 @f(ptr noundef %0, i64 %length)`. `None` if an argument is
    /// neither a number nor a pointer.
    pub(super) fn signature_in(&mut self, definition: &str) -> Option<Signature> {
        let (mut depth, mut parameters) = (0, vec![String::new()]);
        for letter in definition.split_once('@')?.1.split_once('(')?.1.chars() {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            match (letter, depth) {
                (_, ..0) => break,
                (',', 0) => parameters.push(String::new()),
                _ => parameters.last_mut()?.push(letter),
            }
        }
        let parameter = |text: &String| {
            let words: Vec<_> = text.split_whitespace().collect();
            let (bytes, form) = match words[0] {
                _ if text.contains("byval") => return None,
                "ptr" if words.contains(&"noalias") => {
                    let pointer = self.types.invent(8, TypeKind::Pointer(BYTE));
                    (8, TypeKind::Alias(pointer, Some(Qualifier::Restrict)))
                }
                "ptr" => (8, TypeKind::Pointer(BYTE)),
                "float" | "double" => (8, TypeKind::Float),
                "i1" => (1, TypeKind::Integer(Sign::Boolean)),
                "i8" | "i16" | "i32" | "i64" => {
                    let sign = if words.contains(&"signext") { Sign::Signed } else { Sign::Either };
                    (words[0][1..].parse::<u64>().ok()? / 8, TypeKind::Integer(sign))
                }
                _ => return None,
            };
            let name = words.last()?.strip_prefix('%').filter(|name| name.parse::<u32>().is_err());
            Some((name.unwrap_or_default().to_owned(), self.types.invent(bytes, form)))
        };
        let parameters = parameters
            .iter()
            .filter(|text| !text.trim().is_empty())
            .map(parameter)
            .collect::<Option<_>>()?;
        Some(Signature { parameters, ..Signature::default() })
    }
}

struct Entry<'a, 'data> {
    unit: UnitRef<'a, Reader<'data>>,
    own: &'a DebuggingInformationEntry<Reader<'data>>,
}

impl<'data> Entry<'_, 'data> {
    /// The entry's own attribute, or else that of its abstract origin or its declaration.
    fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader<'data>>> {
        self.own.attr_value(name).or_else(|| {
            let origin = self
                .own
                .attr_value(gimli::DW_AT_abstract_origin)
                .or(self.own.attr_value(gimli::DW_AT_specification));
            let AttributeValue::UnitRef(origin) = origin? else { return None };
            Entry { unit: self.unit, own: &self.unit.entry(origin).ok()? }.attribute(name)
        })
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    fn name(&self) -> String {
        let name =
            self.attribute(gimli::DW_AT_name).and_then(|name| self.unit.attr_string(name).ok());
        name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }

    fn id(&self) -> Option<TypeId> {
        Some(self.own.offset().to_debug_info_offset(&self.unit.header)?.0)
    }

    fn ty(&self) -> Option<TypeId> {
        match self.attribute(gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => {
                Some(offset.to_debug_info_offset(&self.unit.header)?.0)
            }
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
    }

    /// A variable's address, if it lies in one piece at a fixed address.
    fn address(&self) -> Option<u64> {
        let mut operations = self
            .own
            .attr_value(gimli::DW_AT_location)?
            .exprloc_value()?
            .operations(self.unit.encoding());
        match (operations.next().ok()??, operations.next().ok()?) {
            (gimli::Operation::Address { address }, None) => Some(address),
            (gimli::Operation::AddressIndex { index }, None) => self.unit.address(index).ok(),
            _ => None,
        }
    }

    /// `None` for a static member.
    fn member(&self) -> Option<Member> {
        let (bits, start) =
            (self.number(gimli::DW_AT_bit_size), self.number(gimli::DW_AT_data_member_location));
        // Before DWARF 5, bits are counted from the top of a unit of storage.
        let from_top = || {
            (8 * self.number(gimli::DW_AT_byte_size)?)
                .checked_sub(self.number(gimli::DW_AT_bit_offset)? + bits?)
        };
        let first_bit = self
            .number(gimli::DW_AT_data_bit_offset)
            .or_else(|| Some(8 * start? + from_top().unwrap_or(0)))?;
        Some(Member { name: self.name(), first_bit, bits, ty: self.ty()? })
    }

    fn form(&self) -> Option<TypeKind> {
        let inner = self.ty().unwrap_or(BYTE);
        Some(match self.own.tag() {
            gimli::DW_TAG_base_type => match self.attribute(gimli::DW_AT_encoding)? {
                AttributeValue::Encoding(gimli::DW_ATE_float | gimli::DW_ATE_complex_float) => {
                    TypeKind::Float
                }
                AttributeValue::Encoding(gimli::DW_ATE_boolean) => TypeKind::Integer(Sign::Boolean),
                _ if self.name() == "char" && self.number(gimli::DW_AT_byte_size) == Some(1) => {
                    TypeKind::Integer(Sign::Character)
                }
                AttributeValue::Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => {
                    TypeKind::Integer(Sign::Signed)
                }
                _ => TypeKind::Integer(Sign::Unsigned),
            },
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => TypeKind::Pointer(inner),
            gimli::DW_TAG_array_type => TypeKind::Array(inner, Vec::new()),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                TypeKind::Record(Vec::new())
            }
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_atomic_type
            | gimli::DW_TAG_enumeration_type => TypeKind::Alias(inner, None),
            gimli::DW_TAG_volatile_type => TypeKind::Alias(inner, Some(Qualifier::Volatile)),
            gimli::DW_TAG_restrict_type => TypeKind::Alias(inner, Some(Qualifier::Restrict)),
            _ => return None,
        })
    }
}
