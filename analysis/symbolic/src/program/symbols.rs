//! What object files define and use.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::Error;

#[derive(Default)]
pub(super) struct Symbols {
    /// This includes the static ones.
    pub(super) defined: BTreeSet<String>,
    pub(super) undefined: BTreeSet<String>,
    pub(super) thread_local: BTreeSet<String>,
    /// The static symbols whose addresses never leave their file.
    pub(super) private: BTreeSet<String>,
    /// Whether any function has code that runs while an exception passes.
    pub(super) has_landing_pads: bool,
}

impl Symbols {
    pub(super) fn of(objects: &[PathBuf]) -> Result<Self, Error> {
        let (mut all, mut exposed) = (Self::default(), BTreeSet::new());
        let mut exported = BTreeSet::from(["_GLOBAL_OFFSET_TABLE_".to_owned()]);
        for path in objects {
            let bytes = fs::read(path)?;
            let file = object::File::parse(&bytes[..])
                .ok()
                .filter(|file| file.architecture() == object::Architecture::X86_64);
            let file = file.ok_or_else(|| {
                Error::Usage(
                    "the compiler made no code for x86-64: check its flags, or the bitcode's target"
                        .to_owned(),
                )
            })?;
            let mut sections = file.sections().filter_map(|section| section.name().ok());
            all.has_landing_pads |= sections.any(|name| name.starts_with(".gcc_except_table"));
            let significant = significant_in(&file);
            for symbol in file.symbols() {
                let Ok(name) = symbol.name().map(str::to_owned) else { continue };
                let is_private = symbol.is_local()
                    && significant
                        .as_ref()
                        .is_some_and(|all| !all.contains(&(symbol.index().0 as u64)));
                if is_private { &mut all.private } else { &mut exposed }.insert(name.clone());
                all.thread_local.extend((symbol.kind() == SymbolKind::Tls).then(|| name.clone()));
                if symbol.is_global() && !symbol.is_undefined() {
                    exported.insert(name.clone());
                }
                if symbol.is_undefined() { &mut all.undefined } else { &mut all.defined }
                    .insert(name);
            }
        }
        Ok(Self { undefined: &all.undefined - &exported, private: &all.private - &exposed, ..all })
    }
}

/// The indices of the symbols whose addresses may leave the file, if the compiler has listed them.
fn significant_in(file: &object::File<'_>) -> Option<BTreeSet<u64>> {
    let list = file.section_by_name(".llvm_addrsig")?.data().ok()?;
    let mut list = gimli::EndianSlice::new(list, gimli::LittleEndian);
    Some(std::iter::from_fn(|| gimli::leb128::read::unsigned(&mut list).ok()).collect())
}
