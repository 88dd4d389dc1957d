//! The snapshot's file.
//!
//! It is a series of frames: a length, a CRC-32 of all contents so far, and the contents. The first frame holds what Raft
//! knows of the snapshot, the others hold the server's bytes, and an empty one ends the file. Nothing is passed on before
//! its checksum has been verified.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use concord_replication::link::MAX_PIECE;
use crc32fast::Hasher;
use tempfile::{NamedTempFile, TempPath};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::{PARTIAL, SNAPSHOT, damaged};
use crate::consensus::{SnapshotMeta, index_of};
use crate::console;

/// Syncing this often keeps a large snapshot from piling up in the page cache, where it would hold up the log's syncs.
const SYNC_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Summary {
    pub(crate) meta: SnapshotMeta,
    pub(crate) bytes: u64,
}

impl Summary {
    pub(crate) fn index(&self) -> u64 {
        index_of(self.meta.last_log_id)
    }
}

/// A snapshot on its way through `openraft`.
pub(crate) enum SnapshotData {
    /// Whichever is this node's when it is opened. That is never older than the one that was meant.
    Current,
    Received(Box<NewSnapshot>),
}

#[derive(Clone)]
pub(crate) struct Snapshots {
    directory: Arc<Path>,
    current: watch::Sender<Summary>,
    /// Held while the file is replaced.
    replacing: Arc<Mutex<()>>,
}

impl Snapshots {
    pub(crate) fn open(directory: &Path) -> Result<Self> {
        let current = match Frames::open(directory) {
            Ok((summary, _)) => summary,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Summary::default(),
            Err(error) => return Err(damaged_snapshot(directory, error)),
        };
        let current = watch::Sender::new(current);
        Ok(Self { directory: directory.into(), current, replacing: Arc::default() })
    }

    pub(crate) fn current(&self) -> Summary {
        self.current.borrow().clone()
    }

    /// Opens the current snapshot, which stays readable when it is replaced.
    pub(crate) fn read(&self) -> (SnapshotMeta, SnapshotReader) {
        let (summary, frames) = Frames::open(&self.directory)
            .unwrap_or_else(|error| console::exit(damaged_snapshot(&self.directory, error)));
        (summary.meta, SnapshotReader { directory: self.directory.clone(), frames: Some(frames) })
    }

    pub(crate) async fn create(&self, meta: SnapshotMeta) -> io::Result<NewSnapshot> {
        let (file, path) = NamedTempFile::new_in(self.directory.join(PARTIAL))?.into_parts();
        let first = postcard::to_stdvec(&meta).map_err(io::Error::other)?;
        let summary = Summary { meta, bytes: 0 };
        let mut snapshot =
            NewSnapshot { file: file.into(), path, checksum: Hasher::new(), summary };
        snapshot.append(&first).await?;
        Ok(snapshot)
    }

    /// Makes a whole snapshot the current one, durably, unless that is newer.
    pub(crate) async fn publish(&self, mut snapshot: NewSnapshot) -> io::Result<()> {
        snapshot.write_frame(&[]).await?;
        snapshot.sync().await?;
        let _alone = self.replacing.lock().await;
        if snapshot.summary.index() >= self.current().index() {
            let directory = PathBuf::from(&*self.directory);
            let replace = move || {
                snapshot.path.persist(directory.join(SNAPSHOT))?;
                std::fs::File::open(directory)?.sync_all()
            };
            spawn_blocking(replace).await??;
            self.current.send_replace(snapshot.summary);
        }
        Ok(())
    }

    /// Removes the snapshot of a cluster whose founding was interrupted.
    pub(crate) fn discard(&self) -> io::Result<()> {
        if self.current.send_replace(Summary::default()).index() > 0 {
            std::fs::remove_file(self.directory.join(SNAPSHOT))?;
        }
        Ok(())
    }
}

/// A snapshot that is being written. Dropping it removes its file.
pub(crate) struct NewSnapshot {
    file: File,
    path: TempPath,
    checksum: Hasher,
    summary: Summary,
}

impl NewSnapshot {
    pub(crate) async fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        for contents in bytes.chunks(MAX_PIECE) {
            self.write_frame(contents).await?;
        }
        Ok(())
    }

    async fn write_frame(&mut self, contents: &[u8]) -> io::Result<()> {
        self.checksum.update(contents);
        let header =
            [contents.len() as u32, self.checksum.clone().finalize()].map(u32::to_le_bytes);
        let frame = [header.as_flattened(), contents].concat();
        self.file.write_all(&frame).await?;
        self.summary.bytes += frame.len() as u64;
        if self.summary.bytes % SYNC_BYTES < frame.len() as u64 {
            self.sync().await?;
        }
        Ok(())
    }

    pub(crate) async fn sync(&mut self) -> io::Result<()> {
        // Only `flush` reports the failure of the last write, which Tokio makes in the background.
        self.file.flush().await?;
        self.file.sync_data().await
    }
}

/// Damage that it finds ends the node.
pub(crate) struct SnapshotReader {
    directory: Arc<Path>,
    frames: Option<Frames>,
}

impl SnapshotReader {
    /// The server's next bytes, of which there are none only at the end.
    pub(crate) async fn next(&mut self) -> Vec<u8> {
        let mut frames =
            self.frames.take().expect("a reader is dropped with a call that is cancelled");
        let read = spawn_blocking(move || frames.next().map(|contents| (frames, contents)));
        let (frames, contents) = read
            .await
            .unwrap_or_else(|panic| Err(panic.into()))
            .unwrap_or_else(|error| console::exit(damaged_snapshot(&self.directory, error)));
        self.frames = Some(frames);
        contents
    }
}

struct Frames {
    file: std::fs::File,
    checksum: Hasher,
}

impl Frames {
    fn open(directory: &Path) -> io::Result<(Summary, Self)> {
        let file = std::fs::File::open(directory.join(SNAPSHOT))?;
        let bytes = file.metadata()?.len();
        let mut frames = Self { file, checksum: Hasher::new() };
        let meta = postcard::from_bytes(&frames.next()?).map_err(io::Error::other)?;
        Ok((Summary { meta, bytes }, frames))
    }

    fn next(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [[0; 4]; 2];
        self.file.read_exact(header.as_flattened_mut())?;
        let [len, checksum] = header.map(u32::from_le_bytes);
        let mut contents = vec![0; MAX_PIECE.min(len as usize)];
        self.file.read_exact(&mut contents)?;
        self.checksum.update(&contents);
        if self.checksum.clone().finalize() != checksum {
            return Err(io::Error::other("a checksum is wrong"));
        }
        Ok(contents)
    }
}

fn damaged_snapshot(directory: &Path, error: io::Error) -> anyhow::Error {
    damaged(directory, format_args!("cannot read its snapshot: {error}"))
}
