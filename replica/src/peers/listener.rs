//! Answering peers.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, StreamAppendResult,
};
use openraft::storage::Snapshot;
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use super::channel::{Channel, End};
use super::client::within;
use super::leading;
use super::protocol::{Call, IDLE_TIMEOUT, Refusal, Request};
use crate::cluster::members;
use crate::consensus::{SnapshotMeta, Types, Vote};
use crate::node::{Node, Raft};
use crate::storage::{SnapshotData, damaged};
use crate::{compaction, console};

/// Beyond this many connections that have not proved the secret, the oldest is closed. So strangers cannot keep peers out.
const MAX_UNPROVED: usize = 128;
const PROOF_TIMEOUT: Duration = Duration::from_secs(30);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn bind(node: &Node) -> Result<TcpListener> {
    let address = node.options.listen.as_ref().unwrap_or(node.options.address());
    let listener = TcpListener::bind(address.as_str()).await.map_err(|error| {
        let id = node.me.id;
        anyhow!("cannot listen on {address}: {error}. Is node {id} running already, or is that another node's id?")
    })?;
    console::say(format_args!("node {} listens for peers on {}", node.me, listener.local_addr()?));
    Ok(listener)
}

pub(crate) async fn serve(node: &'static Node, listener: TcpListener) -> Result<Infallible> {
    let (mut proofs, mut unproved) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    let mut next_warning = Instant::now();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let Ok((stream, from)) = accepted else {
                    // Descriptors have run out, and some will be closed soon.
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                };
                unproved.retain(|proof| !proof.is_finished());
                if unproved.len() == MAX_UNPROVED {
                    unproved.pop_front().inspect(AbortHandle::abort);
                }
                let proof = within(PROOF_TIMEOUT, first_request(node, stream));
                unproved.push_back(proofs.spawn(async move { (from, proof.await) }));
            }
            Some(Ok((from, proof))) = proofs.join_next() => match proof {
                Ok((channel, request)) => drop(tokio::spawn(converse(node, channel, request))),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && Instant::now() >= next_warning => {
                    console::say(format_args!("warning: refused {}: {error}", from.ip()));
                    next_warning = Instant::now() + WARNING_INTERVAL;
                }
                Err(_) => {}
            },
        }
    }
}

async fn first_request(node: &Node, stream: TcpStream) -> io::Result<(Channel, Request)> {
    let mut channel = Channel::open(stream, &node.key, End::Listener).await?;
    let request = channel.receive().await?;
    Ok((channel, request))
}

async fn converse(node: &Node, mut channel: Channel, mut request: Request) -> io::Result<()> {
    loop {
        let reply = answer(node, &mut channel, request).await?;
        let exchange = async {
            channel.send_bytes(&reply).await?;
            channel.receive().await
        };
        request = within(IDLE_TIMEOUT, exchange).await?;
    }
}

async fn answer(node: &Node, channel: &mut Channel, request: Request) -> io::Result<Vec<u8>> {
    fn encode(reply: Result<impl Serialize, Refusal>) -> io::Result<Vec<u8>> {
        postcard::to_stdvec(&reply).map_err(io::Error::other)
    }
    let Request::To(cluster, member, call) = request else { return encode(Ok(node.status())) };
    let is_addressee = member == node.me && Some(cluster) == node.cluster();
    if member.id == node.me.id && Some(cluster) != node.cluster() {
        *node.last_claim.lock().unwrap() = Some((cluster, Instant::now()));
    }
    let Some(raft) = node.raft.get().filter(|_| is_addressee) else {
        return encode(Err::<(), _>(Refusal::for_now("another node has that address now")));
    };
    match call {
        Call::Append(request, acknowledged) => {
            encode(append(node, raft, request, acknowledged).await)
        }
        Call::Vote(request) => encode(raft.vote(request).await.map_err(Refusal::for_now)),
        Call::PreVote(request) => encode(raft.pre_vote(request).await.map_err(Refusal::for_now)),
        Call::TransferLeader(request) => {
            encode(raft.handle_transfer_leader(request).await.map_err(Refusal::for_now))
        }
        Call::Snapshot(vote, meta) => encode(Ok(install(node, raft, channel, vote, meta).await?)),
        Call::Propose(leader, writes) => encode(leading::propose(node, leader, writes).await),
        Call::ReadIndex => encode(leading::read_index(node).await),
        Call::Join { member, address, is_admitted } => {
            encode(members::admit(node, member, address, is_admitted).await)
        }
        Call::Remove(id) => encode(members::remove(node, id).await),
    }
}

async fn append(
    node: &Node,
    raft: &Raft,
    request: AppendEntriesRequest<Types>,
    acknowledged: u64,
) -> Result<StreamAppendResult<Types>, Refusal> {
    let count = request.entries.len() as u64;
    if count > 0 && compaction::is_log_full(node) {
        return Err(Refusal::for_now("its log is full"));
    }
    let reply = raft.append_entries(request).await.map_err(Refusal::for_now)?.map_err(Into::into);
    match reply {
        Ok(_) => node.entries_received.add(count),
        // A majority that counted on those entries could now elect a leader without them.
        Err(StreamAppendError::Conflict(missing)) if missing.index <= acknowledged => {
            let cause = format!(
                "it lacks entry {}, which this node has acknowledged, so it is an old copy or its end is lost",
                missing.index
            );
            console::exit(damaged(node.directory.path(), cause))
        }
        Err(_) => {}
    }
    Ok(reply)
}

async fn install(
    node: &Node,
    raft: &Raft,
    channel: &mut Channel,
    vote: Vote,
    meta: SnapshotMeta,
) -> io::Result<SnapshotResponse<Types>> {
    let cannot_write = |error| -> ! {
        let directory = node.directory.path().display();
        console::exit(anyhow!("cannot write the leader's snapshot in {directory}: {error}"))
    };
    let mut file =
        node.snapshots.create(meta.clone()).await.unwrap_or_else(|error| cannot_write(error));
    loop {
        let bytes = within(IDLE_TIMEOUT / 4, channel.receive_bytes()).await?;
        if bytes.is_empty() {
            break;
        }
        file.append(&bytes).await.unwrap_or_else(|error| cannot_write(error));
    }
    file.sync().await.unwrap_or_else(|error| cannot_write(error));
    node.snapshots_received.add(1);
    let snapshot = Snapshot { meta, snapshot: SnapshotData::Received(file.into()) };
    raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)
}
