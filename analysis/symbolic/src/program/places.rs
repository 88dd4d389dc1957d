//! Where in the source an instruction comes from.

use std::fs;
use std::path::Path;

use concord_analysis_interface::{demangle, printable};
use iced_x86::Instruction;

use super::Program;

/// The most characters of a line of source that are quoted.
const MAX_QUOTED: usize = 48;

/// What lets a reader find some code.
pub(crate) struct Description {
    pub(crate) words: String,
    pub(crate) line: u32,
    /// Its function, if its line is not in the user's files.
    pub(crate) library_function: Option<String>,
}

struct Frame<'a> {
    function: String,
    file: &'a Path,
    line: u32,
    column: u32,
}

impl Program {
    /// The function's symbol and the offset in it, as a debugger takes them.
    pub(crate) fn code_place(&self, address: u64) -> String {
        match self.function_at(address) {
            Some(function) => format!("{}+{:#x}", function.symbol, address - function.range.start),
            None => format!("{address:#x}"),
        }
    }

    /// Describes the loop with this head by its last test.
    pub(crate) fn describe_loop(&self, head: u64) -> Description {
        let body = self.code.get(&head).and_then(|code| code.body.as_deref());
        let is_test = |at: &&u64| {
            let jump = self.code[at].instruction;
            let is_inside = |to| body.is_some_and(|body| body.contains(&to));
            jump.is_jcc_short_or_near()
                && !(is_inside(jump.next_ip()) && is_inside(jump.near_branch_target()))
        };
        let last = body.into_iter().flatten().filter(is_test).max();
        self.describe(*last.unwrap_or(&head), &[head])
    }

    /// Describes a branch by the function in which its sides part.
    pub(crate) fn describe_branch(&self, address: u64) -> Description {
        let jump = self
            .code
            .get(&address)
            .map(|code| code.instruction)
            .filter(Instruction::is_jcc_short_or_near);
        self.describe(
            address,
            &Vec::from_iter(
                jump.into_iter().flat_map(|jump| [jump.next_ip(), jump.near_branch_target()]),
            ),
        )
    }

    /// Describes an instruction by the innermost inlined function that it shares with `others`. That
    /// leaves out helpers such as a comparison, which say nothing of what the code is doing.
    pub(crate) fn describe(&self, address: u64, others: &[u64]) -> Description {
        let frames = self.frames(address);
        let shared = |&other: &u64| {
            let theirs = self.frames(other);
            frames
                .iter()
                .zip(&theirs)
                .take_while(|(own, theirs)| own.function == theirs.function)
                .count()
        };
        let depth = others.iter().map(shared).max().unwrap_or(frames.len()).max(1);
        let Some(Frame { function, file, line, column }) = frames.get(depth - 1) else {
            let words = printable(&self.code_place(address));
            return Description { words, line: 0, library_function: self.name_at(address) };
        };
        let function = function.rsplit("::").next().unwrap_or_default().trim_start_matches("_M_");
        let name = file.file_name().unwrap_or_default().display();
        let quote =
            quote(file, *line, *column).map(|text| format!(" `{text}`")).unwrap_or_default();
        let library_function = (!is_own(file)).then(|| function.to_owned());
        Description {
            words: printable(&format!("{name}:{line}{quote}")),
            line: *line,
            library_function,
        }
    }

    /// The functions that an instruction is in, from the outermost.
    fn frames(&self, address: u64) -> Vec<Frame<'_>> {
        let at = |address| {
            let (mut found, mut frames) = (self.lines.find_frames(address).ok()?, Vec::new());
            while let Some(frame) = found.next().ok()? {
                let (function, location) =
                    (demangle(&frame.function?.raw_name().ok()?), frame.location?);
                let (file, column) = (Path::new(location.file?), location.column.unwrap_or(1));
                frames.insert(0, Frame { function, file, line: location.line?, column });
            }
            Some(frames)
        };
        self.earlier(address).find_map(at).unwrap_or_default()
    }

    /// The instruction and those before it in its function. One that was merged from several lines
    /// has no line, so the nearest earlier one that has a line stands for it.
    fn earlier(&self, address: u64) -> impl Iterator<Item = u64> {
        let start = self.function_at(address).map_or(address, |function| function.range.start);
        (start..=address).rev().filter(|at| self.code.contains_key(at))
    }

    /// The user's own file and line for an instruction, or else its function.
    pub(crate) fn place(&self, address: u64) -> SourceLocation {
        let (file, line) = self.earlier(address).find_map(|at| self.line(at)).unwrap_or_default();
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

fn is_own(file: &Path) -> bool {
    !["/rustc", "/rust", "/usr/include", "/usr/lib", "/usr/bin"]
        .iter()
        .any(|start| file.starts_with(start))
}

/// The statement at a place in a source file, or the head of an `if` or a loop there.
fn quote(file: &Path, line: u32, column: u32) -> Option<String> {
    let source = fs::read(file).ok()?;
    let line = source.split(|&byte| byte == b'\n').nth(line.checked_sub(1)? as usize)?;
    let (mut depth, mut start, mut end) = (0, 0, line.len());
    for (at, &byte) in line.iter().enumerate() {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        let ends_head = matches!(line[at..], [b')', b' ', next, ..] if next.is_ascii_alphabetic());
        if depth <= 0 && (ends_head || b";{}".contains(&byte)) {
            if at + 1 >= column as usize {
                end = at + usize::from(ends_head);
                break;
            }
            start = at + 1;
        }
    }
    let text = String::from_utf8_lossy(line[start..end].trim_ascii());
    let more = if text.chars().count() > MAX_QUOTED { "..." } else { "" };
    (!text.is_empty()).then(|| String::from_iter(text.chars().take(MAX_QUOTED)) + more)
}
