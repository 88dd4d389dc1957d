//! The key under which a replica's database keeps its place in the log. Clients can neither see nor write it.

use std::path::Path;

use concord_leveldb_binding::{Batch, Db};
use concord_replication::{Position, Stored};

use super::directory::failure;
use super::{Directory, Error};

pub(super) const KEY: &[u8] = b"\xff\xffconcord-replica position";
const FORMAT: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Alone,
    Replica,
}

pub(super) fn encode(position: Position) -> [u8; 17] {
    let mut bytes = [FORMAT; 17];
    bytes[1..]
        .copy_from_slice([position.cluster, position.index].map(u64::to_le_bytes).as_flattened());
    bytes
}

fn read(db: &Db, directory: &Path) -> Result<Option<Position>, Error> {
    let Some(value) = db.get(KEY)? else { return Ok(None) };
    match value.split_first().map(|(&format, rest)| (format, rest.as_chunks())) {
        Some((FORMAT, (&[cluster, index], []))) => Ok(Some(Position {
            cluster: u64::from_le_bytes(cluster),
            index: u64::from_le_bytes(index),
        })),
        _ => Err(failure(directory, "it is the database of a later release's replica")),
    }
}

/// Opens the database, and says what it holds.
pub(super) fn open(directory: &Directory, mode: Mode) -> Result<(Db, Stored), Error> {
    let mut db = directory.open()?;
    let stored = match read(&db, directory.path())? {
        // A write that bypassed the log would make this replica differ from the others for ever.
        Some(_) if mode == Mode::Alone => {
            let cause = "it is a replica's, so concord-replica must start this server. Nothing was changed. \
                         To take the database out of its cluster for good, run this once with --detach";
            return Err(failure(directory.path(), cause));
        }
        Some(position) => Stored::At(position),
        None if mode == Mode::Replica && db.measure(b"", 1)?.0 == 0 => Stored::Nothing,
        None => Stored::Unreplicated,
    };
    if mode == Mode::Replica {
        db.hide(KEY);
    }
    Ok((db, stored))
}

/// Turns a replica's database into an ordinary one.
pub(crate) fn detach(path: &Path) -> Result<(), Error> {
    if !path.join("CURRENT").exists() {
        return Err(failure(path, "there is none"));
    }
    let directory = Directory::claim(Some(path))?;
    let db = directory.open()?;
    if read(&db, path)?.is_some_and(|position| position == position.unrestored()) {
        return Err(failure(
            path,
            "it holds half of a snapshot, so use another replica's. Nothing was changed",
        ));
    }
    Ok(db.write(Batch::default().change(KEY, None), true)?)
}
