//! Directories for databases that vanish with their server.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::TempDir;

const MEMORY: &str = "/dev/shm";
const PREFIX: &str = "concord-leveldb-temporary-";

/// The file that allows a directory to be removed. It names the directory's inode, so that a copy is kept.
pub(super) const MARKER: &str = "TEMPORARY";

pub(super) fn create() -> io::Result<TempDir> {
    TempDir::with_prefix_in(PREFIX, MEMORY).or_else(|_| TempDir::with_prefix(PREFIX))
}

/// Says whether `directory` may be removed once it is unlocked. The caller must have locked it.
pub(super) fn mark(directory: &Path, is_temporary: bool) -> io::Result<()> {
    let marker = directory.join(MARKER);
    if is_temporary {
        fs::write(marker, fs::metadata(directory)?.ino().to_string())
    } else if marker.exists() {
        fs::remove_file(marker)
    } else {
        Ok(())
    }
}

/// Removes those whose servers were killed. One that cannot be removed is left to its owner's next server.
pub(super) fn remove_abandoned() {
    let parents = [MEMORY.into(), std::env::temp_dir()];
    for entry in parents.iter().flat_map(fs::read_dir).flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            let _ = remove_if_abandoned(&entry.path());
        }
    }
}

fn remove_if_abandoned(directory: &Path) -> io::Result<()> {
    let lock = File::open(directory)?;
    let inode = lock.metadata()?.ino().to_string();
    let is_marked = || fs::read_to_string(directory.join(MARKER)).is_ok_and(|text| text == inode);
    // The first look leaves the lock to a server that is starting there. The second is the one that counts.
    if is_marked() && lock.try_lock().is_ok() && is_marked() {
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}
