//! The machine code under analysis, and what is known of its source.

mod compile;
mod debug_info;
mod loops;
mod types;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use concord_analysis_interface::{demangle, printable};
use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use tempfile::TempDir;

use self::debug_info::DebugInfo;
pub(crate) use self::debug_info::Signature;
pub(crate) use self::types::{BYTE, Field, FieldStep, Qualifier, Sign, TypeId, TypeKind, Types};
use crate::{Error, Subject};

/// The section of the stand-ins in `support.c`.
const STAND_INS: &str = ".concord_stand_ins";
/// What `CONCORD_NAME` writes to.
const NAMES: &str = ".concord_names";
const MODEL_PREFIX: &str = "concord_model_";
const MAX_LISTED: usize = 12;

pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) entry: u64,
    pub(crate) signature: Signature,
    pub(crate) types: Types,
    /// Variables, and whole sections of constants.
    pub(crate) data: Vec<DataRegion>,
    /// The addresses of the constants that have symbols.
    tables: Vec<Range<u64>>,
    /// Whether the compiler assumes that pointers to unrelated types do not alias.
    has_strict_aliasing: bool,
    /// Whether any function has code that runs while an exception passes.
    pub(crate) has_landing_pads: bool,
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
}

/// An instruction, with what is known about its address.
pub(crate) struct Code {
    pub(crate) instruction: Instruction,
    /// The addresses in the loop whose head this is.
    pub(crate) body: Option<FxHashSet<u64>>,
    /// The names that `CONCORD_NAME` gives to registers' values here.
    pub(crate) names: Vec<(String, Register)>,
}

impl Program {
    pub(crate) fn build(subject: &Subject) -> Result<Self, Error> {
        let directory = TempDir::with_prefix("concord-analyze-")?;
        let compile::Linked { path, undefined, private } =
            compile::link(subject, directory.path())?;
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::Usage(format!("cannot read what the compiler made: {why}"))
        };
        // The file is leaked because expressions, which are never freed, refer to its constant
        // tables.
        let file =
            object::File::parse(&*fs::read(&path)?.leak()).map_err(|why| unreadable(&why))?;
        let mut info = DebugInfo::read(&file).map_err(|why| unreadable(&why))?;
        let functions = functions(&file);
        let entry = find(&functions, &subject.entry)?;
        let signature = (info.signatures.remove(&entry.range.start))
            .or_else(|| info.signature_in(&compile::definition(subject, &entry.symbol)?))
            .ok_or_else(|| {
                Error::Usage(format!(
                    "the arguments of `{}` are not known: compile it with -g",
                    subject.entry
                ))
            })?;
        let stand_ins = file
            .section_by_name(STAND_INS)
            .map_or(0..0, |section| section.address()..section.address() + section.size());
        let mut program = Self {
            entry: entry.range.start,
            has_strict_aliasing: !signature.is_rust
                && !subject.flags.iter().any(|flag| flag == "-fno-strict-aliasing"),
            has_landing_pads: file.section_by_name(".gcc_except_table").is_some(),
            signature,
            data: data(&file, &info, &private),
            tables: (file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data))
                .map(|symbol| symbol.address()..symbol.address() + symbol.size())
                .collect(),
            types: info.types,
            code: decode(&file, &functions),
            models: FxHashMap::default(),
            lines: addr2line::Loader::new(&path).map_err(|why| unreadable(&why))?,
            functions,
            undefined,
            stand_ins,
            path,
            _directory: directory,
        };
        let modelled = |model: &Function| {
            Some((program.address_of(model.symbol.strip_prefix(MODEL_PREFIX)?)?, model.range.start))
        };
        program.models = program.functions.iter().filter_map(modelled).collect();
        // As libbpf declares them, eBPF helpers are called at their numbers.
        let helper = |model: &Function| {
            let name = model.symbol.strip_prefix(MODEL_PREFIX)?;
            Some((BPF_HELPERS.iter().find(|helper| helper.1 == name)?.0, model.range.start))
        };
        program.models.extend(Vec::from_iter(program.functions.iter().filter_map(helper)));
        Ok(program)
    }

    /// The address of a function that can be called from outside.
    pub(crate) fn function(&self, name: &str) -> Result<u64, Error> {
        find(&self.functions, name).map(|function| function.range.start)
    }

    fn address_of(&self, symbol: &str) -> Option<u64> {
        let defined = self.functions.iter().find(|function| function.symbol == symbol);
        (defined.map(|function| function.range.start)).or_else(|| {
            Some(compile::UNDEFINED + self.undefined.iter().position(|name| name == symbol)? as u64)
        })
    }

    /// The symbol at that address, if no file defines it.
    pub(crate) fn undefined_at(&self, address: u64) -> Option<&str> {
        self.undefined.get(address.checked_sub(compile::UNDEFINED)? as usize).map(String::as_str)
    }

    /// The name of the function at that address, whether it is defined or not.
    pub(crate) fn name_at(&self, address: u64) -> Option<String> {
        let defined = self.functions.iter().find(|function| function.range.contains(&address));
        let helper =
            || BPF_HELPERS.iter().find(|helper| helper.0 == address).map(|helper| helper.1);
        let symbol = defined
            .map(|function| &function.symbol[..])
            .or(self.undefined_at(address))
            .or_else(helper)?;
        Some(printable(&demangle(symbol)))
    }

    pub(crate) fn may_alias(&self, one: TypeId, other: TypeId) -> bool {
        !self.has_strict_aliasing
            || self.types.may_hold(one, other)
            || self.types.may_hold(other, one)
    }

    /// Whether any function catches an exception.
    pub(crate) fn catches(&self) -> bool {
        self.address_of("__cxa_end_catch").is_some()
    }

    /// The range of the constant that contains `address`.
    pub(crate) fn table_at(&self, address: u64) -> Option<&Range<u64>> {
        self.tables.iter().find(|table| table.contains(&address))
    }

    pub(crate) fn is_stand_in(&self, address: u64) -> bool {
        self.stand_ins.contains(&address)
    }

    /// The user's own file and line for an instruction, or else its function.
    pub(crate) fn place(&self, address: u64) -> SourceLocation {
        let function = self.functions.iter().find(|function| function.range.contains(&address));
        // An instruction that was merged from several lines has no line, so use the nearest earlier
        // instruction that has one.
        let before = (function.map_or(address, |function| function.range.start)..=address).rev();
        let (file, line) = before
            .filter(|at| self.code.contains_key(at))
            .find_map(|at| self.line(at))
            .unwrap_or_default();
        SourceLocation {
            file,
            line,
            function: self.name_at(address).unwrap_or_else(|| format!("{address:#x}")),
        }
    }

    fn line(&self, address: u64) -> Option<(String, u32)> {
        let (mut frames, here) =
            (self.lines.find_frames(address).ok()?, std::env::current_dir().unwrap_or_default());
        let mut lines = std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| {
            let location = frame.location?;
            Some((Path::new(location.file?), location.line?))
        });
        let is_own = |file: &Path| {
            !["/rustc", "/usr/include", "/usr/lib", "/usr/bin"]
                .iter()
                .any(|start| file.starts_with(start))
        };
        let (file, line) = lines.find(|(file, _)| is_own(file))?;
        let short = [self.path.parent()?, &here]
            .into_iter()
            .find_map(|start| file.strip_prefix(start).ok());
        Some((printable(&short.unwrap_or(file).display().to_string()), line))
    }
}

/// Where in the source something is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) struct SourceLocation {
    /// Empty without debug information.
    file: String,
    pub(crate) line: u32,
    function: String,
}

impl std::fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.file.is_empty() {
            write!(f, "`{}`", self.function)
        } else {
            write!(f, "{}:{}", self.file, self.line)
        }
    }
}

/// The eBPF helpers that `support.c` models, with their numbers in `linux/bpf.h`.
const BPF_HELPERS: [(u64, &str); 9] = [
    (1, "bpf_map_lookup_elem"),
    (2, "bpf_map_update_elem"),
    (3, "bpf_map_delete_elem"),
    (5, "bpf_ktime_get_ns"),
    (7, "bpf_get_prandom_u32"),
    (8, "bpf_get_smp_processor_id"),
    (23, "bpf_redirect"),
    (44, "bpf_xdp_adjust_head"),
    (51, "bpf_redirect_map"),
];

fn functions(file: &object::File<'_>) -> Vec<Function> {
    let function = |symbol: object::Symbol<'_, '_>| {
        let range = symbol.address()..symbol.address() + symbol.size();
        // The linker makes hidden symbols local, but their callers may still be anywhere.
        let is_hidden = symbol
            .flags()
            .elf_visibility()
            .is_some_and(|visibility| visibility != object::elf::STV_DEFAULT);
        Some(Function {
            symbol: symbol.name().ok()?.to_owned(),
            range,
            is_global: symbol.is_global() || is_hidden,
        })
    };
    file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).filter_map(function).collect()
}

/// Finds a function by its symbol, or by the end of its name in the source.
fn find<'a>(functions: &'a [Function], name: &str) -> Result<&'a Function, Error> {
    let is_meant = |function: &&Function| {
        format!("::{}", demangle(&function.symbol)).ends_with(&format!("::{name}"))
    };
    let exact = functions.iter().find(|function| function.symbol == name);
    let meant: Vec<_> =
        exact.map_or_else(|| functions.iter().filter(is_meant).collect(), |only| vec![only]);
    let advice = "it must not be static, inline or generic, and in Rust it must be `pub`";
    Err(Error::Usage(match meant[..] {
        [only] if only.is_global => return Ok(only),
        [_] => format!("`{name}` cannot be called from outside: {advice}"),
        [] => {
            let is_own = |function: &&Function| {
                function.is_global && !function.symbol.starts_with("concord_")
            };
            let stand_in = functions
                .iter()
                .find(|function| function.symbol == "concord_start")
                .map_or(u64::MAX, |start| start.range.start);
            let own =
                functions.iter().filter(is_own).filter(|function| function.range.start < stand_in);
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
        let instructions = Vec::from_iter(Decoder::with_ip(
            64,
            bytes.unwrap_or_default(),
            range.start,
            DecoderOptions::NONE,
        ));
        let mut loops = loops::find(&instructions);
        code.extend(instructions.into_iter().map(|instruction| {
            (
                instruction.ip(),
                Code { body: loops.remove(&instruction.ip()), instruction, names: Vec::new() },
            )
        }));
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
