//! Exact counts for each request, from Valgrind's Callgrind.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use concord_loadgen::ServerCommand;

use crate::Error;

const OUTPUT_PREFIX: &str = "callgrind.";
const LOG: &str = "valgrind.log";
const LOG_LINES: usize = 12;
/// The server itself tells Callgrind when to instrument, collect and dump. Callgrind counts
/// accesses only when it simulates caches. Their sizes are given, so that it need not detect the
/// machine's.
const FLAGS: &str = "--tool=callgrind --quiet --vgdb=no --trace-children=yes --instr-atstart=no --collect-atstart=no \
    --combine-dumps=yes --dump-line=no --cache-sim=yes --I1=32768,2,64 --D1=32768,2,64 --LL=1048576,2,64";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) instructions: u64,
    pub(crate) accesses: u64,
}

pub(crate) fn check_installed() -> Result<(), Error> {
    Command::new("valgrind").arg("--version").output().map(drop).map_err(|why| {
        Error::Usage(format!("counting instructions takes Valgrind, which cannot be run ({why}): install it, or choose --metric time"))
    })
}

pub(crate) fn command(server: &ServerCommand, directory: &Path) -> ServerCommand {
    let directory = directory.to_string_lossy().replace('%', "%%");
    let files = [
        format!("--callgrind-out-file={directory}/{OUTPUT_PREFIX}%p"),
        format!("--log-file={directory}/{LOG}"),
    ];
    server.under(
        ["valgrind"]
            .into_iter()
            .chain(FLAGS.split_whitespace())
            .chain(files.iter().map(String::as_str)),
    )
}

/// Adds the end of Valgrind's log to the error of a server that failed under it.
pub(crate) fn explain(
    error: concord_loadgen::Error,
    server: &ServerCommand,
    directory: &Path,
) -> Error {
    let concord_loadgen::Error::Server { problem, .. } = error else { return error.into() };
    let log = std::fs::read(directory.join(LOG)).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> =
        log.lines().filter(|line| !line.starts_with("###") && !line.starts_with("--")).collect();
    let problem = format!(
        "{problem}, but only under Valgrind, which lacks AVX-512 and may lack DWARF 5. Build without those, or choose \
         --metric time.\n{}",
        lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
    );
    Error::Recording { server: server.to_string(), problem }
}

/// The totals of each recorded request. Every file is read, because a script that starts the server
/// leaves a file too, with no totals.
pub(crate) fn read(directory: &Path) -> io::Result<Vec<Totals>> {
    let mut all = Vec::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(OUTPUT_PREFIX) {
            all.extend(parse(BufReader::new(File::open(entry.path())?))?);
        }
    }
    Ok(all)
}

/// A `totals:` line starts with instructions, reads and writes. Callgrind omits trailing zeros.
fn parse(file: impl BufRead) -> io::Result<Vec<Totals>> {
    let (mut all, mut is_requested) = (Vec::new(), false);
    for line in file.split(b'\n') {
        let line = line?;
        if let Some(trigger) = line.strip_prefix(b"desc: Trigger: ") {
            is_requested = trigger.starts_with(b"Client Request");
        } else if let Some(figures) = line.strip_prefix(b"totals:").filter(|_| is_requested) {
            let figures = String::from_utf8_lossy(figures);
            let mut figures = figures.split_whitespace().map(str::parse::<u64>);
            let mut next = || figures.next().unwrap_or(Ok(0)).map_err(io::Error::other);
            all.push(Totals { instructions: next()?, accesses: next()? + next()? });
        }
    }
    Ok(all)
}
