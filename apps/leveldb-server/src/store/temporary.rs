//! Directories for databases that vanish with their server.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

const MEMORY: &str = "/dev/shm";
const PREFIX: &str = "concord-leveldb-temporary-";

pub(super) fn create() -> io::Result<TempDir> {
    TempDir::with_prefix_in(PREFIX, MEMORY).or_else(|_| TempDir::with_prefix(PREFIX))
}

/// Removes the temporary directories of servers that were killed. Errors are ignored: another user's
/// directory is left for that user's next server to remove.
pub(super) fn remove_abandoned() {
    let parents = [MEMORY.into(), std::env::temp_dir()];
    for entry in parents.iter().flat_map(fs::read_dir).flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            let _ = remove_unless_locked(&entry.path());
        }
    }
}

fn remove_unless_locked(directory: &Path) -> io::Result<()> {
    // A server locks its directory before LevelDB makes `LOCK`. So a directory without that file may belong
    // to a server that is starting, and has yet to lock it.
    fs::metadata(directory.join("LOCK"))?;
    let lock = File::open(directory)?;
    lock.try_lock()?;
    fs::remove_dir_all(directory)
}
