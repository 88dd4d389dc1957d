//! What sidecars ask of each other. A reply is a `Result` of the type that its request names, or of a [`Refusal`].

use std::fmt;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use crate::address::{Address, Id};
use crate::consensus::{ClusterId, LeaderId, Member, SnapshotMeta, Types, Vote, Write};

/// Part of the handshake. It changes whenever a message does.
pub(super) const PROTOCOL: &[u8] = b"concord-replica 1";

/// A listener closes a connection that has been silent for this long. A caller uses none after half of that.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Gets a `Status`.
    Status,
    /// Only that member of that cluster answers. Another node may have its address by now.
    To(ClusterId, Member, Call),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    /// Gets a `StreamAppendResult`. The index is the highest that the follower has acknowledged to this leader.
    Append(AppendEntriesRequest<Types>, u64),
    /// Gets a `VoteResponse`.
    Vote(VoteRequest<Types>),
    /// Gets a `VoteResponse`.
    PreVote(VoteRequest<Types>),
    /// Gets a `TransferLeaderResponse`.
    TransferLeader(TransferLeaderRequest<Types>),
    /// Gets a `SnapshotResponse`. The server's bytes follow in further messages, and an empty one ends them.
    Snapshot(Vote, SnapshotMeta),
    /// Gets `()` if the writes may be in the log now, and only as that leader's entries.
    Propose(LeaderId, Vec<Write>),
    /// Gets the index that a read must wait for.
    ReadIndex,
    /// Gets `()` once the caller is a member.
    Join { member: Member, address: Address, is_admitted: bool },
    /// Gets `()` once the member is gone.
    Remove(Id),
}

/// The request has had no effect, unless it changes the members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Refusal {
    ForNow(String),
    ForGood(String),
}

impl Refusal {
    pub(crate) fn for_now(cause: impl fmt::Display) -> Self {
        Self::ForNow(cause.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::ForNow(cause) | Self::ForGood(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Refusal {}
