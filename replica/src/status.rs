//! What a node says of itself, to peers and to operators.

use std::time::Duration;

use concord_replication::Stored;
use serde::{Deserialize, Serialize};

use crate::address::{Address, Peers};
use crate::consensus::{ClusterId, Member};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) member: Member,
    pub(crate) cluster: Option<ClusterId>,
    /// Its `--peers`.
    pub(crate) peers: Peers,
    pub(crate) role: Role,
    pub(crate) term: u64,
    /// Whether it has lately heard from a leader or, if it leads, from a majority.
    pub(crate) has_leader: bool,
    pub(crate) members: Vec<MemberStatus>,
    /// The highest index that it knows to be committed.
    pub(crate) committed: u64,
    pub(crate) server: ServerStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemberStatus {
    pub(crate) member: Member,
    pub(crate) address: Address,
    pub(crate) is_voter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// It has no vote yet.
    Joining,
    /// It has a vote, but is not in touch with a leader and a majority.
    Candidate,
    Follower,
    Leader,
}

impl Role {
    pub(crate) const ALL: [Self; 4] =
        [Self::Joining, Self::Candidate, Self::Follower, Self::Leader];

    pub(crate) fn name(self) -> &'static str {
        ["joining", "candidate", "follower", "leader"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ServerStatus {
    pub(crate) state: ServerState,
    /// What it had when it last started.
    pub(crate) stored: Option<Stored>,
    pub(crate) applied: u64,
    pub(crate) response_time: Duration,
    pub(crate) restarts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ServerState {
    #[default]
    Starting,
    Restoring,
    Up,
    Unresponsive,
    Stopping,
}

impl ServerState {
    pub(crate) fn name(self) -> &'static str {
        ["starting", "restoring", "up", "unresponsive", "stopping"][self as usize]
    }
}
