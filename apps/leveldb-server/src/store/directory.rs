//! The database's directory: claiming it, and opening it without harming what is in it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use concord_leveldb_binding::Db;
use tempfile::TempDir;

use super::{Error, temporary};

/// The files that a directory without `CURRENT` may have: those that LevelDB writes first when it makes a
/// database, and the one that a new file system has.
const HARMLESS: [&str; 7] =
    ["LOCK", "LOG", "LOG.old", "MANIFEST-000001", "000001.dbtmp", "lost+found", temporary::MARKER];

const IN_USE: &str = "Another process has it open";

pub(crate) struct Directory {
    path: PathBuf,
    temporary: Option<TempDir>,
    /// A lock on the directory itself, because LevelDB releases its own lock while the database is reopened.
    /// It also tells other servers that a temporary directory is still in use.
    _lock: File,
}

impl Directory {
    /// Locks the directory `lasting`, which is made if it is missing, or with `None` a new temporary
    /// directory. Also removes the temporary directories of servers that were killed.
    pub(crate) fn claim(lasting: Option<&Path>) -> Result<Self, Error> {
        let directory = match lasting {
            Some(path) => Self::lock(path.into(), None).map_err(|error| failure(path, error)),
            None => temporary::create()
                .and_then(|made| Self::lock(made.path().into(), Some(made)))
                .map_err(|error| failure(&std::env::temp_dir(), error)),
        }?;
        temporary::remove_abandoned();
        Ok(directory)
    }

    fn lock(path: PathBuf, temporary: Option<TempDir>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        create_durably(&path)?;
        let lock = File::open(&path)?;
        match lock.try_lock() {
            Ok(()) => {
                temporary::mark(&path, temporary.is_some())?;
                Ok(Self { path, temporary, _lock: lock })
            }
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::other(format!("it is locked. {IN_USE}")))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The directory's absolute path.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    pub(super) fn open(&self) -> Result<Db, Error> {
        let directory = self.path();
        // Without `CURRENT`, LevelDB would start a new database, and delete the old one's tables as obsolete.
        if let Some(name) = stray_file(directory).map_err(|error| failure(directory, error))? {
            let advice =
                "so it is either no LevelDB directory or a damaged one. Nothing was changed";
            return Err(failure(
                directory,
                format_args!("it has {name:?} but no CURRENT file, {advice}"),
            ));
        }
        Db::open(directory).map_err(|error| {
            if error.is_locked() {
                failure(directory, format_args!("{error}. {IN_USE}"))
            } else if error.is_corruption() {
                failure(
                    directory,
                    format_args!("{error}. It is damaged, and has been left as it is"),
                )
            } else {
                failure(directory, error)
            }
        })
    }
}

/// Makes the missing directories of an absolute path, and syncs their parents so that they survive a loss of
/// power.
fn create_durably(directory: &Path) -> io::Result<()> {
    let missing = directory.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(directory)?;
    // Someone else may have just made the directory itself. A parent that cannot be read cannot be synced.
    let parents = directory.ancestors().skip(1).take(missing.max(1));
    parents.flat_map(File::open).try_for_each(|parent| match parent.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    })
}

/// If `directory` has no `CURRENT` file, the name of some file there that is not [`HARMLESS`].
fn stray_file(directory: &Path) -> io::Result<Option<OsString>> {
    let names = file_names(directory)?;
    let is_database = names.iter().any(|name| name == "CURRENT");
    Ok(names
        .into_iter()
        .find(|name| !is_database && !HARMLESS.iter().any(|harmless| name == harmless)))
}

pub(super) fn file_names(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// The number in `name`, if that names one of LevelDB's write-ahead logs. Later logs have higher numbers.
pub(super) fn log_number(name: &OsStr) -> Option<u64> {
    name.to_str()?.strip_suffix(".log")?.parse().ok()
}

pub(super) fn failure(directory: &Path, cause: impl fmt::Display) -> Error {
    Error::Open { directory: directory.into(), cause: cause.to_string() }
}
