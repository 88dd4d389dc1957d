//! Return addresses, as functions and lines of source.

use std::collections::HashMap;
use std::fmt;

/// The runtime's frames that lie inside the application's, and those that lie around them.
const INNER: [&str; 1] = ["concord_context::"];
const OUTER: [&str; 7] = [
    "concord::server::",
    "concord::body::",
    "concord::embed::",
    "concord_c::",
    "concord_context::failure::",
    "concord_context::arch::foreign::",
    "concord_context::state::run",
];

pub(super) struct Frame {
    pub(super) function: String,
    /// A file and a line, if the program has debugging information.
    source: Option<String>,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.source.iter().try_for_each(|source| write!(f, " at {source}"))
    }
}

/// Dropping this frees the program's debugging information, which can take many megabytes.
#[derive(Default)]
pub(super) struct Symbols(HashMap<usize, Vec<Frame>>);

impl Symbols {
    /// One line for each of the application's functions, from the innermost on.
    pub(super) fn describe_stack(&mut self, addresses: &[usize]) -> Vec<String> {
        for &address in addresses {
            self.0.entry(address).or_insert_with(|| {
                let unknown = || vec![Frame { function: format!("{address:#x}"), source: None }];
                Some(resolve(address)).filter(|frames| !frames.is_empty()).unwrap_or_else(unknown)
            });
        }
        let frames: Vec<_> = addresses.iter().flat_map(|address| &self.0[address]).collect();
        let is_in = |frame: &Frame, crates: &[&str]| {
            crates.iter().any(|name| frame.function.trim_start_matches('<').starts_with(name))
        };
        let end = frames.iter().position(|frame| is_in(frame, &OUTER)).unwrap_or(frames.len());
        let start =
            frames[..end].iter().rposition(|frame| is_in(frame, &INNER)).map_or(0, |last| last + 1);
        frames[start..end].iter().map(ToString::to_string).collect()
    }

    /// The function whose code holds the address, whatever has been inlined there.
    pub(super) fn describe_function(&mut self, address: usize) -> Option<Frame> {
        resolve(address).pop()
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        backtrace::clear_symbol_cache();
    }
}

/// Several frames if functions have been inlined there, and none if it has no symbol.
fn resolve(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    backtrace::resolve(std::ptr::with_exposed_provenance_mut(address), |symbol| {
        let source = symbol
            .filename()
            .zip(symbol.lineno())
            .map(|(file, line)| format!("{}:{line}", file.display()));
        // A short name in C, such as `f`, would be demangled as a type.
        let readable = |name: backtrace::SymbolName<'_>| match name.as_str() {
            Some(plain) if !plain.starts_with('_') => plain.to_owned(),
            _ => format!("{name:#}"),
        };
        frames.extend(symbol.name().map(|name| Frame { function: readable(name), source }));
    });
    frames
}
