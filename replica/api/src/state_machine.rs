//! What an application implements.

use std::io::{self, Read};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::snapshot::SnapshotWriter;

/// The data that every replica keeps alike.
///
/// One thread calls `apply`, `flush` and `restore`. Reads run beside the first two, but never beside the last. An
/// error or a panic in any of them ends the server, since its data could differ from the others' from then on.
pub trait StateMachine: Send + Sync + 'static {
    /// What the server has kept from an earlier run. Data that lives only in memory needs no other answer than the default.
    fn stored(&self) -> io::Result<Stored> {
        Ok(Stored::Nothing)
    }

    /// Makes one write, and adds its result to `reply`, which starts empty.
    ///
    /// The effect must depend only on the data and on `entry`. A request that is invalid gets a reply that says so, and
    /// is no error. Data on a disk must take the change and [`Entry::position`] in one atomic step, which need not be synced.
    fn apply(&self, entry: &Entry<'_>, reply: &mut Vec<u8>) -> io::Result<()>;

    /// Ends a batch of writes. [`apply`](Self::apply) may keep its changes from readers until then, to make them in one step. No
    /// reply is sent before.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    /// Writes all of the data. No entry is applied until this returns or calls [`SnapshotWriter::resume_writes`].
    fn save(&self, snapshot: &mut SnapshotWriter<'_>) -> io::Result<()>;

    /// Replaces all of the data with what some replica has saved.
    ///
    /// Data on a disk must store [`Position::unrestored`] before its first change, and `position` after its last.
    fn restore(&self, position: Position, snapshot: &mut dyn Read) -> io::Result<()>;
}

/// A write, in its place in the log.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// What was passed to [`Replica::write`](crate::Replica::write), on whichever node.
    pub request: &'a [u8],
    /// Its index is a logical timestamp: it is higher than that of every earlier write, but not always by one.
    pub position: Position,
    /// When the write was made, by the clock of the node that took it. It may be before the previous entry's time.
    pub time: SystemTime,
    /// A random number that is the same on every replica.
    pub random: u64,
}

/// A place in one cluster's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Position {
    /// The random number that the cluster got when it was founded.
    pub cluster: u64,
    /// The number of an entry, from 1.
    pub index: u64,
}

impl Position {
    /// The position of data that belongs to the same cluster, but is of no use until it has been restored.
    pub fn unrestored(self) -> Self {
        Self { index: 0, ..self }
    }
}

/// What a server has when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stored {
    /// No data.
    Nothing,
    /// Data from before the server was replicated. A new cluster starts from it, and an existing one refuses it.
    Unreplicated,
    /// The effects of every write up to here, and of no later one.
    At(Position),
}
