//! What a leader does for the reads and writes of any node, and how a node asks it to.

use std::time::Duration;

use openraft::ReadPolicy;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::{Call, CallError, Client, Refusal, Request};
use crate::compaction;
use crate::consensus::{LeaderId, Write};
use crate::node::{Leader, Node};

/// How soon a refused request is tried again, and a change of leader is noticed.
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// Appends the writes, if this node leads as `leader`. It does not wait for them to commit.
pub(super) async fn propose(
    node: &Node,
    leader: LeaderId,
    writes: Vec<Write>,
) -> Result<(), Refusal> {
    if compaction::is_leaders_log_full(node) {
        return Err(Refusal::for_now(
            "the leader's log is full, because a majority or its own server lags",
        ));
    }
    let raft = node.raft.wait().await;
    // Raft takes or refuses the batch as a whole, so the first write's fate tells.
    let (responder, mut first) = ProgressResponder::complete_only();
    let mut responder = Some(responder);
    let batch: Vec<_> = writes.into_iter().map(|write| (write, responder.take())).collect();
    raft.write_many(batch).with_leader(leader).await.map_err(Refusal::for_now)?;
    // Raft acts on its messages in order, so after this one a refusal has been sent.
    let _ = raft.with_raft_state(|_| ()).await;
    match first.try_recv() {
        Ok(Err(ClientWriteError::ForwardToLeader(_))) => Err(Refusal::for_now(NO_MAJORITY)),
        _ => Ok(()),
    }
}

const NO_MAJORITY: &str = "no leader is in touch with a majority";

/// The commit index, once a majority has confirmed that this node still leads. It depends on no clock, and covers the entry
/// with which the leader began its term.
pub(crate) async fn read_index(node: &Node) -> Result<u64, Refusal> {
    #[cfg(debug_assertions)]
    if node.options.stale_reads {
        return Ok(node.committed.progress().index);
    }
    let confirmed = node.raft.wait().await.ensure_linearizable(ReadPolicy::ReadIndex).await;
    confirmed.map(|log_id| log_id.index()).map_err(|_| Refusal::for_now(NO_MAJORITY))
}

/// Asks `leader`, which may be this node, to append the writes. An error says why they are certainly not in its log.
pub(crate) async fn send_writes(
    node: &Node,
    client: &mut Client,
    leader: &Leader,
    writes: Vec<Write>,
) -> Result<(), String> {
    let outcome = if leader.id.node_id == node.me {
        propose(node, leader.id, writes).await.map_err(Into::into)
    } else {
        call(node, client, leader, Call::Propose(leader.id, writes)).await
    };
    match outcome {
        Ok(()) | Err(CallError::NoReply(_)) => Ok(()),
        Err(error) => Err(after_a_pause(leader, error).await),
    }
}

pub(crate) async fn fetch_read_index(
    node: &Node,
    client: &mut Client,
    leader: &Leader,
) -> Result<u64, String> {
    let outcome = if leader.id.node_id == node.me {
        read_index(node).await.map_err(Into::into)
    } else {
        call(node, client, leader, Call::ReadIndex).await
    };
    match outcome {
        Ok(index) => Ok(index),
        Err(error) => Err(after_a_pause(leader, error).await),
    }
}

/// Stops waiting for a leader that has been replaced.
async fn call<T: DeserializeOwned>(
    node: &Node,
    client: &mut Client,
    leader: &Leader,
    call: Call,
) -> Result<T, CallError> {
    let cluster = node.cluster().expect("there is a leader");
    let request = Request::To(cluster, leader.id.node_id, call);
    let replaced = async {
        sleep(RETRY_DELAY).await;
        while node.leader().is_none_or(|now| now.id == leader.id) {
            sleep(RETRY_DELAY).await;
        }
    };
    tokio::select! {
        reply = client.call_within(node.options.election_timeout, &leader.address, &request) => reply,
        () = replaced => Err(CallError::NoReply(std::io::Error::other("it has been replaced"))),
    }
}

async fn after_a_pause(leader: &Leader, error: CallError) -> String {
    sleep(RETRY_DELAY).await;
    match error {
        CallError::Refused(refusal) => refusal.to_string(),
        _ => format!("cannot reach the leader, node {}: {error}", leader.id.node_id),
    }
}
