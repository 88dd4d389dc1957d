//! Resuming writes after one has failed, as on a full disk.
//!
//! Only reopening clears LevelDB's error. It also gets rid of a log that ends in half a record: LevelDB turns
//! the whole records into a table, and starts a new log. That needs room on the disk, and a database that
//! fails to open serves no reads. So the old one stays open until a trial allocation shows that there is
//! room.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Weak;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use super::Store;
use super::commit::Failure;
use super::directory::{file_names, log_number};

/// The time before an attempt doubles with each, within these bounds. There may be room to reopen but not for the
/// compaction that failed, and each reopening holds requests up.
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(4);
/// Once writes have worked for this long, the next failure starts with the shortest delay again.
const HEALTHY: Duration = Duration::from_secs(10);

/// A table may be twice as large as the log that it is made from, because its index may repeat every key.
const TABLE_BYTES_PER_LOG_BYTE: u64 = 2;
/// Extra room, for the few bytes that a table adds to each entry and for the first writes after reopening.
const SPARE_BYTES: u64 = 1 << 20;
/// Besides its tables, opening makes a log, a manifest, `CURRENT` and `LOG`.
const SMALL_FILES: usize = 4;

/// Runs on a thread of its own, until the store is dropped.
pub(super) fn run(store: &Weak<Store>, failures: Receiver<Failure>) {
    let mut delay = FIRST_DELAY;
    let mut resumed = Instant::now();
    for failure in failures {
        if resumed.elapsed() > HEALTHY {
            delay = FIRST_DELAY;
        }
        log(format_args!("error: {failure}"));
        // Reopening does not repair damage: the next compaction would fail on it again.
        if failure.is_damage {
            return;
        }
        let mut last_obstacle = String::new();
        loop {
            thread::sleep(delay);
            delay = LONGEST_DELAY.min(delay * 2);
            let Some(store) = store.upgrade() else { return };
            let Err(obstacle) = try_to_resume(&store) else { break };
            if obstacle != last_obstacle {
                log(format_args!("warning: writes cannot resume yet: {obstacle}"));
                last_obstacle = obstacle;
            }
        }
        resumed = Instant::now();
        log(format_args!("writes have resumed"));
    }
}

fn try_to_resume(store: &Store) -> Result<(), String> {
    let directory = store.directory.path();
    let bytes = bytes_to_reopen(directory)
        .map_err(|error| format!("cannot find the database in {}: {error}", directory.display()))?;
    try_out_room(directory, bytes).map_err(|error| {
        format!("{} must have room for {bytes} bytes: {error}", directory.display())
    })?;
    store.reopen().map_err(|error| error.to_string())
}

fn bytes_to_reopen(directory: &Path) -> io::Result<u64> {
    let len = |name: &Path| fs::metadata(directory.join(name)).map(|metadata| metadata.len());
    // Reading `CURRENT` fails if the database has been removed. That stops a reopening, which would start an
    // empty database.
    let manifest = fs::read_to_string(directory.join("CURRENT"))?;
    let mut bytes = SPARE_BYTES + len(manifest.trim_end().as_ref())?;
    for log in file_names(directory)?.iter().filter(|name| log_number(name).is_some()) {
        bytes += TABLE_BYTES_PER_LOG_BYTE * len(log.as_ref())?;
    }
    Ok(bytes)
}

/// Allocates `bytes` and a few files, and frees them again. Unlike a count of free blocks, this also detects
/// quotas, limits on files, and a failing disk.
fn try_out_room(directory: &Path, bytes: u64) -> io::Result<()> {
    let create = |_| tempfile::tempfile_in(directory);
    let files = (0..=SMALL_FILES).map(create).collect::<io::Result<Vec<_>>>()?;
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    match unsafe { libc::posix_fallocate(files[0].as_raw_fd(), 0, bytes as libc::off_t) } {
        0 => files[0].sync_all(),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// `eprintln!` would panic if standard error is a file on the full disk.
fn log(line: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}
