//! Which columns a trace has.

use std::path::Path;

use concord_base::Nanos;

use super::lines::Lines;
use crate::{Error, spelling};

const VERSION: &str = "1";
/// How far down the header may be, below titles and comments.
const MAX_PREAMBLE_LINES: usize = 100;
/// A line with more cells than this is a damaged row, not a title.
const MAX_TITLE_CELLS: usize = 3;
pub(super) const TWITTER_COLUMNS: usize = 7;

/// In the order of [`Columns`]' fields. Each column's first name is the documented one.
const NAMES: [&[&str]; 7] = [
    &["time", "timestamp", "arrival"],
    &["service_time", "service", "work"],
    &["class"],
    &["op", "operation"],
    &["key"],
    &["size", "value_size"],
    &["length"],
];

pub(super) enum Layout {
    Own(Box<Columns>),
    /// Timestamp, key, key size, value size, client, operation and time to live (Yang et al., 2020).
    Twitter,
}

pub(super) struct Columns {
    pub(super) time: Option<Column>,
    pub(super) service_time: Option<Column>,
    pub(super) class: Option<Column>,
    pub(super) op: Option<Column>,
    pub(super) key: Option<Column>,
    pub(super) size: Option<Column>,
    pub(super) length: Option<Column>,
    pub(super) count: usize,
    /// The headings that mean nothing here.
    pub(super) ignored: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Column {
    pub(super) index: usize,
    /// What a bare number counts, if the header says.
    pub(super) unit: Option<Nanos>,
}

/// Whether a file starts with rows of cells, and not with settings.
pub(in crate::workload) fn is_likely(path: &Path) -> bool {
    let Ok(mut lines) = Lines::open(path) else { return false };
    for _ in 0..MAX_PREAMBLE_LINES {
        match lines.advance() {
            Ok(true) if lines.len() == 0 || matches!(lines.cell(0), [b'#' | b'!', ..]) => {}
            Ok(true) if lines.cell(0).starts_with(b"sep=") => return true,
            Ok(true) if lines.cell(0).contains(&b'=') => return false,
            Ok(true) => {
                lines.guess_delimiter();
                if lines.len() > 1 && !lines.cell(1).contains(&b'=') {
                    return true;
                }
            }
            Ok(false) => return false,
            // The file is compressed or has a very long line, so it is not a settings file.
            Err(_) => return true,
        }
    }
    false
}

impl Layout {
    /// Reads to the header, or to the first row if there is none. The flag is true if it stopped at
    /// a row.
    pub(super) fn find(lines: &mut Lines) -> Result<(Self, bool), Error> {
        let mut first_fault = None;
        for _ in 0..MAX_PREAMBLE_LINES {
            if !lines.advance()? {
                break;
            }
            if lines.is_blank_or_comment() {
                check_version(lines)?;
                continue;
            }
            lines.guess_delimiter();
            let is_number = |index| lines.text(index).is_ok_and(|text| text.parse::<f64>().is_ok());
            if lines.len() >= TWITTER_COLUMNS && is_number(0) {
                return Ok((Self::Twitter, true));
            }
            if lines.len() == TWITTER_COLUMNS
                && lines.cell(TWITTER_COLUMNS - 1).eq_ignore_ascii_case(b"ttl")
            {
                return Ok((Self::Twitter, false));
            }
            match Columns::of_header(lines) {
                Ok(columns) => return Ok((Self::Own(columns.into()), false)),
                // A line with a known column is a faulty header. A line with none may be a title.
                Err(why)
                    if (0..lines.len())
                        .any(|index| matches!(column_at(lines, index), Ok(Some(_)))) =>
                {
                    return Err(lines.error(why));
                }
                Err(why) => {
                    let fault = lines.error(format!("a trace starts with a header, or has Twitter's {TWITTER_COLUMNS} columns ({why})"));
                    if lines.len() > MAX_TITLE_CELLS {
                        return Err(fault);
                    }
                    first_fault.get_or_insert(fault);
                }
            }
        }
        Err(first_fault.unwrap_or_else(|| lines.error("the trace is empty")))
    }

    pub(super) fn check_requests(&self) -> Result<(), &'static str> {
        let Self::Own(columns) = self else { return Ok(()) };
        match **columns {
            Columns {
                service_time: Some(_),
                op: None,
                key: None,
                size: None,
                length: None,
                ..
            }
            | Columns { service_time: None, op: Some(_), key: Some(_), .. } => Ok(()),
            _ => Err("a workload's trace has either the column `service_time`, or `op` and `key`"),
        }
    }

    pub(super) fn check_times(&self) -> Result<(), &'static str> {
        match self {
            Self::Own(columns) if columns.time.is_none() => Err("arrivals need the column `time`"),
            _ => Ok(()),
        }
    }

    pub(super) fn ignored(&self) -> &[String] {
        if let Self::Own(columns) = self { &columns.ignored } else { &[] }
    }
}

fn check_version(lines: &Lines) -> Result<(), Error> {
    let comment = lines.text(0).unwrap_or_default().trim_start_matches(['#', ' ']);
    match comment.strip_prefix("version").map(|rest| rest.trim_matches([' ', ':', '=', ';'])) {
        Some(other) if other != VERSION && other.parse::<u32>().is_ok() => {
            Err(lines.error(format!("this release reads version {VERSION}, not {other}")))
        }
        _ => Ok(()),
    }
}

impl Columns {
    fn of_header(lines: &Lines) -> Result<Self, String> {
        let (mut columns, mut ignored) = ([None; NAMES.len()], Vec::new());
        for index in (0..lines.len()).filter(|&index| !lines.cell(index).is_empty()) {
            let Some((kind, column)) = column_at(lines, index)? else {
                ignored.push(lines.text(index)?.to_owned());
                continue;
            };
            if columns[kind].replace(column).is_some() {
                return Err(format!("there are two columns `{}`", NAMES[kind][0]));
            }
        }
        if columns.iter().all(Option::is_none) {
            return Err(format!(
                "this line names none of {}",
                NAMES.map(|names| names[0]).join(", ")
            ));
        }
        let [time, service_time, class, op, key, size, length] = columns;
        Ok(Self { time, service_time, class, op, key, size, length, count: lines.width, ignored })
    }
}

/// Reads a heading such as `class`, `time_us` or `Service time (µs)`. Gives its place in [`NAMES`] too, if it has one.
fn column_at(lines: &Lines, index: usize) -> Result<Option<(usize, Column)>, String> {
    let heading = lines.text(index)?;
    let lowercase = heading.to_lowercase();
    let mut words: Vec<_> =
        lowercase.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let unit = words
        .last()
        .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
        .and_then(|word| format!("1{word}").parse().ok());
    words.pop_if(|word| unit.is_some() || *word == "bytes");
    let name = words.join("_");
    if let Some(kind) = NAMES.iter().position(|names| names.contains(&&*name)) {
        return Ok(Some((kind, Column { index, unit })));
    }
    // Too many words are one letter from `op` or `key`, and a trace that lacks either is refused anyway.
    let known = NAMES.iter().flat_map(|names| names.iter().copied()).filter(|name| name.len() > 3);
    match spelling::misspelt(&name, known) {
        Some(meant) => {
            Err(format!("unknown column `{heading}`: did you mean `{meant}`? If not, rename it"))
        }
        None => Ok(None),
    }
}
