//! Where results go. Standard output holds the result and nothing else.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use concord_loadgen::Error;
use concord_loadgen::report::Results;
use serde::Serialize;

use crate::arguments::usage;

pub(crate) const OUTPUT: &str = "Output";

#[derive(clap::Args)]
pub(crate) struct OutputArgs {
    /// Print one JSON object instead of tables
    #[arg(long, help_heading = OUTPUT)]
    json: bool,

    /// Write a row for each class of each run
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    csv: Option<PathBuf>,

    /// Write a web page with plots
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    report: Option<PathBuf>,
}

pub(crate) struct Output {
    json: bool,
    csv: Option<ReservedFile>,
    page: Option<ReservedFile>,
    /// The files that this command already reads or writes, which no further output may overwrite.
    taken: Vec<PathBuf>,
}

/// An output file. It is opened before a run, so that a bad path fails early, but keeps its old contents
/// until there is a result.
pub(crate) struct ReservedFile {
    path: PathBuf,
    file: File,
    is_new: bool,
}

impl OutputArgs {
    pub(crate) fn open<'a>(&self, inputs: impl Iterator<Item = &'a Path>) -> Result<Output, Error> {
        let mut output = Output { json: self.json, ..Output::beside(inputs) };
        output.csv = self.csv.clone().map(|path| output.reserve(path)).transpose()?;
        output.page = self.report.clone().map(|path| output.reserve(path)).transpose()?;
        Ok(output)
    }
}

impl Output {
    /// An output that will not overwrite `inputs`.
    pub(crate) fn beside<'a>(inputs: impl Iterator<Item = &'a Path>) -> Self {
        Self {
            json: false,
            csv: None,
            page: None,
            taken: inputs.filter_map(|path| path.canonicalize().ok()).collect(),
        }
    }

    pub(crate) fn reserve(&mut self, path: PathBuf) -> Result<ReservedFile, Error> {
        let refuse = |why: &dyn Display| usage(format!("cannot write {}: {why}", path.display()));
        if path.canonicalize().is_ok_and(|real| real.is_file() && self.taken.contains(&real)) {
            return Err(refuse(&"this command already reads or writes it"));
        }
        let is_new = path.symlink_metadata().is_err();
        let file =
            File::options().append(true).create(true).open(&path).map_err(|why| refuse(&why))?;
        self.taken.extend(path.canonicalize());
        Ok(ReservedFile { path, file, is_new })
    }

    /// Prints the report and writes the files. If one of them fails, the others are still written.
    pub(crate) fn write(
        self,
        report: &(impl Display + Serialize),
        results: &Results,
    ) -> anyhow::Result<()> {
        let printed = print_report(report, self.json);
        let csv = self.csv.map_or(Ok(()), |file| file.write(&results.csv()));
        let page = self.page.map_or(Ok(()), |file| file.write(&results.html()));
        printed.and(csv).and(page)
    }
}

impl ReservedFile {
    pub(crate) fn write(mut self, contents: &str) -> anyhow::Result<()> {
        // Only an ordinary file is truncated. A pipe cannot be, and a file behind a path such as /dev/stdout
        // may hold other output.
        let is_stream = !self.path.is_file()
            || ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
                .iter()
                .any(|start| self.path.starts_with(start));
        let emptied = if !is_stream { self.file.set_len(0) } else { Ok(()) };
        let written = emptied.and_then(|()| self.file.write_all(contents.as_bytes()));
        self.is_new &= written.is_err();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for ReservedFile {
    fn drop(&mut self) {
        if self.is_new {
            // If removing it fails, only an empty file is left.
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub(crate) fn print_report(report: &(impl Display + Serialize), json: bool) -> anyhow::Result<()> {
    if json { print(serde_json::to_string_pretty(report)? + "\n") } else { print(report) }
}

/// Prints to standard output. It is no error if the reader, such as `head`, has closed the pipe.
pub(crate) fn print(text: impl Display) -> anyhow::Result<()> {
    match write!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}
