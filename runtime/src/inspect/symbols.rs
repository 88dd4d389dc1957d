//! Addresses of code, as functions and lines of source.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use concord_context::arch::loaded::file_at;

/// Unlike the executable's path, this leads to the running program even after an upgrade has replaced the file.
const EXECUTABLE: &str = "/proc/thread-self/exe";

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) function: String,
    /// A file and a line, if the program has debugging information.
    source: Option<String>,
}

impl Frame {
    fn new(symbol: &str, code: Option<&CodeInfo<'_>>) -> Self {
        let source =
            code.and_then(|code| Some(format!("{}:{}", code.to_path().display(), code.line?)));
        Self { function: demangle(symbol).unwrap_or_else(|| symbol.to_owned()), source }
    }

    /// For code that has no symbol.
    pub(super) fn unnamed(address: usize) -> Self {
        let (file, offset) = describe_file(address);
        Self { function: format!("{offset:#x} in {file}"), source: None }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.source.iter().try_for_each(|source| write!(f, " at {source}"))
    }
}

/// Dropping this frees the program's debugging information, which can take many megabytes.
pub(super) struct Symbols {
    symbolizer: Symbolizer,
    /// The kernel's path for each mapped file. It follows a file that is moved, and leads nowhere if the file has been
    /// replaced. The loader's path would lead to the new file, whose names are wrong.
    files: Vec<(Range<usize>, PathBuf)>,
    known: HashMap<usize, Option<Vec<Frame>>>,
}

impl Symbols {
    pub(super) fn new() -> Self {
        let maps = std::fs::read("/proc/thread-self/maps").unwrap_or_default();
        let executable = std::fs::read_link(EXECUTABLE).unwrap_or_default();
        let mappings = maps.split(|&byte| byte == b'\n').filter_map(parse_mapping);
        let replaced = (!executable.exists()).then_some(&*executable);
        let readable = |path| if Some(path) == replaced { Path::new(EXECUTABLE) } else { path };
        Self {
            symbolizer: Symbolizer::new(),
            files: mappings.map(|(addresses, path)| (addresses, readable(path).into())).collect(),
            known: HashMap::new(),
        }
    }

    /// The functions that have been inlined at `address`, from the innermost on, and last the one whose code holds it.
    /// `None` if it has no symbol.
    pub(super) fn frames_at(&mut self, address: usize) -> Option<Vec<Frame>> {
        if !self.known.contains_key(&address) {
            self.known.insert(address, self.look_up(address));
        }
        self.known[&address].clone()
    }

    fn look_up(&self, address: usize) -> Option<Vec<Frame>> {
        let (_, path) = self.files.iter().find(|(addresses, _)| addresses.contains(&address))?;
        let offset = Input::VirtOffset(file_at(address)?.1 as u64);
        let find = |debug_syms| {
            let file = Source::Elf(Elf { debug_syms, ..Elf::new(path) });
            self.symbolizer.symbolize_single(&file, offset)
        };
        // The table of symbols still serves if the debugging information is another version's, or cannot be read.
        let symbol = find(true).or_else(|_| find(false)).ok()?.into_sym()?;
        let inlined = symbol.inlined.iter().rev();
        let inlined = inlined.map(|call| Frame::new(&call.name, call.code_info.as_ref()));
        Some(inlined.chain([Frame::new(&symbol.name, symbol.code_info.as_deref())]).collect())
    }
}

/// The file that holds the code at `address`, in words, and the address that `addr2line` takes for it.
pub(super) fn describe_file(address: usize) -> (String, usize) {
    match file_at(address) {
        None => ("generated code".into(), address),
        Some((file, offset)) if file.is_empty() => ("the executable".into(), offset),
        Some(library) => library,
    }
}

/// A line of `maps` begins with the addresses, and ends with the path if a file is mapped there.
fn parse_mapping(line: &[u8]) -> Option<(Range<usize>, &Path)> {
    let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let numbers = str::from_utf8(fields).ok()?.split(['-', ' ']);
    let mut bounds = numbers.map_while(|number| usize::from_str_radix(number, 16).ok());
    Some((bounds.next()?..bounds.next()?, Path::new(OsStr::from_bytes(path))))
}

fn demangle(symbol: &str) -> Option<String> {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{name:#}"));
    }
    // A short name in C, such as `f`, would be demangled as a type.
    symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok())?
}
