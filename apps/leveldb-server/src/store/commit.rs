//! Group commit: one request at a time writes, for all that came while the last one did.
//!
//! LevelDB groups writes too, but goes on appending to its log after an append has failed, as on a
//! full disk. It then acknowledges writes that it cannot recover. Here the first failure is final.
//! Waiting here also takes no thread, so an `fsync` needs only one however many wait for it.

use std::mem;
use std::sync::{Condvar, Mutex, MutexGuard};

use concord_leveldb_binding::{Batch, Db, DbError};

use super::{Change, Error};

const UNPOISONED: &str = "nothing panics while it holds the lock";

/// A group of up to this size is written in microseconds. Preempting that would only make every
/// other writer park behind it.
const BRIEF_BYTES: usize = 1024;
const BYTES_PER_CHANGE: usize = 32;

pub(super) struct Committer {
    pub(super) sync: bool,
    state: Mutex<State>,
    group_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// The group that changes join, and its number.
    open: Batch,
    open_number: u64,
    open_bytes: usize,
    /// Groups with lower numbers have been written.
    written: u64,
    /// An empty batch, unless a group is being written from it.
    spare: Option<Batch>,
    waiters: usize,
    failure: Option<DbError>,
}

impl Committer {
    pub(super) fn new(sync: bool) -> Self {
        let state = State { spare: Some(Batch::default()), ..State::default() };
        Self { sync, state: state.into(), group_ended: Condvar::new() }
    }

    pub(super) fn commit(&self, db: &Db, changes: &[Change<'_>]) -> Result<(), Error> {
        let mut state = self.state.lock().expect(UNPOISONED);
        let number = state.open_number;
        if state.failure.is_none() {
            for &(key, value) in changes {
                state.open.change(key, value);
                state.open_bytes += BYTES_PER_CHANGE + key.len() + value.map_or(0, <[u8]>::len);
            }
        }
        while state.written <= number {
            if let Some(failure) = &state.failure {
                return Err(Error::Write(failure.clone()));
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
    ) -> Result<(), Error> {
        let is_brief = mem::take(&mut state.open_bytes) <= BRIEF_BYTES && !self.sync;
        let _guard = is_brief.then(concord::no_preempt);
        let mut group = mem::replace(&mut state.open, spare);
        state.open_number += 1;
        drop(state);
        let result = if self.sync {
            concord::blocking(|| db.write(&mut group, true))
        } else {
            db.write(&mut group, false)
        };
        group.clear();

        let mut state = self.state.lock().expect(UNPOISONED);
        state.written += u64::from(result.is_ok());
        (state.spare, state.failure) = (Some(group), result.clone().err());
        let has_waiters = state.waiters > 0;
        drop(state);
        if has_waiters {
            self.group_ended.notify_all();
        }
        result
            .map_err(Error::Write)
            .inspect_err(|error| concord::blocking(|| eprintln!("error: {error}")))
    }
}
