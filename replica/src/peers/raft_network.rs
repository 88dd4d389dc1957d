//! `openraft`'s own requests, as a caller makes them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use openraft::alias::SnapshotOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;

use super::client::{Client, within};
use super::protocol::{Call, IDLE_TIMEOUT, Refusal, Request};
use crate::address::{Address, Id};
use crate::consensus::{Member, Types, Vote, index_of};
use crate::node::Node;
use crate::storage::SnapshotData;

/// How long a follower may take over one piece of a snapshot.
const PIECE_TIMEOUT: Duration = Duration::from_secs(5);

/// The highest index that a member has acknowledged, and the leadership that it was in.
type Acknowledged = Arc<Mutex<Option<(Member, Vote, u64)>>>;

pub(crate) struct RaftNetwork {
    node: &'static Node,
    /// A member's entries and its heartbeats go over separate connections, which share this.
    acknowledged: std::collections::HashMap<Id, Acknowledged>,
}

impl RaftNetwork {
    pub(crate) fn new(node: &'static Node) -> Self {
        Self { node, acknowledged: Default::default() }
    }
}

impl RaftNetworkFactory<Types> for RaftNetwork {
    type Network = Peer;

    async fn new_client(&mut self, member: Member, address: &Address) -> Peer {
        Peer {
            node: self.node,
            member,
            address: address.clone(),
            client: Client::new(self.node.key),
            acknowledged: self.acknowledged.entry(member.id).or_default().clone(),
        }
    }
}

pub(crate) struct Peer {
    node: &'static Node,
    member: Member,
    address: Address,
    client: Client,
    acknowledged: Acknowledged,
}

impl Peer {
    fn request(&self, call: Call) -> Request {
        Request::To(self.node.cluster().expect("Raft runs only in a cluster"), self.member, call)
    }

    async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, RPCError<Types>> {
        let request = self.request(call);
        let reply =
            self.client.call_within(self.node.options.election_timeout, &self.address, &request);
        reply.await.map_err(|error| Unreachable::new(&error).into())
    }

    fn acknowledged_to(&self, vote: Vote) -> u64 {
        let known = *self.acknowledged.lock().unwrap();
        known.filter(|known| (known.0, known.1) == (self.member, vote)).map_or(0, |known| known.2)
    }

    async fn send_snapshot(&mut self, vote: Vote) -> std::io::Result<SnapshotResponse<Types>> {
        let mut channel = self.client.connect(&self.address).await?;
        let (meta, mut snapshot) = self.node.snapshots.read();
        within(PIECE_TIMEOUT, channel.send(&self.request(Call::Snapshot(vote, meta)))).await?;
        loop {
            let bytes = snapshot.next().await;
            *self.node.snapshot_last_sent.lock().unwrap() = Some(Instant::now());
            within(PIECE_TIMEOUT, channel.send_bytes(&bytes)).await?;
            if bytes.is_empty() {
                let reply =
                    within(IDLE_TIMEOUT / 4, channel.receive::<Result<_, Refusal>>()).await?;
                return reply.map_err(std::io::Error::other);
            }
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let vote = request.vote;
        let reply: StreamAppendResult<Types> =
            self.call(Call::Append(request, self.acknowledged_to(vote))).await?;
        if let Ok(last) = reply {
            let index = index_of(last).max(self.acknowledged_to(vote));
            *self.acknowledged.lock().unwrap() = Some((self.member, vote, index));
        }
        Ok(reply.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            reply = self.send_snapshot(vote) => reply.map_err(|error| Unreachable::new(&error).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}
