//! Making the name of each new log durable.
//!
//! LevelDB syncs a log's contents, but not the directory that names it. A loss of power could then lose a
//! whole log of acknowledged writes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::directory::{file_names, log_number};

pub(super) struct LogNames {
    directory: PathBuf,
    /// The log that took the last write, and its length after that. Its name is durable.
    current: Option<(PathBuf, u64)>,
}

impl LogNames {
    pub(super) fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), current: None }
    }

    /// Forgets the current log. Call it after reopening the database, which starts a new one.
    pub(super) fn forget(&mut self) {
        self.current = None;
    }

    /// Syncs the directory if the last write went to a new log, which is so when the known log has not grown.
    /// Call it after each write, before the next one starts.
    pub(super) fn sync_after_write(&mut self) -> io::Result<()> {
        if let Some((log, known_len)) = &mut self.current
            && let Ok(metadata) = fs::metadata(log)
            && metadata.len() > *known_len
        {
            *known_len = metadata.len();
            return Ok(());
        }
        File::open(&self.directory)?.sync_all()?;
        let newest = file_names(&self.directory)?.into_iter().max_by_key(|name| log_number(name));
        let log = self.directory.join(newest.ok_or(io::ErrorKind::NotFound)?);
        let len = fs::metadata(&log)?.len();
        self.current = Some((log, len));
        Ok(())
    }
}
