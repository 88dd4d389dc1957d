//! The directory of `--log`.
//!
//! | Name | Holds |
//! |---|---|
//! | `identity.json` | The format's version, and who the node is |
//! | `entries/` | The log and the vote, in `raft-log`'s chunks |
//! | `snapshot` | The server's data as of some entry. The log is cut only up to there |
//! | `partial/` | Files that are being written. They are renamed into place once they are durable |

mod committed;
mod directory;
mod log;
mod record;
mod snapshot;

use std::fmt::Display;
use std::path::Path;

pub(crate) use self::committed::Committed;
pub(crate) use self::directory::Directory;
pub(crate) use self::log::Log;
pub(crate) use self::snapshot::{SnapshotData, SnapshotReader, Snapshots};

const ENTRIES: &str = "entries";
const SNAPSHOT: &str = "snapshot";
const PARTIAL: &str = "partial";

pub(crate) fn damaged(directory: &Path, cause: impl Display) -> anyhow::Error {
    anyhow::anyhow!(
        "the log in {} is damaged: {cause}. It has been left as it is. If a majority of the cluster is \
         running, move the directory away and start this node again: it then catches up from the others",
        directory.display()
    )
}
