//! Group commit: one request at a time writes to the database. It writes, as one group, the changes of all
//! the requests that arrived during the previous write.
//!
//! LevelDB groups writes too, but goes on appending to its log after an append has failed, as on a full disk.
//! It then acknowledges writes that it cannot recover. Here a failure stops all writes until the database has
//! been reopened. Also, a request that waits here parks, so an `fsync` occupies only one thread however many
//! requests wait for it.

use std::mem;
use std::sync::mpsc::SyncSender;
use std::sync::{Condvar, Mutex, MutexGuard};

use concord_leveldb_binding::{Batch, Db};

use super::Change;
use super::log_names::LogNames;

const UNPOISONED: &str = "nothing panics while it holds the lock";

/// A group of up to this size is written without preemption. It takes only microseconds, and preempting it
/// would make every other writer park behind it.
const BRIEF_BYTES: usize = 1024;
const BYTES_PER_CHANGE: usize = 32;

/// Why writes have stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the database takes no writes until {}, because one failed: {cause}",
    if *is_damage { "it is repaired" } else { "the disk accepts them" }
)]
pub(crate) struct Failure {
    pub(crate) cause: String,
    pub(super) is_damage: bool,
}

pub(super) struct Committer {
    /// Present only with `--sync`, when writes wait for the disk.
    log_names: Option<Mutex<LogNames>>,
    /// Tells the recovery thread each time that writes stop.
    failures: SyncSender<Failure>,
    state: Mutex<State>,
    group_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// The group that new changes are added to, with its number and its approximate size.
    open: Batch,
    open_number: u64,
    open_bytes: usize,
    /// Groups with lower numbers have been written.
    written: u64,
    /// An empty batch for the next open group. It is `None` while a group is being written.
    spare: Option<Batch>,
    waiters: usize,
    failure: Option<Failure>,
}

impl State {
    fn new() -> Self {
        Self { spare: Some(Batch::default()), ..Self::default() }
    }
}

impl Committer {
    /// With `log_names`, each write waits for the disk.
    pub(super) fn new(log_names: Option<LogNames>, failures: SyncSender<Failure>) -> Self {
        let log_names = log_names.map(Mutex::new);
        Self { log_names, failures, state: State::new().into(), group_ended: Condvar::new() }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.log_names.is_some()
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        self.state.lock().expect(UNPOISONED).failure.clone()
    }

    /// Accepts writes again, and drops the changes that were refused. No commit may be in progress.
    pub(super) fn resume(&self) {
        if let Some(log_names) = &self.log_names {
            log_names.lock().expect(UNPOISONED).forget();
        }
        *self.state.lock().expect(UNPOISONED) = State::new();
    }

    pub(super) fn commit<'a>(
        &self,
        db: &Db,
        changes: impl Iterator<Item = Change<'a>>,
    ) -> Result<(), Failure> {
        let mut state = self.state.lock().expect(UNPOISONED);
        let number = state.open_number;
        if state.failure.is_none() {
            for (key, value) in changes {
                state.open.change(key, value);
                state.open_bytes += BYTES_PER_CHANGE + key.len() + value.map_or(0, <[u8]>::len);
            }
        }
        while state.written <= number {
            if let Some(failure) = &state.failure {
                return Err(failure.clone());
            }
            if let Some(spare) = state.spare.take() {
                return self.write_open_group(db, state, spare);
            }
            state.waiters += 1;
            state = self.group_ended.wait(state).expect(UNPOISONED);
            state.waiters -= 1;
        }
        Ok(())
    }

    fn write_open_group(
        &self,
        db: &Db,
        mut state: MutexGuard<'_, State>,
        spare: Batch,
    ) -> Result<(), Failure> {
        let is_brief = mem::take(&mut state.open_bytes) <= BRIEF_BYTES && !self.is_synced();
        let _guard = is_brief.then(concord::no_preempt);
        let mut group = mem::replace(&mut state.open, spare);
        state.open_number += 1;
        drop(state);
        let result = self.write(db, &mut group);
        group.clear();

        let mut state = self.state.lock().expect(UNPOISONED);
        state.written += u64::from(result.is_ok());
        (state.spare, state.failure) = (Some(group), result.clone().err());
        let has_waiters = state.waiters > 0;
        drop(state);
        if has_waiters {
            self.group_ended.notify_all();
        }
        // The channel has room: the recovery thread received the previous failure before it resumed writes.
        result.inspect_err(|failure| drop(self.failures.try_send(failure.clone())))
    }

    fn write(&self, db: &Db, group: &mut Batch) -> Result<(), Failure> {
        let mut write = |sync| {
            db.write(group, sync).map_err(|error| Failure {
                cause: error.to_string(),
                is_damage: error.is_corruption(),
            })
        };
        let Some(log_names) = &self.log_names else { return write(false) };
        concord::blocking(|| {
            write(true)?;
            log_names.lock().expect(UNPOISONED).sync_after_write().map_err(|error| Failure {
                cause: format!("cannot sync the directory: {error}"),
                is_damage: false,
            })
        })
    }
}
