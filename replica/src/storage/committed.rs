//! The state machine, as `openraft` sees it. It only notes how far the log is committed.
//!
//! The server reads the log behind it, at its own pace. So a server that is slow, hung or restarting never holds up
//! consensus.

use std::io;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, TryStreamExt};
use openraft::alias::SnapshotOf;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use tokio::sync::watch;

use super::{Log, SnapshotData, Snapshots};
use crate::consensus::{LogId, Membership, Payload, SnapshotMeta, Types, index_of};

type Snapshot = SnapshotOf<Types, SnapshotData>;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The entries up to here are committed.
    pub(crate) index: u64,
    /// The index of the last snapshot from a peer. What the log still holds up to there may never have been committed.
    pub(crate) installed: u64,
}

#[derive(Clone)]
pub(crate) struct Committed {
    snapshots: Snapshots,
    state: Arc<Mutex<State>>,
    progress: watch::Sender<Progress>,
}

struct State {
    last: Option<LogId>,
    /// The membership in the snapshot, and each later one. A server that lags saves a snapshot with an earlier one.
    memberships: Vec<Membership>,
}

impl From<SnapshotMeta> for State {
    fn from(meta: SnapshotMeta) -> Self {
        Self { last: meta.last_log_id, memberships: vec![meta.last_membership] }
    }
}

impl Committed {
    pub(crate) fn new(snapshots: Snapshots, log: &Log) -> Self {
        let meta = snapshots.current().meta;
        let index = index_of(meta.last_log_id);
        // A crash may have come between installing the snapshot and dropping the entries that it replaces.
        let is_in_log =
            log.read(index, index + 1, 0).pop().map(|entry| entry.log_id) == meta.last_log_id;
        let progress =
            watch::Sender::new(Progress { index: 0, installed: if is_in_log { 0 } else { index } });
        Self { snapshots, state: Arc::new(Mutex::new(meta.into())), progress }
    }

    /// Goes on from a snapshot that has become the current one, and does not follow from this node's log.
    pub(crate) fn skip_to(&self, meta: SnapshotMeta) {
        let index = index_of(meta.last_log_id);
        *self.state.lock().unwrap() = meta.into();
        self.progress.send_replace(Progress { index, installed: index });
    }

    pub(crate) fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub(crate) fn announce(&self) {
        let index = index_of(self.state.lock().unwrap().last);
        self.progress.send_modify(|progress| progress.index = index);
    }

    /// What Raft must know of a snapshot that ends with `last`.
    pub(crate) fn meta_at(&self, last: LogId) -> SnapshotMeta {
        let memberships = &self.state.lock().unwrap().memberships;
        let in_force = memberships.iter().rposition(|it| *it.log_id() <= Some(last));
        let last_membership = memberships[in_force.unwrap_or(0)].clone();
        SnapshotMeta { last_log_id: Some(last), last_membership }
    }

    fn current_snapshot(&self) -> Snapshot {
        Snapshot { meta: self.snapshots.current().meta, snapshot: SnapshotData::Current }
    }
}

impl RaftStateMachine<Types> for Committed {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let state = self.state.lock().unwrap();
        Ok((state.last, state.memberships.last().cloned().unwrap_or_default()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut state = self.state.lock().unwrap();
            state.last = Some(entry.log_id);
            if let Payload::Membership(membership) = entry.payload {
                state.memberships.push(Membership::new(Some(entry.log_id), membership));
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        self.announce();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        data: SnapshotData,
    ) -> io::Result<()> {
        if let SnapshotData::Received(snapshot) = data {
            self.snapshots.publish(*snapshot).await?;
        }
        self.skip_to(meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.current_snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

/// `compaction` has the server save a snapshot first, and only then tells `openraft` to build one.
impl RaftSnapshotBuilder<Types> for Committed {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.current_snapshot())
    }
}
