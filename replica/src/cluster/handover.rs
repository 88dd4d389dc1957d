//! A leader whose server is not well gives way to a node whose server is.
//!
//! The other nodes could go on without this. But whatever ails the server may be ailing its machine, and only the leader's
//! is in every request's way.

use std::convert::Infallible;

use anyhow::Result;
use tokio::time::sleep;

use super::POLL_INTERVAL;
use super::members::is_alive;
use crate::console;
use crate::node::Node;
use crate::peers::survey;
use crate::status::ServerState;

pub(crate) async fn watch(node: &'static Node) -> Result<Infallible> {
    let mut server = node.server.subscribe();
    loop {
        server.wait_for(|server| server.state != ServerState::Up).await?;
        hand_over(node).await;
        sleep(POLL_INTERVAL).await;
    }
}

/// If this node leads, hands over to the healthy voter that has the most of the log, and waits for that to take over.
pub(crate) async fn hand_over(node: &Node) {
    let Some(raft) = node.raft.get().filter(|raft| raft.is_leader()) else { return };
    let metrics = node.metrics().await;
    let members = &metrics.membership_config;
    let others = members.voter_ids().filter(|&it| it != node.me && is_alive(node, &metrics, it));
    let others: Vec<_> = others.collect();
    let addresses: Vec<_> = others.iter().filter_map(|it| members.get_node(it).cloned()).collect();
    let statuses = survey(node.key, addresses).await.into_iter().filter_map(|(_, it)| it.ok());
    let successor = statuses
        .filter(|peer| others.contains(&peer.member) && peer.server.state == ServerState::Up)
        .max_by_key(|peer| peer.committed);
    let state = node.server.borrow().state;
    let Some(successor) = successor.filter(|_| state != ServerState::Up) else { return };
    console::say(format_args!(
        "handing leadership to node {}, because this node's server is {}",
        successor.member,
        state.name()
    ));
    let _ = raft.trigger().transfer_leader(successor.member).await;
    let waiting = raft.wait(Some(2 * node.options.election_timeout));
    let _ = waiting.metrics(|metrics| !metrics.state.is_leader(), "a successor").await;
}
