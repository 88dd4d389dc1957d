//! Short loops, which end by themselves soon enough to need no probe. Each is folded into its preheader, which leaves the
//! rest of the placement a graph in which every cycle needs one.

use crate::graph::{cycle_heads, membership, reverse_postorder};
use crate::{Limits, Loop, Node, NodeId, Summary, Work};

/// Replaces the loop with plain work, if its trip count is bounded and that work is little enough. Says whether it did.
pub(crate) fn fold_if_short(nodes: &mut [Node], the_loop: &Loop, limits: Limits) -> bool {
    let Some(trips) = the_loop.max_trips else { return false };
    let is_member = membership(nodes, &the_loop.members);
    let follow = |node: NodeId| is_member[node] && node != the_loop.header;
    let order = reverse_postorder(nodes, [the_loop.header], follow);
    if !order.iter().all(|&node| nodes[node].effect.is_plain())
        || !cycle_heads(nodes, &order, follow).is_empty()
    {
        return false;
    }
    let work = trips.saturating_mul(longest_path(nodes, &order).max(1));
    if work > limits.short_loop() {
        return false;
    }
    let successors = order.iter().flat_map(|&node| &nodes[node].successors);
    let mut exits: Vec<_> = successors.copied().filter(|&node| !is_member[node]).collect();
    exits.sort_unstable();
    exits.dedup();
    nodes[the_loop.preheader].effect = Summary::work(work);
    nodes[the_loop.preheader].successors = exits;
    true
}

/// The most work on any path that goes forward in `order`.
fn longest_path(nodes: &[Node], order: &[NodeId]) -> Work {
    let mut before = vec![0; nodes.len()];
    let mut longest = 0;
    for &node in order {
        let after = before[node] + nodes[node].effect.reach();
        longest = longest.max(after);
        nodes[node].successors.iter().for_each(|&next| before[next] = after.max(before[next]));
    }
    longest
}
