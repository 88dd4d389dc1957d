//! Keeping the log short: when the server saves a snapshot, and how much of the log is then cut.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::consensus::index_of;
use crate::console::Repeats;
use crate::node::Node;
use crate::server::Saves;

/// Without `--log-size`, the log grows to half of the snapshot's size, within these bounds. So the work of saving stays in
/// proportion to that of logging. The upper bound is there because each entry takes some memory.
const DEFAULT_LOG_SIZE: (u64, u64) = (64 << 20, 1 << 30);
/// The log takes no more entries at this many times its size.
const FULL_FACTOR: u64 = 4;
/// One in this many of the entries that a snapshot covers is kept, so that a follower that lags a little does not need it.
const KEPT_ONE_IN: u64 = 4;

/// While a follower gets the snapshot, and for this long afterwards, the log is cut as late as may be. Otherwise the follower could
/// find its next entries gone, and need snapshots for ever.
const CATCHING_UP: Duration = Duration::from_secs(10);
/// A leader puts off a cut while it sends those entries. If it is deposed meanwhile, only the next snapshot brings the cut about.
const CUT_TIMEOUT: Duration = Duration::from_secs(2);

const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The time before a snapshot that has failed is tried again.
pub(crate) const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Whether the log has `factor` times its size, and a snapshot at `index` would cover half of its entries.
fn is_due(node: &Node, factor: u64, index: u64) -> bool {
    let (log, snapshot) = (node.log.extent(), node.snapshots.current());
    let default = (snapshot.bytes / 2).clamp(DEFAULT_LOG_SIZE.0, DEFAULT_LOG_SIZE.1);
    log.bytes >= factor * node.options.log_size.unwrap_or(default)
        && index > log.purged.midpoint(log.last).max(snapshot.index())
}

/// Whether a follower's new entries must wait until the server has caught up and saved a snapshot. That needs no peer, so they never wait
/// for each other.
pub(crate) fn is_log_full(node: &Node) -> bool {
    is_due(node, FULL_FACTOR, node.committed.progress().index)
}

/// The same for a leader, whose log also grows while its followers take nothing.
pub(crate) fn is_leaders_log_full(node: &Node) -> bool {
    is_due(node, FULL_FACTOR, node.log.extent().last)
}

pub(crate) async fn run(node: &'static Node, mut saves: Saves) -> Result<Infallible> {
    let mut failures = Repeats::default();
    loop {
        sleep(CHECK_INTERVAL).await;
        let applied = node.server.borrow().applied;
        let is_sending =
            node.snapshot_last_sent.lock().unwrap().is_some_and(|at| at.elapsed() < CATCHING_UP);
        if !is_due(node, if is_sending { FULL_FACTOR - 1 } else { 1 }, applied) {
            continue;
        }
        match saves.save(node, None).await {
            Ok(()) => {
                failures = Repeats::default();
                cut(node).await?;
            }
            Err(error) => {
                failures.say(format_args!("warning: cannot save a snapshot: {error:#}"));
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

/// Cuts the log behind the current snapshot, and waits for that.
async fn cut(node: &Node) -> Result<()> {
    let raft = node.raft.wait().await;
    let index = node.snapshots.current().index();
    while index_of(node.metrics().await.snapshot) < index {
        raft.trigger().snapshot().await?;
        sleep(CHECK_INTERVAL).await;
    }
    let last_cut = index - index.saturating_sub(node.log.extent().purged) / KEPT_ONE_IN;
    raft.trigger().purge_log(last_cut).await?;
    let start = Instant::now();
    while node.log.extent().purged < last_cut && start.elapsed() < CUT_TIMEOUT {
        sleep(CHECK_INTERVAL).await;
    }
    Ok(())
}
