//! How a node with an empty log gets a cluster.
//!
//! A node cannot tell by itself whether it is new or has lost its disk. So a cluster is founded only when every peer has said
//! that it has none. One node does that, by saving its server's data as the first snapshot, with all peers as voters.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, bail};
use concord_replication::Stored;
use tokio::time::sleep;

use super::POLL_INTERVAL;
use crate::address::Address;
use crate::compaction;
use crate::consensus::{ClusterId, LeaderId, LogId, Member, Membership, SnapshotMeta};
use crate::console::{self, Repeats};
use crate::node::Node;
use crate::peers::survey;
use crate::server::Saves;
use crate::status::{ServerState, Status};

const FIRST_INDEX: u64 = 1;

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Join(ClusterId),
    Found(BTreeMap<Member, Address>),
    Wait(String),
}

pub(crate) async fn find_or_found(node: &'static Node, saves: &mut Saves) -> Result<()> {
    if node.cluster().is_some() {
        return Ok(());
    }
    node.snapshots.discard()?;
    node.committed.skip_to(SnapshotMeta::default());
    let (start, mut reasons) = (Instant::now(), Repeats::default());
    // A leader or a candidate calls each member well within this time.
    let listening_time = 3 * node.options.election_timeout;
    node.server.subscribe().wait_for(|server| server.state != ServerState::Starting).await?;
    loop {
        let others = node.options.peers.0.values().filter(|it| *it != node.options.address());
        let answers = survey(node.key, others.cloned()).await;
        let answers = answers.into_iter().map(|(at, it)| (at, it.map_err(|why| why.to_string())));
        let claim = node.last_claim.lock().unwrap().filter(|(_, at)| at.elapsed() < listening_time);
        match (decide(&node.status(), answers.collect())?, claim) {
            (Step::Join(cluster), _) => {
                return node.directory.update(|identity| identity.cluster = Some(cluster));
            }
            (Step::Wait(reason), _) => reasons.say(format_args!("waiting for {reason}")),
            // The cluster has grown since this node's flags were written, and then the node has lost its disk.
            (Step::Found(_), Some((cluster, _))) => bail!(
                "cluster {cluster:016x} has a member at this address, so no other is founded. Add its present \
                 members to --peers"
            ),
            (Step::Found(_), None) if start.elapsed() < listening_time => {}
            (Step::Found(members), None) => match saves
                .save(node, Some(first_snapshot(node.me, members)))
                .await
            {
                Ok(()) => return found(node).await,
                Err(error) => {
                    reasons.say(format_args!("warning: cannot save the first snapshot: {error:#}"));
                    sleep(compaction::RETRY_DELAY).await;
                }
            },
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// The server restores its own snapshot, which gives its data a position. Only that makes the cluster lasting and known to
/// peers, so a founding that is interrupted just starts again.
async fn found(node: &Node) -> Result<()> {
    let cluster = rand::random();
    node.directory.assume_cluster(cluster);
    node.committed.skip_to(node.snapshots.current().meta);
    node.server.subscribe().wait_for(|_| node.directory.trusts_server_data()).await?;
    console::say(format_args!("node {} has founded cluster {cluster:016x}", node.me));
    Ok(())
}

fn decide(own: &Status, answers: Vec<(Address, Result<Status, String>)>) -> Result<Step> {
    let statuses = || answers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
    let stored = own.server.stored.expect("the server has started");
    let expects_me = |peer: &Status| peer.members.iter().any(|it| it.member == own.member);
    let to_join = statuses().find(|peer| peer.has_leader || expects_me(peer));
    if let Some(cluster) = to_join.and_then(|peer| peer.cluster) {
        Node::check_data(stored, cluster)?;
        return Ok(Step::Join(cluster));
    }
    for (address, answer) in &answers {
        let reason = match answer {
            Err(error) => error.clone(),
            Ok(peer) if peer.cluster.is_some() => "its cluster has no leader yet".into(),
            Ok(peer) if peer.peers != own.peers => "it has other --peers than this node".into(),
            Ok(peer) if own.peers.0[&peer.member.id] != *address => {
                format!("it says that it is node {}, which --peers has elsewhere", peer.member)
            }
            Ok(peer) if peer.server.stored.is_none() => "its server is starting".into(),
            Ok(_) => continue,
        };
        return Ok(Step::Wait(format!("the node at {address}: {reason}")));
    }
    // Data at the first index has had no write in its cluster, whose founding was probably interrupted.
    if let Stored::At(position) = stored
        && position.index != FIRST_INDEX
    {
        bail!(
            "the server's data belongs to cluster {:016x}, but no node has that cluster's log. Nothing was \
             changed. To found a new cluster from this data, make it unreplicated first, as `concord-leveldb --detach` does",
            position.cluster
        );
    }
    let mut all: Vec<_> = statuses().chain([own]).collect();
    all.sort_by_key(|node| node.member);
    let mut with_data = all.iter().filter(|node| node.server.stored != Some(Stored::Nothing));
    let founder = with_data.next().unwrap_or(&all[0]).member;
    if let Some(rival) = with_data.next().map(|node| node.member) {
        let problem = format!("the servers of nodes {founder} and {rival} both have data");
        if stored == Stored::Nothing || founder == own.member {
            return Ok(Step::Wait(format!("an operator: {problem}")));
        }
        bail!(
            "{problem}, but a cluster can start from only one's. Nothing was changed. Start the other without its data"
        );
    }
    if founder != own.member {
        return Ok(Step::Wait(format!("node {founder} to found the cluster")));
    }
    Ok(Step::Found(all.iter().map(|it| (it.member, own.peers.0[&it.member.id].clone())).collect()))
}

fn first_snapshot(founder: Member, members: BTreeMap<Member, Address>) -> SnapshotMeta {
    let first = Some(LogId::new(LeaderId { term: 0, node_id: founder }, FIRST_INDEX));
    let voters = vec![members.keys().copied().collect()];
    let members = openraft::Membership::new(voters, members).expect("each voter has an address");
    SnapshotMeta { last_log_id: first, last_membership: Membership::new(first, members) }
}

#[cfg(test)]
mod tests {
    use concord_replication::Position;

    use super::*;
    use crate::status::{Role, ServerStatus};

    fn new_node(id: u16, stored: Stored) -> Status {
        Status {
            member: Member { id, incarnation: 7 },
            cluster: None,
            peers: "1=7001,2=7002,3=7003".parse().unwrap(),
            role: Role::Joining,
            term: 0,
            has_leader: false,
            members: Vec::new(),
            committed: 0,
            server: ServerStatus { stored: Some(stored), ..ServerStatus::default() },
        }
    }

    fn step_of(id: u16, nodes: &[Status], silent: u16) -> Result<Step> {
        let answers = nodes.iter().filter(|node| node.member.id != id).map(|node| {
            let answer = Some(node.clone()).filter(|_| node.member.id != silent);
            (node.peers.0[&node.member.id].clone(), answer.ok_or("silent".into()))
        });
        decide(&nodes[usize::from(id) - 1], answers.collect())
    }

    fn founders(nodes: &[Status], silent: u16) -> Vec<u16> {
        (1..=3)
            .filter(|&id| id != silent && matches!(step_of(id, nodes, silent), Ok(Step::Found(_))))
            .collect()
    }

    #[test]
    fn one_node_founds_and_only_when_all_have_answered() {
        let mut nodes = [1, 2, 3].map(|id| new_node(id, Stored::Nothing));
        assert_eq!(founders(&nodes, 0), [1]);
        assert!(founders(&nodes, 3).is_empty());
        nodes[2] = new_node(3, Stored::Unreplicated);
        assert_eq!(founders(&nodes, 0), [3]);
        nodes[1] = new_node(2, Stored::Unreplicated);
        assert!(founders(&nodes, 0).is_empty());
        assert!(step_of(3, &nodes, 0).unwrap_err().to_string().contains("both have data"));
    }

    #[test]
    fn a_wiped_node_joins_and_data_is_never_overwritten() {
        let mut nodes = [1, 2, 3].map(|id| new_node(id, Stored::Nothing));
        nodes[1].cluster = Some(5);
        assert!(founders(&nodes, 0).is_empty());
        nodes[1].has_leader = true;
        assert_eq!(step_of(1, &nodes, 3).unwrap(), Step::Join(5));
        for stored in [Stored::Unreplicated, Stored::At(Position { cluster: 6, index: 9 })] {
            nodes[0] = new_node(1, stored);
            assert!(step_of(1, &nodes, 0).is_err());
        }
    }
}
