//! What `openraft` is told about this system: its types and its timing.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use concord_replication::link::Ticket;
use openraft::{SnapshotPolicy, alias};
use serde::{Deserialize, Serialize};

use crate::address::{Address, Id};

openraft::declare_raft_types!(
    pub(crate) Types: D = Write, R = (), NodeId = Member, Node = Address
);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LeaderId = alias::CommittedLeaderIdOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type Payload = <Types as openraft::RaftTypeConfig>::Payload;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;

/// The random number that tells one cluster from another.
pub(crate) type ClusterId = u64;

/// A node, as Raft knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: Id,
    /// Drawn when the log's directory is made. A node that has lost its disk has forgotten its votes and its entries, so it must
    /// not count as the member that it was.
    pub(crate) incarnation: u64,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

/// A server's write. The time and the random number are fixed here, so that every replica sees the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    pub(crate) ticket: Ticket,
    pub(crate) unix_micros: u64,
    pub(crate) random: u64,
    pub(crate) request: Bytes,
}

impl Write {
    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Entry>() + self.request.len()
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a write of {} bytes", self.request.len())
    }
}

/// A batch of entries ends with the one that takes it past this size.
pub(crate) const BATCH_BYTES: usize = 256 << 10;

pub(crate) fn size_of_payload(payload: &Payload) -> usize {
    match payload {
        Payload::Normal(write) => write.size(),
        _ => size_of::<Entry>(),
    }
}

/// Entries count from 1, so 0 stands for none.
pub(crate) fn index_of(log_id: Option<LogId>) -> u64 {
    log_id.map_or(0, |log_id| log_id.index)
}

pub(crate) fn config(election_timeout: Duration) -> openraft::Config {
    let millis = election_timeout.as_millis() as u64;
    openraft::Config {
        // A follower waits out its leader's lease, which is the maximum, and then a time between these two.
        election_timeout_min: millis / 2,
        election_timeout_max: millis,
        heartbeat_interval: millis / 6,
        // A node that returns from a partition must not depose a healthy leader.
        enable_pre_vote: Some(true),
        // A leader that is heard but hears nothing must let the others elect a new one.
        quorum_loss_probe_interval: Some(4 * millis),
        backoff: Some("20ms 40ms ...200ms".into()),
        // `BATCH_BYTES` is the limit that matters.
        max_payload_entries: 4096,
        // `compaction` decides both.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A follower that has lost entries ends itself. The leader must not panic over it.
        allow_log_reversion: Some(true),
        ..Default::default()
    }
}
