//! What the sidecar's tasks share.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use concord_base::Counter;
use concord_replication::Stored;
use openraft::RaftMetrics;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{SetOnce, watch};

use crate::address::Address;
use crate::consensus::{self, ClusterId, LeaderId, Member, Types};
use crate::console;
use crate::options::NodeOptions;
use crate::peers::{Key, RaftNetwork};
use crate::status::{MemberStatus, Role, ServerStatus, Status};
use crate::storage::{Committed, Directory, Log, Snapshots};

pub(crate) type Raft = openraft::Raft<Types, Committed>;

pub(crate) struct Node {
    pub(crate) options: NodeOptions,
    pub(crate) key: Key,
    pub(crate) me: Member,
    pub(crate) directory: Directory,
    pub(crate) log: Log,
    pub(crate) snapshots: Snapshots,
    pub(crate) committed: Committed,
    /// Set once the node knows its cluster.
    pub(crate) raft: SetOnce<Raft>,
    pub(crate) server: watch::Sender<ServerStatus>,
    pub(crate) stop_request: SetOnce<()>,
    /// The last call from a cluster that this node is not in, but that has a member with its id at its address.
    pub(crate) last_claim: Mutex<Option<(ClusterId, Instant)>>,
    pub(crate) snapshot_last_sent: Mutex<Option<Instant>>,
    pub(crate) entries_received: Counter,
    pub(crate) snapshots_received: Counter,
}

#[derive(Clone, Debug)]
pub(crate) struct Leader {
    pub(crate) id: LeaderId,
    pub(crate) address: Address,
}

impl Node {
    /// The node lasts as long as the process.
    pub(crate) fn open(options: NodeOptions) -> Result<&'static Self> {
        let key = Key::read(&options.secret_file)?;
        let directory = Directory::claim(&options.log, options.id, options.address())?;
        let snapshots = Snapshots::open(directory.path())?;
        let log = Log::open(&directory, options.log_size)?;
        let (purged, snapshot) = (log.extent().purged, snapshots.current().index());
        if purged > snapshot {
            let cause = format!("the entries up to {purged} are in no snapshot");
            return Err(crate::storage::damaged(directory.path(), cause));
        }
        Ok(Box::leak(Box::new(Self {
            key,
            me: directory.identity().member,
            committed: Committed::new(snapshots.clone(), &log),
            options,
            directory,
            log,
            snapshots,
            raft: SetOnce::new(),
            server: watch::Sender::default(),
            stop_request: SetOnce::new(),
            last_claim: Mutex::default(),
            snapshot_last_sent: Mutex::default(),
            entries_received: Counter::default(),
            snapshots_received: Counter::default(),
        })))
    }

    pub(crate) async fn start_raft(&'static self) -> Result<()> {
        let config = Arc::new(consensus::config(self.options.election_timeout));
        let (log, committed) = (self.log.clone(), self.committed.clone());
        let raft = Raft::new(self.me, config, RaftNetwork::new(self), log, committed)
            .await
            .map_err(|error| crate::storage::damaged(self.directory.path(), error))?;
        let _ = self.raft.set(raft);
        self.committed.announce();
        Ok(())
    }

    /// Logs each new leader, and returns if Raft stops.
    pub(crate) async fn watch_raft(&self) -> Result<Infallible> {
        let mut known = None;
        loop {
            self.metrics().await.running_state.context("Raft has stopped")?;
            let leader = self.leader().map(|leader| leader.id);
            if let Some(id) = leader.filter(|_| leader != known) {
                console::say(format_args!("node {} leads in term {}", id.node_id, id.term));
                known = leader;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub(crate) async fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.wait().await.metrics().borrow_watched().clone()
    }

    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.directory.identity().cluster
    }

    /// The last leader that this node has heard of, which may be gone.
    pub(crate) fn leader(&self) -> Option<Leader> {
        let metrics = self.raft.get()?.server_metrics();
        let metrics = metrics.borrow_watched();
        let address = metrics.membership_config.get_node(&metrics.current_leader?)?.clone();
        Some(Leader { id: metrics.vote.leader_id, address })
    }

    /// Whether something that happened at `time` shows that a peer is alive now.
    pub(crate) fn is_recent(&self, time: Option<openraft::alias::SerdeInstantOf<Types>>) -> bool {
        time.is_some_and(|time| {
            openraft::Instant::elapsed(&*time) < 2 * self.options.election_timeout
        })
    }

    /// Refuses a server whose data would be overwritten by `cluster`'s.
    pub(crate) fn check_data(stored: Stored, cluster: ClusterId) -> Result<()> {
        const REMEDY: &str =
            "Nothing was changed. Start the server without that data, and it gets the cluster's";
        match stored {
            Stored::Nothing => {}
            Stored::Unreplicated => {
                bail!("the server has data of its own, but the cluster exists already. {REMEDY}")
            }
            Stored::At(position) => ensure!(
                position.cluster == cluster,
                "the server's data belongs to another cluster: {:016x}, not {cluster:016x}. {REMEDY}",
                position.cluster
            ),
        }
        Ok(())
    }

    pub(crate) fn status(&self) -> Status {
        let mut status = Status {
            member: self.me,
            cluster: self.cluster(),
            peers: self.options.peers.clone(),
            role: Role::Joining,
            term: 0,
            has_leader: false,
            members: Vec::new(),
            committed: self.committed.progress().index,
            server: *self.server.borrow(),
        };
        let Some(raft) = self.raft.get() else { return status };
        let metrics = raft.metrics().borrow_watched().clone();
        let membership = &metrics.membership_config;
        let is_voter = |member| membership.voter_ids().any(|voter| voter == member);
        status.members.extend(membership.nodes().map(|(&member, address)| MemberStatus {
            member,
            address: address.clone(),
            is_voter: is_voter(member),
        }));
        status.term = metrics.current_term;
        status.committed = status.committed.max(consensus::index_of(metrics.cluster_committed));
        let is_leader = metrics.state.is_leader();
        status.has_leader = self.is_recent(if is_leader {
            metrics.last_quorum_acked
        } else {
            metrics.last_leader_contact
        }) || is_leader && membership.voter_ids().eq([self.me]);
        status.role = match (is_voter(self.me) || is_leader, status.has_leader) {
            (false, _) => Role::Joining,
            (true, false) => Role::Candidate,
            (true, true) if is_leader => Role::Leader,
            (true, true) => Role::Follower,
        };
        status
    }
}
