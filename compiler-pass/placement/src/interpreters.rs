//! Finds the loops of interpreters and state machines.
//!
//! Such a loop makes calls, so it needs pacing probes. But most of its turns are a few instructions, and each probe's write to
//! the countdown would have to wait for the last. So those probes pace in batches.

use crate::cycles::FAST;
use crate::graph::{cyclic_components, least_cycle_work, membership, reverse_postorder};
use crate::{Function, Node, NodeId};

/// A jump with this many targets chooses an instruction or a state.
const LEAST_WAYS: usize = 16;

/// The interpreters' loops in one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interpreters {
    /// For each node, whether it is in such a loop, and runs at most once in each turn.
    pub is_in_turn: Vec<bool>,
    /// The nodes that lead into those loops. They must pace, since a loop may end before its first batch does.
    pub entries: Vec<NodeId>,
}

impl Interpreters {
    /// `None` if there are none.
    pub fn find(function: &Function) -> Option<Self> {
        let nodes = &function.nodes;
        if !nodes.iter().any(is_wide) {
            return None;
        }
        let mut loops = cyclic_components(nodes, |_| true);
        loops.retain(|members| has_fast_turn(nodes, members));
        let mut is_in_turn = membership(nodes, &loops.concat());
        let enters = |&node: &NodeId| {
            !is_in_turn[node] && nodes[node].successors.iter().any(|&next| is_in_turn[next])
        };
        let entries = reverse_postorder(nodes, [0], |_| true).into_iter().filter(enters).collect();
        // One instruction may have a loop of its own, around a slow call.
        let inner_loops = cyclic_components(nodes, |node| !is_wide(node));
        inner_loops.into_iter().flatten().for_each(|node| is_in_turn[node] = false);
        (!loops.is_empty()).then_some(Self { is_in_turn, entries })
    }
}

fn is_wide(node: &Node) -> bool {
    node.successors.len() >= LEAST_WAYS
}

/// Whether some cycle among `members` passes a wide jump, is fast, and makes no call.
fn has_fast_turn(nodes: &[Node], members: &[NodeId]) -> bool {
    members.iter().filter(|&&node| is_wide(&nodes[node])).any(|&jump| {
        let is_member = membership(nodes, members);
        let order = reverse_postorder(nodes, [jump], |node| is_member[node]);
        least_cycle_work(nodes, &order)[jump] <= FAST
    })
}
