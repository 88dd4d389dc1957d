//! Finds where a probe would run so seldom that its size matters more than its speed.

use crate::graph::{cyclic_components, least_work_through, reverse_postorder};
use crate::{Function, Node, NodeId, Work};

/// A guess at the least that a call does.
const TYPICAL_CALL: Work = 30;
/// With this much work for each run of a probe, a few more cycles go unnoticed.
const SELDOM: f64 = 200.0;

/// For each node, whether its function does much work for each time that the node runs.
///
/// Without a profile, the compiler's estimates are often wrong by far. So this counts only the work on the shortest path,
/// and takes no node in a loop to be rare: a loop behind many branches is where a parser spends its time.
pub fn runs_seldom(function: &Function) -> Vec<bool> {
    let nodes = &function.nodes;
    let work =
        |node: &Node| if node.effect.is_plain() { node.effect.reach() } else { TYPICAL_CALL };
    let order = reverse_postorder(nodes, [0], |_| true);
    let least = least_work_through(nodes, &order, work, |node| node.returns);
    let is_seldom = |node: NodeId| least[node] as f64 > SELDOM * nodes[node].frequency;
    let mut seldom: Vec<_> = (0..nodes.len()).map(is_seldom).collect();
    cyclic_components(nodes, |_| true).into_iter().flatten().for_each(|node| seldom[node] = false);
    seldom
}
