//! The log, as `openraft` needs it, over `raft-log`.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use tokio::sync::{mpsc, oneshot};

use super::record::Field;
use super::{Directory, ENTRIES, damaged};
use crate::consensus::{
    BATCH_BYTES, Entry, LogId, Payload, Types, Vote, index_of, size_of_payload,
};
use crate::console;

/// The log is cut in whole chunks, and the newest is all in memory.
const CHUNK_BYTES: u64 = 8 << 20;
const CHUNKS_PER_LOG: u64 = 8;
const CACHE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Records;

impl raft_log::Types for Records {
    type LogId = Field<LogId>;
    type LogPayload = Field<Payload>;
    type Vote = Field<Vote>;
    type UserData = Field<()>;
    type Callback = Synced;

    fn log_index(log_id: &Field<LogId>) -> u64 {
        log_id.0.index
    }

    fn payload_size(payload: &Field<Payload>) -> u64 {
        size_of_payload(&payload.0) as u64
    }
}

struct Synced(oneshot::Sender<io::Result<()>>);

impl raft_log::Callback for Synced {
    fn send(self, outcome: io::Result<()>) {
        let _ = self.0.send(outcome);
    }
}

/// Any failure to read or write ends the node. After a failed `fsync`, nobody knows what is on the disk.
#[derive(Clone)]
pub(crate) struct Log {
    records: Arc<Mutex<RaftLog<Records>>>,
    directory: Arc<Path>,
    /// Those who wait for the next sync. `openraft` adds one for each batch that it appends.
    waiters: mpsc::UnboundedSender<IOFlushed<Types>>,
}

/// The log has the entries after `purged`, up to and with `last`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) purged: u64,
    pub(crate) last: u64,
    pub(crate) bytes: u64,
}

impl Log {
    pub(crate) fn open(directory: &Directory, log_size: Option<u64>) -> Result<Self> {
        let cannot_write = || format!("cannot write the log in {}", directory.path().display());
        let path = directory.path().join(ENTRIES);
        let chunks = sync_chunks(&path).with_context(cannot_write)?;
        if chunks == 0 && directory.identity().cluster.is_some() {
            return Err(damaged(directory.path(), "its entries are missing"));
        }
        let mut config = raft_log::Config::new(path.to_str().context("--log must be UTF-8")?);
        let chunk_bytes = log_size.map_or(CHUNK_BYTES, |size| size / CHUNKS_PER_LOG);
        config.wal.chunk_max_size = Some(chunk_bytes as usize);
        config.wal.read_buffer_size = Some(BATCH_BYTES);
        // `sync_in_groups` makes the groups, without waiting for a timer.
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        config.log_cache_capacity = Some(CACHE_BYTES);
        let records =
            RaftLog::<Records>::open(config.into()).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData
                | io::ErrorKind::InvalidInput
                | io::ErrorKind::UnexpectedEof => damaged(directory.path(), error),
                _ => anyhow!(error).context(cannot_write()),
            })?;
        let (waiters, queue) = mpsc::unbounded_channel();
        let log =
            Self { records: Arc::new(records.into()), directory: directory.path().into(), waiters };
        tokio::spawn(log.clone().sync_in_groups(queue));
        Ok(log)
    }

    pub(crate) fn extent(&self) -> Extent {
        let records = self.lock();
        let index = |log_id: Option<&Field<LogId>>| index_of(log_id.map(|log_id| log_id.0));
        let state = records.log_state();
        Extent {
            purged: index(state.purged()),
            last: index(state.last()),
            bytes: records.on_disk_size(),
        }
    }

    /// The entries from `start` up to but without `end`, as far as the log has them, until they pass `max_bytes`.
    pub(crate) fn read(&self, start: u64, end: u64, max_bytes: usize) -> Vec<Entry> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.lock().read(start, end.max(start)) {
            let (Field(log_id), Field(payload)) =
                record.unwrap_or_else(|error| console::exit(damaged(&self.directory, error)));
            bytes += size_of_payload(&payload);
            entries.push(Entry { log_id, payload });
            if bytes > max_bytes {
                break;
            }
        }
        entries
    }

    fn lock(&self) -> MutexGuard<'_, RaftLog<Records>> {
        self.records.lock().unwrap()
    }

    fn or_exit<T>(&self, outcome: io::Result<T>) {
        if let Err(error) = outcome {
            console::exit(anyhow!(
                "cannot write the log in {}: {error}. No acknowledged write is lost. Start this node again \
                 once the disk takes writes",
                self.directory.display()
            ));
        }
    }

    /// One `fdatasync` covers everything that was appended during the one before.
    async fn sync_in_groups(self, mut queue: mpsc::UnboundedReceiver<IOFlushed<Types>>) {
        let mut group = Vec::new();
        while queue.recv_many(&mut group, usize::MAX).await > 0 {
            let (sender, synced) = oneshot::channel();
            let started = self.lock().flush(true, Some(Synced(sender)));
            self.or_exit(match (started, synced.await) {
                (Ok(()), Ok(outcome)) => outcome,
                // The writing thread has stopped at an earlier error, which it keeps.
                _ => self
                    .lock()
                    .wait_worker_idle()
                    .and(Err(io::Error::other("its thread has stopped"))),
            });
            group.drain(..).for_each(|waiter| waiter.io_completed(Ok(())));
        }
    }

    pub(crate) async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = Types::oneshot();
        let _ = self.waiters.send(IOFlushed::signal(sender));
        synced.await.map_err(io::Error::other)?
    }
}

/// Makes the chunks' directory if it is missing, syncs all of it, and counts them. A sidecar that was killed may have written entries
/// without syncing them, and Raft acknowledges whatever it finds in the log.
fn sync_chunks(directory: &Path) -> io::Result<usize> {
    fs::create_dir_all(directory)?;
    let mut chunks =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    chunks.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    for path in chunks.iter().map(AsRef::as_ref).chain(directory.ancestors().take(2)) {
        fs::File::open(path)?.sync_all()?;
    }
    Ok(chunks.len())
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        Ok(self.read(start, end, usize::MAX))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.read(start, end, BATCH_BYTES))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.lock().log_state().vote().map(|vote| vote.0))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let records = self.lock();
        let state = records.log_state();
        let last_purged_log_id = state.purged().map(|log_id| log_id.0);
        Ok(LogState { last_purged_log_id, last_log_id: state.last().map(|log_id| log_id.0) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.or_exit(self.lock().save_vote(Field(*vote)));
        self.sync().await
    }

    /// This goes to the disk with the next append. It lets a node that restarts replay its log before it hears from a leader.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut records = self.lock();
        let state = records.log_state();
        // A snapshot that is being installed commits entries that the log lacks.
        let in_log = |log_id: &_| state.committed() < Some(log_id) && Some(log_id) <= state.last();
        if let Some(committed) = committed.map(Field).filter(in_log) {
            self.or_exit(records.commit(committed));
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.lock().log_state().committed().map(|log_id| log_id.0))
    }

    async fn append<I>(&mut self, entries: I, waiter: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let records = entries.into_iter().map(|entry| (Field(entry.log_id), Field(entry.payload)));
        self.or_exit(self.lock().append(records));
        let _ = self.waiters.send(waiter);
        Ok(())
    }

    /// It syncs, because a snapshot may be installed next, and `openraft` cannot start with one that contradicts the log.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.or_exit(self.lock().truncate(last.map_or(0, |log_id| log_id.index + 1)));
        self.sync().await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.or_exit(self.lock().purge(Field(last)));
        // The chunks are removed after the next sync.
        let _ = self.waiters.send(IOFlushed::noop());
        Ok(())
    }
}
