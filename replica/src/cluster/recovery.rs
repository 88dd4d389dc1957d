//! Going on from one node's log, when a majority is lost for good.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use openraft::storage::{IOFlushed, RaftLogReader, RaftLogStorage};

use crate::consensus::{Entry, LeaderId, LogId, Member, Payload, Vote};
use crate::storage::{Directory, Log, Snapshots};

/// Ends a stopped node's log with an entry that makes it the only member. When it next starts it elects itself, and so commits all
/// that the log holds. Returns the index of the last entry before that one.
pub(crate) async fn recover(path: &Path) -> Result<u64> {
    let directory = Directory::claim_as_it_is(path)?;
    let (identity, snapshot) = (directory.identity(), Snapshots::open(directory.path())?.current());
    let mut log = Log::open(&directory, None)?;
    let (last, vote) = (log.get_log_state().await?.last_log_id, log.read_vote().await?);
    ensure!(
        identity.cluster.is_some() && snapshot.index() > 0 && log.extent().last >= snapshot.index(),
        "the node of {} had not caught up with its cluster, so recover another",
        path.display()
    );
    let (last, term) = (last.expect("it is not empty"), vote.map_or(0, |vote| vote.leader_id.term));
    // As a new incarnation, it takes no calls from the old members, should those come back after all.
    let member = Member { incarnation: rand::random(), ..identity.member };
    let leader = LeaderId { term: term.max(last.leader_id.term) + 1, node_id: member };
    let alone = openraft::Membership::new(
        vec![[member].into()],
        BTreeMap::from([(member, identity.address)]),
    )?;
    log.save_vote(&Vote::new(leader.term, member)).await?;
    let entry =
        Entry { log_id: LogId::new(leader, last.index + 1), payload: Payload::Membership(alone) };
    log.append([entry], IOFlushed::noop()).await?;
    log.sync().await?;
    directory.update(|identity| {
        identity.member = member;
        // The server may have applied entries that the log had not synced, and whose indices will now be used again.
        identity.restored_in_boot = None;
    })?;
    Ok(last.index)
}
