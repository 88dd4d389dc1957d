//! A node's own side of membership: asking to be added, and finding out that it does not belong.

use std::collections::BTreeSet;
use std::convert::Infallible;

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::POLL_INTERVAL;
use super::members::CHANGE_TIMEOUT;
use crate::console::Repeats;
use crate::node::Node;
use crate::peers::{Call, CallError, Client, Refusal, Request, survey};
use crate::status::{Role, Status};

/// A member asks around once it has heard from no leader in this many polls. An election is shorter.
const POLLS_OF_SILENCE: u32 = 10;

pub(crate) async fn keep_place(node: &'static Node) -> Result<Infallible> {
    let (mut warnings, mut silent_polls) = (Repeats::default(), 0);
    loop {
        let (own, is_admitted) = (node.status(), node.directory.identity().is_admitted);
        let committed = node.metrics().await.committed_membership_config;
        if !is_admitted && own.has_leader && committed.get_node(&node.me).is_some() {
            node.directory.update(|identity| identity.is_admitted = true)?;
        }
        silent_polls = if own.has_leader { 0 } else { silent_polls + 1 };
        if own.has_leader {
            warnings = Repeats::default();
        } else if silent_polls >= POLLS_OF_SILENCE || own.members.is_empty() {
            if let Some(obstacle) = ask_around(node, &own).await?.filter(|_| is_admitted) {
                warnings.say(format_args!("warning: this node has no leader: {obstacle}"));
            }
            silent_polls = 0;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Looks for a leader, and asks it for a place. Returns what stands in the way for now.
async fn ask_around(node: &Node, own: &Status) -> Result<Option<String>> {
    let (cluster, address) = (own.cluster.expect("Raft has started"), node.options.address());
    let members = own.members.iter().map(|member| &member.address);
    let mut unasked: BTreeSet<_> = members.chain(own.peers.0.values()).cloned().collect();
    let (mut asked, mut obstacles) = (BTreeSet::from([address.clone()]), Vec::new());
    // The leader may be a member that only other nodes know of.
    while let addresses @ [_, ..] = &unasked.difference(&asked).cloned().collect::<Vec<_>>()[..] {
        asked.extend(addresses.iter().cloned());
        for (at, answer) in survey(node.key, addresses.to_vec()).await {
            match answer {
                Err(error) => obstacles.push(format!("{at}: {error}")),
                Ok(peer) if peer.cluster != own.cluster => {
                    check_is_not_expected(node, &peer, cluster)?;
                    obstacles.push(format!("{at} is not in this cluster"));
                }
                Ok(peer) if peer.role == Role::Leader => {
                    let is_admitted = node.directory.identity().is_admitted;
                    let join =
                        Call::Join { member: node.me, address: address.clone(), is_admitted };
                    let request = Request::To(cluster, peer.member, join);
                    return match Client::new(node.key)
                        .call_within(CHANGE_TIMEOUT, &at, &request)
                        .await
                    {
                        Ok(()) if is_admitted => Ok(None),
                        Ok(()) => node
                            .directory
                            .update(|identity| identity.is_admitted = true)
                            .map(|()| None),
                        Err(CallError::Refused(Refusal::ForGood(cause))) => bail!(cause),
                        Err(error) => Ok(Some(format!("{at}: {error}"))),
                    };
                }
                Ok(peer) => unasked.extend(peer.members.into_iter().map(|member| member.address)),
            }
        }
    }
    Ok((!obstacles.is_empty()).then(|| obstacles.join("; ")))
}

/// If another cluster is running and has a member at this node's address, then this node was given the wrong directory.
fn check_is_not_expected(node: &Node, peer: &Status, cluster: u64) -> Result<()> {
    let expects_me = peer.members.iter().any(|member| member.address == *node.options.address());
    match peer.cluster {
        Some(other) if peer.has_leader && expects_me => bail!(
            "the log in {} belongs to another cluster than the peers do: {cluster:016x}, not {other:016x}. \
             Nothing was changed. Give this node its own directory, or an empty one",
            node.directory.path().display()
        ),
        _ => Ok(()),
    }
}
