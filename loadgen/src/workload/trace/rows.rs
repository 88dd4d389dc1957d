//! A trace's rows, one at a time.

use std::path::Path;

use concord_base::Nanos;

use super::layout::{Column, Columns, Layout, TWITTER_COLUMNS};
use super::lines::Lines;
use super::{CHANGED, SECOND};
use crate::Error;
use crate::workload::{
    DEFAULT_VALUE_BYTES, MAX_KEY_BYTES, MAX_SCAN_LENGTH, MAX_VALUE_BYTES, MAX_WORK, Verb,
};

/// Centuries from now, and within what `Nanos` holds.
const MAX_TIMESTAMP_S: u64 = 10_000_000_000;

/// Memcached's operations, with the class and the verb that stand for each.
const TWITTER_OPERATIONS: [(&[&str], &str, Verb); 3] = [
    (&["get", "gets"], "GET", Verb::Get),
    (&["set", "add", "replace", "cas", "append", "prepend", "incr", "decr"], "SET", Verb::Put),
    (&["delete"], "DELETE", Verb::Delete),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::workload) struct Row {
    pub(super) time: Nanos,
    pub(in crate::workload) class: String,
    /// `None` for synthetic work.
    pub(in crate::workload) verb: Option<Verb>,
    pub(in crate::workload) key: Vec<u8>,
    /// Nanoseconds of work, the size of the value, or the length of a scan.
    pub(in crate::workload) amount: u64,
}

impl Row {
    /// Whether it is a read that found a value when the trace was made.
    pub(super) fn is_hit(&self) -> bool {
        self.verb == Some(Verb::Get) && self.amount > 0
    }
}

pub(in crate::workload) struct Rows {
    lines: Lines,
    pub(super) layout: Layout,
    /// Whether the present line is a row that has yet to be read.
    is_at_row: bool,
    pub(in crate::workload) row: Row,
}

impl Rows {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let mut lines = Lines::open(path)?;
        let (layout, is_at_row) = Layout::find(&mut lines)?;
        Ok(Self { lines, layout, is_at_row, row: Row::default() })
    }

    /// Says whether there was another row.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        while !std::mem::take(&mut self.is_at_row) {
            if !self.lines.advance()? {
                return Ok(false);
            }
            self.is_at_row = !self.lines.is_blank_or_comment();
        }
        self.row.class.clear();
        self.row.key.clear();
        match &self.layout {
            Layout::Own(columns) => read_own(&self.lines, columns, &mut self.row),
            Layout::Twitter => read_twitter(&self.lines, &mut self.row),
        }
        .map_err(|why| self.error(why))?;
        Ok(true)
    }

    /// Moves to the next row, or from the last row to the first.
    pub(in crate::workload) fn advance_cyclically(&mut self) -> Result<(), Error> {
        if !self.advance()? {
            *self = Self::open(self.lines.path())?;
            self.advance()?.then_some(()).ok_or_else(|| self.error(CHANGED))?;
        }
        Ok(())
    }

    pub(in crate::workload) fn error(&self, message: impl ToString) -> Error {
        self.lines.error(message)
    }
}

fn read_own(lines: &Lines, columns: &Columns, row: &mut Row) -> Result<(), String> {
    if lines.len() > columns.count {
        return Err(format!(
            "this row has {} cells, and the header {}",
            lines.len(),
            columns.count
        ));
    }
    let filled =
        |column: Option<Column>| column.filter(|column| !lines.cell(column.index).is_empty());
    row.time = columns.time.map_or(Ok(Nanos::ZERO), |column| time(lines, column, "time"))?;
    if let Some(column) = columns.service_time {
        row.amount = time(lines, column, "service_time")?.0;
        if row.amount > MAX_WORK.0 {
            return Err(format!("a service time is at most {MAX_WORK}"));
        }
    }
    if let Some((op, key)) = columns.op.zip(columns.key) {
        let verb = Verb::named(lines.text(op.index)?)?;
        row.amount = match (verb, filled(columns.size), filled(columns.length)) {
            (Verb::ReadModifyWrite, ..) => {
                return Err("in a trace, write this as a get and then a put".to_owned());
            }
            (Verb::Scan, _, Some(length)) => {
                number(lines, length.index, "length", MAX_SCAN_LENGTH)?
            }
            (Verb::Scan, _, None) => return Err("a scan needs a `length`".to_owned()),
            (_, Some(size), _) => number(lines, size.index, "size", MAX_VALUE_BYTES)?,
            (_, None, _) => DEFAULT_VALUE_BYTES,
        };
        row.verb = Some(verb);
        row.key.extend_from_slice(lines.cell(key.index));
        check_key(&row.key)?;
    }
    match (filled(columns.class), row.verb) {
        (Some(column), _) => row.class.push_str(lines.text(column.index)?),
        (None, Some(verb)) => row.class.extend(verb.name().chars().map(|c| c.to_ascii_uppercase())),
        (None, None) => row.class.push_str("work"),
    }
    Ok(())
}

fn read_twitter(lines: &Lines, row: &mut Row) -> Result<(), String> {
    // A key may hold the delimiter, and is not quoted then.
    let Some(extra) = lines.len().checked_sub(TWITTER_COLUMNS) else {
        return Err(format!(
            "this row has {} cells, and Twitter's have {TWITTER_COLUMNS}",
            lines.len()
        ));
    };
    row.time = SECOND * number(lines, 0, "timestamp in seconds", MAX_TIMESTAMP_S)?;
    for index in 1..=1 + extra {
        row.key.extend((index > 1).then_some(lines.delimiter));
        row.key.extend_from_slice(lines.cell(index));
    }
    check_key(&row.key)?;
    // Anonymising made some keys shorter.
    let key_size = number(lines, 2 + extra, "key size", MAX_KEY_BYTES)?;
    row.key.resize(row.key.len().max(key_size as usize), b'_');
    row.amount = number(lines, 3 + extra, "value size", MAX_VALUE_BYTES)?;
    let operation = lines.text(5 + extra)?;
    let is_it = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(operation));
    let Some(&(_, class, verb)) = TWITTER_OPERATIONS.iter().find(|(names, ..)| is_it(names)) else {
        let known = TWITTER_OPERATIONS.iter().flat_map(|(names, ..)| names.iter().copied());
        return Err(format!(
            "there is no operation `{operation}`: {}",
            crate::spelling::hint(operation, known)
        ));
    };
    row.class.push_str(class);
    row.verb = Some(verb);
    Ok(())
}

fn check_key(key: &[u8]) -> Result<(), String> {
    let is_good = (1..=MAX_KEY_BYTES).contains(&(key.len() as u64));
    if is_good { Ok(()) } else { Err(format!("a key has from 1 to {MAX_KEY_BYTES} bytes")) }
}

fn number(lines: &Lines, index: usize, name: &str, most: u64) -> Result<u64, String> {
    let text = lines.text(index)?;
    let number =
        text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|&number| number <= most);
    number.ok_or_else(|| format!("the {name} is a whole number from 0 to {most}, not `{text}`"))
}

fn time(lines: &Lines, column: Column, name: &str) -> Result<Nanos, String> {
    let mut text = std::borrow::Cow::from(lines.text(column.index)?);
    // Spreadsheets that separate cells with semicolons write decimal commas, and points between thousands.
    if lines.delimiter == b';' && may_be_thousands(&text) {
        return Err(format!(
            "in `{name}`, `{text}` is ambiguous between semicolons: write `{}` or `{}`",
            text.replace('.', ""),
            text.replace('.', ",")
        ));
    }
    if lines.delimiter == b';' && text.contains(',') {
        text = text.replace(',', ".").into();
    }
    // As a float, a time since 1970 is only good to a quarter of a microsecond.
    let exact = text.parse::<u64>().ok().zip(column.unit);
    if let Some(nanos) = exact.and_then(|(count, unit)| count.checked_mul(unit.0)) {
        return Ok(Nanos(nanos));
    }
    match (text.parse::<f64>(), column.unit) {
        _ if text.is_empty() => Err(format!("this row has no `{name}`")),
        (Ok(number), Some(unit)) if (0.0..1e19).contains(&(number * unit.0 as f64)) => {
            Ok(Nanos((number * unit.0 as f64).round() as u64))
        }
        _ if text.contains(',') => Err(format!(
            "in `{name}`, `{text}` has a comma: use a decimal point, and nothing between thousands"
        )),
        (Ok(0.0), None) => Ok(Nanos::ZERO),
        (Ok(0.0..), None) => {
            Err(format!("`{text}` has no unit: write `{text}us`, or name the column `{name}_us`"))
        }
        _ => text.parse().map_err(|why| format!("in `{name}`, {why}")),
    }
}

/// Whether it is like `1.200`.
fn may_be_thousands(text: &str) -> bool {
    text.split_once('.').is_some_and(|(high, low)| {
        (1..=3).contains(&high.len())
            && !high.starts_with('0')
            && low.len() == 3
            && high.bytes().chain(low.bytes()).all(|byte| byte.is_ascii_digit())
    })
}
