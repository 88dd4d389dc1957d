//! Opening a directory without harming what is in it.

use std::path::Path;
use std::{fmt, fs, io};

use concord_leveldb_binding::Db;
use tempfile::TempDir;

use super::Error;

/// What LevelDB writes before `CURRENT` when it makes a database, and what a new file system has.
const HARMLESS: [&str; 6] =
    ["LOCK", "LOG", "LOG.old", "MANIFEST-000001", "000001.dbtmp", "lost+found"];

pub(super) fn temporary() -> Result<TempDir, Error> {
    let prefix = "concord-leveldb-";
    TempDir::with_prefix_in(prefix, "/dev/shm")
        .or_else(|_| TempDir::with_prefix(prefix))
        .map_err(|error| failure(&std::env::temp_dir(), error))
}

pub(super) fn open(directory: &Path) -> Result<Db, Error> {
    // LevelDB would start a new database there, and delete the old one's tables as obsolete.
    if let Some(name) = stray_file(directory).map_err(|error| failure(directory, error))? {
        let advice = "so it is either no LevelDB directory or a damaged one. Nothing was changed";
        return Err(failure(
            directory,
            format_args!("it has {name:?} but no CURRENT file, {advice}"),
        ));
    }
    Db::open(directory).map_err(|error| {
        let advice = match error.to_string() {
            text if text.contains("IO error: lock ") => ". Another process has it open",
            text if text.contains("Corruption") => ". It is damaged, and has been left as it is",
            _ => "",
        };
        failure(directory, format_args!("{error}{advice}"))
    })
}

/// Something in `directory` that a database without `CURRENT` does not account for.
fn stray_file(directory: &Path) -> io::Result<Option<std::ffi::OsString>> {
    if !directory.try_exists()? {
        fs::create_dir_all(directory)?;
    }
    let names = fs::read_dir(directory)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    let is_database = names.iter().any(|name| name == "CURRENT");
    Ok(names
        .into_iter()
        .find(|name| !is_database && !HARMLESS.iter().any(|harmless| name == harmless)))
}

fn failure(directory: &Path, cause: impl fmt::Display) -> Error {
    Error::Open { directory: directory.into(), cause: cause.to_string() }
}
