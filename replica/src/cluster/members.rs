//! The leader's side of membership. Every change goes through the log.
//!
//! A new member starts as a learner, which has no vote. Once it has caught up it becomes a voter, in the same step in which
//! any earlier incarnation of its id stops being one.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use openraft::{ChangeMembers, RaftMetrics};
use tokio::time::{sleep, timeout};

use super::POLL_INTERVAL;
use crate::address::{Address, Id, MAX_MEMBERS};
use crate::consensus::{Member, Types, index_of};
use crate::console;
use crate::node::Node;
use crate::peers::{Client, Refusal, Request, leading};
use crate::status::Status;

/// How long a change is waited for. One that takes longer may still happen.
pub(crate) const CHANGE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn admit(
    node: &Node,
    member: Member,
    address: Address,
    is_admitted: bool,
) -> Result<(), Refusal> {
    let members = settled_members(node).await?.membership_config;
    if members.get_node(&member).is_some() {
        return Ok(());
    }
    let refuse = |cause| Err(Refusal::ForGood(cause));
    if is_admitted {
        return refuse(format!(
            "node {member} has been removed from the cluster, or replaced. To add it again, start it with an empty --log"
        ));
    }
    // A node that has lost its log comes back with both its id and its address.
    if let Some((other, at)) =
        members.nodes().find(|(it, at)| (it.id == member.id) != (**at == address))
    {
        return refuse(format!(
            "node {member} at {address} cannot join, because the cluster has node {other} at {at}. Choose another \
             id and address, or first run `concord-replica remove {other}`"
        ));
    }
    if members.nodes().filter(|(other, _)| other.id != member.id).count() >= MAX_MEMBERS {
        return refuse(format!("the cluster has {MAX_MEMBERS} members, which is the limit"));
    }
    let found: Result<Status, _> = Client::new(node.key).call(&address, &Request::Status).await;
    let unreachable =
        |error| Refusal::for_now(format!("the leader cannot reach {address}: {error}"));
    if found.map_err(unreachable)?.member != member {
        return refuse(format!(
            "another node is running at {address}, so this one has a duplicate id"
        ));
    }
    let abandoned =
        members.membership().non_write_voter_ids().filter(|other| other.id == member.id);
    let steps = vec![
        ChangeMembers::RemoveNodes(abandoned.collect()),
        ChangeMembers::AddNodes([(member, address)].into()),
    ];
    change(node, steps).await
}

pub(crate) async fn remove(node: &Node, id: Id) -> Result<(), Refusal> {
    let metrics = settled_members(node).await?;
    let members = &metrics.membership_config;
    let staying: Vec<_> = members.voter_ids().filter(|voter| voter.id != id).collect();
    let alive = staying.iter().filter(|&&voter| is_alive(node, &metrics, voter)).count();
    if 2 * alive <= staying.len() {
        return Err(Refusal::ForGood(format!(
            "without node {id}, only {alive} of {} voters would be running, which is no majority",
            staying.len()
        )));
    }
    let learners = members.membership().non_write_voter_ids().filter(|learner| learner.id == id);
    let steps = vec![
        ChangeMembers::RemoveNodes(learners.collect()),
        ChangeMembers::ReplaceAllVoters(staying.into_iter().collect()),
    ];
    change(node, steps).await
}

/// While this node leads, it gives learners their votes, and finishes a change that its predecessor began.
pub(crate) async fn settle(node: &'static Node) -> Result<Infallible> {
    // A learner has caught up if it has what was committed one poll ago.
    let mut committed_before = u64::MAX;
    loop {
        sleep(POLL_INTERVAL).await;
        let metrics = node.metrics().await;
        let members = metrics.membership_config.membership();
        let needed = std::mem::replace(&mut committed_before, index_of(metrics.local_committed));
        let Some(matched) = &metrics.replication else { continue };
        let has_caught_up = |learner: &Member| {
            let index = index_of(matched.get(learner).copied().flatten());
            index >= needed && is_alive(node, &metrics, *learner)
        };
        if members.get_joint_config().len() > 1 {
            let _ = change(node, Vec::new()).await;
        } else if let Some(learner) = members.non_write_voter_ids().find(has_caught_up) {
            let earlier = members.voter_ids().filter(|voter| voter.id == learner.id);
            let steps = vec![
                ChangeMembers::AddVoterIds(BTreeSet::from([learner])),
                ChangeMembers::RemoveVoters(earlier.collect()),
            ];
            if change(node, steps).await.is_ok() {
                console::say(format_args!("node {learner} has caught up, and now votes"));
            }
        }
    }
}

pub(super) fn is_alive(node: &Node, metrics: &RaftMetrics<Types>, member: Member) -> bool {
    let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(&member)?);
    member == node.me || node.is_recent(heard)
}

/// The members, if this node leads and no change is under way.
async fn settled_members(node: &Node) -> Result<RaftMetrics<Types>, Refusal> {
    leading::read_index(node).await?;
    let metrics = node.metrics().await;
    let is_joint = metrics.membership_config.get_joint_config().len() > 1;
    if is_joint || metrics.membership_config != metrics.committed_membership_config {
        return Err(Refusal::for_now("the members are being changed"));
    }
    Ok(metrics)
}

async fn change(node: &Node, steps: Vec<ChangeMembers<Member, Address>>) -> Result<(), Refusal> {
    let change = node.raft.wait().await.change_membership(ChangeMembers::Batch(steps), false);
    let outcome = timeout(CHANGE_TIMEOUT, change).await.map_err(Refusal::for_now)?;
    outcome.map(drop).map_err(Refusal::for_now)
}
