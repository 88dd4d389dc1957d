//! The lines of a CSV file, as spreadsheets save them, cut into cells.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use concord_text::text_file::{self, Decoded, NOT_UTF8};

use crate::Error;

const MAX_LINE_BYTES: usize = 64 << 10;
/// Small, because a run waits for each read.
const READ_BYTES: usize = 8 << 10;
const DELIMITERS: [u8; 4] = *b"|\t;,";
/// How zstd's and gzip's files start.
const COMPRESSED: [&[u8]; 2] = [b"\x28\xb5\x2f\xfd", b"\x1f\x8b"];

pub(super) struct Lines {
    path: PathBuf,
    source: BufReader<Decoded>,
    number: usize,
    follows_return: bool,
    line: Vec<u8>,
    pub(super) delimiter: u8,
    splitter: csv_core::Reader,
    /// The cells, one after another, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// How many cells there are, with the empty ones at the end.
    pub(super) width: usize,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            if !path.metadata()?.is_file() {
                return Err(io::Error::other(
                    "a trace must be a regular file, as it is read more than once",
                ));
            }
            let mut source = BufReader::with_capacity(READ_BYTES, text_file::open(path)?);
            source.fill_buf()?;
            Ok(source)
        };
        Ok(Self {
            path: path.to_owned(),
            source: open().map_err(|why| Error::in_file(path, None, why))?,
            number: 0,
            follows_return: false,
            line: Vec::new(),
            delimiter: b',',
            splitter: csv_core::Reader::new(),
            bytes: Vec::new(),
            ends: Vec::new(),
            width: 0,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Moves to the next line, whatever it holds. Says whether there was one.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.number += 1;
        let has_line = self.read_line().map_err(|why| self.error(why))?;
        self.number -= usize::from(!has_line && self.number > 1);
        if self.number == 1 && COMPRESSED.iter().any(|start| self.line.starts_with(start)) {
            return Err(self.error("the trace is compressed: unpack it first"));
        }
        self.split();
        Ok(has_line)
    }

    fn read_line(&mut self) -> io::Result<bool> {
        while self.line.len() <= MAX_LINE_BYTES {
            let buffer = self.source.fill_buf()?;
            if std::mem::take(&mut self.follows_return) && buffer.starts_with(b"\n") {
                self.source.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
            let len = end.unwrap_or(buffer.len());
            self.line.extend_from_slice(&buffer[..len]);
            self.follows_return = buffer.get(len) == Some(&b'\r');
            self.source.consume(len + usize::from(end.is_some()));
            if end.is_some() || len == 0 {
                return Ok(end.is_some() || !self.line.is_empty());
            }
        }
        Err(io::Error::other(format!("a line has at most {} KiB", MAX_LINE_BYTES >> 10)))
    }

    /// From this line on, cells end at whichever delimiter this line has most of.
    pub(super) fn guess_delimiter(&mut self) {
        let count = |delimiter: &u8| self.line.iter().filter(|byte| *byte == delimiter).count();
        self.delimiter = DELIMITERS.into_iter().max_by_key(count).expect("there are delimiters");
        self.splitter = csv_core::ReaderBuilder::new().delimiter(self.delimiter).build();
        self.split();
    }

    fn split(&mut self) {
        self.bytes.resize(self.line.len() + 1, 0);
        self.ends.resize(self.line.len() + 2, 0);
        self.splitter.reset();
        let (_, _, used, cells) =
            self.splitter.read_record(&self.line, &mut self.bytes, &mut self.ends);
        let (.., last) =
            self.splitter.read_record(&[], &mut self.bytes[used..], &mut self.ends[cells..]);
        self.width = cells + last;
        self.ends.truncate(self.width);
        while self.len() > 0 && self.cell(self.len() - 1).is_empty() {
            self.ends.pop();
        }
    }

    /// How many cells there are, up to the last that is not empty.
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// The cell, without spaces around it. It is empty if `index` is past the last cell.
    pub(super) fn cell(&self, index: usize) -> &[u8] {
        let Some(&end) = self.ends.get(index) else { return &[] };
        self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..end].trim_ascii()
    }

    pub(super) fn text(&self, index: usize) -> Result<&str, String> {
        str::from_utf8(self.cell(index)).map(str::trim).map_err(|_| NOT_UTF8.to_owned())
    }

    /// A row may start with `#` too: a spreadsheet's errors do, and some keys.
    pub(super) fn is_blank_or_comment(&self) -> bool {
        self.len() == 0
            || self.line.starts_with(b"# ")
            || self.len() == 1 && self.line.starts_with(b"#")
    }

    pub(super) fn error(&self, message: impl ToString) -> Error {
        Error::in_file(&self.path, Some(self.number), message)
    }
}
