//! The machine code under analysis, and what is known of its source.

mod compile;
mod control_flow;
mod debug_info;
mod fields;
mod models;
mod places;
mod symbols;
mod types;
mod views;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use concord_analysis_interface::{demangle, printable};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use tempfile::TempDir;

pub(crate) use self::control_flow::{ControlFlow, Loop};
use self::debug_info::DebugInfo;
pub(crate) use self::debug_info::Signature;
pub(crate) use self::fields::{Field, FieldRole, FieldStep};
pub(crate) use self::places::{Description, SourceLocation};
pub(crate) use self::types::{BYTE, Qualifier, Sign, TypeId, TypeKind, Types};
pub(crate) use self::views::{Optional, Sequence, View};
use crate::{Error, Subject};

/// The section of the stand-ins in `support.c`.
const STAND_INS: &str = ".concord_stand_ins";
/// What `CONCORD_NAME` writes to.
const NAMES: &str = ".concord_names";
const MAX_LISTED: usize = 12;
/// The functions that end the process, and so run no more of the program's code.
const EXITS: [&str; 6] =
    ["abort", "exit", "_exit", "std::terminate", "__assert_fail", "__stack_chk_fail"];
/// Parts of the names of the standard libraries' functions that throw or panic.
const THROWS: [&str; 9] = [
    "core::panicking::",
    "core::slice::index::",
    "slice_error_fail",
    "len_mismatch_fail",
    "unwrap_failed",
    "expect_failed",
    "raw_vec::handle_error",
    "raw_vec::capacity_overflow",
    "std::__throw_",
];

pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) entry: u64,
    pub(crate) signature: Signature,
    pub(crate) types: Types,
    /// Variables, and whole sections of constants.
    pub(crate) data: Vec<DataRegion>,
    /// The addresses of the constants that have symbols.
    tables: Vec<Range<u64>>,
    /// The addresses that instructions take. A table ends before the next of them.
    referenced: BTreeSet<u64>,
    /// Whether the compiler assumes that pointers to unrelated types do not alias.
    has_strict_aliasing: bool,
    /// Whether any function has code that runs while an exception passes.
    pub(crate) has_landing_pads: bool,
    /// Whether any function catches an exception, or is the target of a `longjmp`.
    pub(crate) catches: bool,
    /// The functions that never return, by address.
    pub(crate) endings: FxHashMap<u64, Ending>,
    /// Sorted by address.
    functions: Vec<Function>,
    undefined: Vec<String>,
    /// For the address of each function with a contract, the address of its `concord_model_`
    /// function.
    pub(crate) models: FxHashMap<u64, u64>,
    pub(crate) code: FxHashMap<u64, Code>,
    stand_ins: Range<u64>,
    lines: addr2line::Loader,
    _directory: TempDir,
}

pub(crate) struct DataRegion {
    pub(crate) name: String,
    pub(crate) range: Range<u64>,
    /// Its initial contents. Any bytes beyond these are zero.
    pub(crate) image: &'static [u8],
    pub(crate) is_constant: bool,
    /// Whether its address stays in its file.
    pub(crate) is_private: bool,
    pub(crate) ty: Option<TypeId>,
}

struct Function {
    symbol: String,
    range: Range<u64>,
    is_global: bool,
    /// Whether one of the user's files defines it.
    is_own: bool,
}

/// Why a function never returns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Exits,
    Throws,
    /// Its declaration says so. It may do anything before it exits or throws.
    Declared,
}

/// An instruction, with what is known about its address.
pub(crate) struct Code {
    pub(crate) instruction: Instruction,
    /// The address of the function that it is in.
    pub(crate) function: u64,
    /// The addresses in the loop whose head this is. The targets of indirect jumps are guessed. A
    /// mistake there can leave a loop without a formula, but cannot make a formula wrong.
    pub(crate) body: Option<Rc<FxHashSet<u64>>>,
    /// The names that `CONCORD_NAME` gives to registers' values here.
    pub(crate) names: Vec<(String, Register)>,
}

impl Program {
    pub(crate) fn build(subject: &Subject) -> Result<Self, Error> {
        let directory = TempDir::with_prefix("concord-analyze-")?;
        let compile::Linked { path, undefined, own, declarations } =
            compile::link(subject, directory.path())?;
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::Usage(format!("cannot read what the compiler made: {why}"))
        };
        // The file is leaked because expressions, which are never freed, refer to its constant
        // tables.
        let file =
            object::File::parse(&*fs::read(&path)?.leak()).map_err(|why| unreadable(&why))?;
        let mut info = DebugInfo::read(&file).map_err(|why| unreadable(&why))?;
        let functions = functions(&file, &own.defined);
        let entry = find(&functions, &subject.entry)?;
        let signature = (info.signatures.remove(&entry.range.start))
            .or_else(|| {
                let defines = |one: &&compile::Declaration| {
                    one.symbol == entry.symbol && one.line.starts_with("define ")
                };
                info.signature_in(&declarations.iter().find(defines)?.line)
            })
            .ok_or_else(|| {
                Error::Usage(format!(
                    "the arguments of `{}` are not known: compile it with -g",
                    subject.entry
                ))
            })?;
        let stand_ins = file
            .section_by_name(STAND_INS)
            .map_or(0..0, |section| section.address()..section.address() + section.size());
        let code = decode(&file, &functions);
        let is_taken =
            |one: &&Instruction| one.mnemonic() == Mnemonic::Lea && one.is_ip_rel_memory_operand();
        let mut program = Self {
            entry: entry.range.start,
            has_strict_aliasing: !signature.is_rust
                && !subject.flags.iter().any(|flag| flag == "-fno-strict-aliasing"),
            has_landing_pads: own.has_landing_pads,
            catches: own
                .undefined
                .iter()
                .any(|name| name == "__cxa_end_catch" || name.contains("setjmp")),
            endings: FxHashMap::default(),
            signature,
            data: data(&file, &info, &own.private),
            tables: (file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data))
                .map(|symbol| symbol.address()..symbol.address() + symbol.size())
                .collect(),
            types: info.types,
            referenced: code
                .values()
                .map(|code| &code.instruction)
                .filter(is_taken)
                .map(Instruction::ip_rel_memory_address)
                .collect(),
            code,
            models: FxHashMap::default(),
            lines: addr2line::Loader::new(&path).map_err(|why| unreadable(&why))?,
            functions,
            undefined,
            stand_ins,
            path,
            _directory: directory,
        };
        program.models = models::find(&program);
        let ending = |(address, symbol, is_own): (u64, &str, bool)| {
            let name = demangle(symbol);
            let is_standard =
                ["core::", "alloc::", "std::"].iter().any(|start| name.contains(start));
            Some(match () {
                _ if EXITS.contains(&&name[..]) => (address, Ending::Exits),
                _ if !is_own && is_standard && THROWS.iter().any(|part| name.contains(part)) => {
                    (address, Ending::Throws)
                }
                _ if declarations.iter().any(|one| !one.returns && one.symbol == symbol) => {
                    (address, Ending::Declared)
                }
                _ => return None,
            })
        };
        program.endings = program.symbols().filter_map(ending).collect();
        program.endings.remove(&program.entry);
        program.find_loops();
        Ok(program)
    }

    fn find_loops(&mut self) {
        let loops = |function: &Function| {
            let code = self.instructions(function.range.start);
            let cases = control_flow::likely_cases(self, &code);
            ControlFlow::new(self, &code, &|_| cases.clone()).loops
        };
        for Loop { head, body } in Vec::from_iter(self.functions.iter().flat_map(loops)) {
            self.code.get_mut(&head).expect("it is an instruction").body = Some(body);
        }
    }

    /// The instructions of the function that starts at `address`.
    pub(crate) fn instructions(&self, address: u64) -> Vec<Instruction> {
        let at = |ip| self.code.get(&ip).filter(|code| code.function == address);
        let all = std::iter::successors(at(address), |code| at(code.instruction.next_ip()));
        all.map(|code| code.instruction).collect()
    }

    /// Every function and undefined symbol: its address, its name, and whether the user defines it.
    fn symbols(&self) -> impl Iterator<Item = (u64, &str, bool)> {
        let defined =
            self.functions.iter().map(|one| (one.range.start, &one.symbol[..], one.is_own));
        let undefined = (compile::UNDEFINED..).zip(&self.undefined);
        defined.chain(undefined.map(|(address, symbol)| (address, &symbol[..], false)))
    }

    /// The function that an instruction calls, if it is always the same.
    fn callee(&self, call: &Instruction) -> Option<u64> {
        if call.is_call_near() {
            return Some(call.near_branch_target());
        }
        let is_fixed = call.is_call_near_indirect()
            && call.op0_kind() == OpKind::Memory
            && call.is_ip_rel_memory_operand();
        let slot = is_fixed.then(|| call.ip_rel_memory_address())?;
        Some(u64::from_le_bytes(*self.constants_from(slot)?.first_chunk()?))
    }

    /// Whether the analysis of costs does not follow the code of the function at `address`.
    pub(crate) fn is_replaced_for_costs(&self, address: u64) -> bool {
        self.models.contains_key(&address) || self.endings.contains_key(&address)
    }

    /// Whether a function starts at `address`, with or without code.
    pub(crate) fn is_function(&self, address: u64) -> bool {
        self.function_at(address).is_none_or(|function| function.range.start == address)
    }

    /// Whether the call under analysis is over once it enters the function at `address`.
    pub(crate) fn aborts_at(&self, address: u64) -> bool {
        self.endings.get(&address).is_some_and(|&ending| ending == Ending::Exits || !self.catches)
    }

    /// How many bytes the table of cases at `address` has, if there is one for `function`. Each
    /// entry is the distance from the table to an instruction.
    pub(crate) fn jump_table(&self, address: u64, function: u64) -> Option<u64> {
        let is_case = |entry: &&[u8; 4]| {
            let target = address.wrapping_add_signed(i32::from_le_bytes(**entry).into());
            self.code.get(&target).is_some_and(|code| code.function == function)
        };
        let room = self
            .referenced
            .range(address + 1..)
            .next()
            .map_or(usize::MAX, |next| (next - address) as usize / 4);
        let cases = self
            .constants_from(address)?
            .as_chunks()
            .0
            .iter()
            .take(room)
            .take_while(is_case)
            .count();
        (cases > 1).then_some(4 * cases as u64)
    }

    fn constants_from(&self, address: u64) -> Option<&[u8]> {
        let region =
            self.data.iter().find(|one| one.is_constant && one.range.contains(&address))?;
        region.image.get((address - region.range.start) as usize..)
    }

    fn function_at(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..after].iter().rfind(|function| function.range.contains(&address))
    }

    /// The address of a function that can be called from outside.
    pub(crate) fn function(&self, name: &str) -> Result<u64, Error> {
        find(&self.functions, name).map(|function| function.range.start)
    }

    /// The symbol at that address, if no file defines it.
    pub(crate) fn undefined_at(&self, address: u64) -> Option<&str> {
        self.undefined.get(address.checked_sub(compile::UNDEFINED)? as usize).map(String::as_str)
    }

    /// The name of the function at that address, whether it is defined or not.
    pub(crate) fn name_at(&self, address: u64) -> Option<String> {
        let defined = self.function_at(address).map(|function| &function.symbol[..]);
        let symbol = defined.or(self.undefined_at(address));
        symbol.map(|symbol| printable(&demangle(symbol))).or_else(|| models::helper_at(address))
    }

    pub(crate) fn may_alias(&self, one: TypeId, other: TypeId) -> bool {
        !self.has_strict_aliasing
            || self.types.may_hold(one, other)
            || self.types.may_hold(other, one)
    }

    /// The range of the constant that contains `address`.
    pub(crate) fn table_at(&self, address: u64) -> Option<&Range<u64>> {
        self.tables.iter().find(|table| table.contains(&address))
    }

    pub(crate) fn is_stand_in(&self, address: u64) -> bool {
        self.stand_ins.contains(&address)
    }
}

fn functions(file: &object::File<'_>, own: &BTreeSet<String>) -> Vec<Function> {
    let function = |symbol: object::Symbol<'_, '_>| {
        let range = symbol.address()..symbol.address() + symbol.size();
        // The linker makes hidden symbols local, but their callers may still be anywhere.
        let is_hidden = symbol
            .flags()
            .elf_visibility()
            .is_some_and(|visibility| visibility != object::elf::STV_DEFAULT);
        Some(Function {
            symbol: symbol.name().ok()?.to_owned(),
            is_own: own.contains(symbol.name().ok()?),
            range,
            is_global: symbol.is_global() || is_hidden,
        })
    };
    let code = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let mut functions = Vec::from_iter(code.filter_map(function));
    functions.sort_by_key(|function| function.range.start);
    functions
}

/// Finds a function by its symbol, or by the end of its name in the source.
fn find<'a>(functions: &'a [Function], name: &str) -> Result<&'a Function, Error> {
    let is_meant = |function: &&Function| {
        function.is_own
            && format!("::{}", demangle(&function.symbol)).ends_with(&format!("::{name}"))
    };
    let exact = functions.iter().find(|function| function.symbol == name);
    let meant: Vec<_> =
        exact.map_or_else(|| functions.iter().filter(is_meant).collect(), |only| vec![only]);
    let advice = "it must not be static, inline or generic, and in Rust it must be `pub`";
    Err(Error::Usage(match meant[..] {
        [only] if only.is_global => return Ok(only),
        [_] => format!("`{name}` cannot be called from outside: {advice}"),
        [] => {
            let own = functions.iter().filter(|function| {
                function.is_own && function.is_global && !function.symbol.starts_with("concord_")
            });
            let known: Vec<_> =
                own.take(MAX_LISTED).map(|function| demangle(&function.symbol)).collect();
            format!(
                "there is no function `{name}`: {advice}. The files have: {}",
                if known.is_empty() { "none".to_owned() } else { known.join(", ") }
            )
        }
        _ => {
            let symbols: Vec<_> =
                meant.iter().take(MAX_LISTED).map(|function| &function.symbol[..]).collect();
            format!("several functions are called `{name}`: choose from {}", symbols.join(", "))
        }
    }))
}

fn data(
    file: &object::File<'static>,
    info: &DebugInfo,
    private: &BTreeSet<String>,
) -> Vec<DataRegion> {
    let mut data = Vec::new();
    for section in file.sections().filter(|section| section.address() != 0) {
        let (name, start, image) = (
            section.name().unwrap_or_default(),
            section.address(),
            section.data().unwrap_or_default(),
        );
        let is_variable =
            matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData);
        if section.kind() == SectionKind::Text || name.starts_with(".t") && !is_variable {
            continue;
        }
        if !is_variable || name.starts_with(".data.rel.ro") || name.starts_with(".got") {
            data.push(DataRegion {
                name: "constants".to_owned(),
                range: start..start + section.size(),
                image,
                is_constant: true,
                is_private: false,
                ty: None,
            });
            continue;
        }
        for symbol in file
            .symbols()
            .filter(|symbol| symbol.section_index() == Some(section.index()) && symbol.size() > 0)
        {
            let (known, offset) =
                (info.variables.get(&symbol.address()), (symbol.address() - start) as usize);
            data.push(DataRegion {
                name: known.map_or_else(
                    || demangle(symbol.name().unwrap_or_default()),
                    |known| known.0.clone(),
                ),
                range: symbol.address()..symbol.address() + symbol.size(),
                image: image.get(offset..offset + symbol.size() as usize).unwrap_or_default(),
                is_constant: false,
                is_private: symbol.name().is_ok_and(|name| private.contains(name)),
                ty: known.map(|known| known.1),
            });
        }
    }
    data
}

fn decode(file: &object::File<'_>, functions: &[Function]) -> FxHashMap<u64, Code> {
    let mut code = FxHashMap::default();
    for Function { range, .. } in functions {
        let bytes = file
            .sections()
            .filter(|section| section.kind() == SectionKind::Text)
            .find_map(|section| section.data_range(range.start, range.end - range.start).ok()?);
        let function = range.start;
        for instruction in
            Decoder::with_ip(64, bytes.unwrap_or_default(), function, DecoderOptions::NONE)
        {
            code.insert(
                instruction.ip(),
                Code { instruction, function, body: None, names: Vec::new() },
            );
        }
    }
    // Each record is an address, and then a name and a register as C strings.
    let mut records =
        file.section_by_name(NAMES).and_then(|section| section.data().ok()).unwrap_or_default();
    while let Some((address, rest)) = records.split_first_chunk()
        && let [name, register, rest] = rest.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..]
    {
        if let Some(code) = code.get_mut(&u64::from_le_bytes(*address))
            && let Some(register) = general_register(&String::from_utf8_lossy(register))
        {
            code.names.push((String::from_utf8_lossy(name).into_owned(), register));
        }
        records = rest;
    }
    code
}

/// The general register with this name in assembly.
fn general_register(name: &str) -> Option<Register> {
    let name = name.trim_start_matches('%');
    Register::values().find(|one| one.is_gpr() && name.eq_ignore_ascii_case(&format!("{one:?}")))
}
