//! Longest paths between probes.

use crate::graph::{cycle_heads, reverse_postorder};
use crate::{Node, NodeId, Summary};

/// The reachable nodes, each before its successors unless those are barriers: what leaves a
/// barrier does not depend on what enters it. Fails with a node on a cycle that has no barrier.
pub(crate) fn order(nodes: &[Node]) -> Result<Vec<NodeId>, NodeId> {
    let follow = |node: NodeId| !nodes[node].is_barrier();
    let order = reverse_postorder(nodes, reverse_postorder(nodes, [0], |_| true), follow);
    cycle_heads(nodes, &order, follow).first().map_or(Ok(order), |&node| Err(node))
}

/// For each node, a summary of the paths from the function's entry to its start. Its `head` is not
/// tracked.
///
/// `visit` sees each node with its paths just before they are extended past it, and may give it a
/// probe. A barrier's paths are incomplete at that point.
pub(crate) fn forward(
    nodes: &mut [Node],
    order: &[NodeId],
    mut visit: impl FnMut(NodeId, &mut Node, Summary),
) -> Vec<Summary> {
    let mut before = vec![Summary::NO_PATH; nodes.len()];
    before[0] = Summary::work(0);
    for &id in order {
        let node = &mut nodes[id];
        visit(id, node, before[id]);
        let after = Summary { head: None, ..before[id].then(node.summary()) };
        for &next in &node.successors {
            before[next] = before[next].or(after);
        }
    }
    before
}
