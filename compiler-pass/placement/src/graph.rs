//! The model of a function.

use crate::Summary;

/// An index into [`Function::nodes`].
pub type NodeId = usize;

/// A function's control flow. Node 0 is the entry, and has no predecessors.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The nodes, in any order.
    pub nodes: Vec<Node>,
    /// Natural loops that may go without a probe in every iteration, inner ones first. Other cycles
    /// need not be listed.
    pub loops: Vec<Loop>,
}

/// A straight run of instructions, or one call. A probe can go before it, but not inside.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it does.
    pub effect: Summary,
    /// Where control can go next.
    pub successors: Vec<NodeId>,
    /// How often it is expected to run for each call of the function.
    pub frequency: f64,
    /// The probe that comes first, if any.
    pub probe: Option<Probe>,
    /// Whether the function returns when this node ends, as it does after a tail call.
    pub returns: bool,
}

/// The two kinds of probe. Both notice a signal from another core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Also counts down for a core that times itself, which costs several cycles each time. Every
    /// cycle and every branching recursion has one.
    Pacing,
    /// Does not count down. It bounds only the work in a chain of calls or of returns, and the
    /// stack's size limits how long those can be.
    Listening,
}

/// A loop with one way in.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The only node outside the loop that leads to it. It does no work, and leads nowhere else.
    pub preheader: NodeId,
    /// Where each iteration starts.
    pub header: NodeId,
    /// All its nodes, those of inner loops included.
    pub members: Vec<NodeId>,
    /// The most iterations that it ever takes, if known.
    pub max_trips: Option<u64>,
}

impl Node {
    /// What it does, with its probe.
    pub(crate) fn summary(&self) -> Summary {
        if self.probe.is_some() { Summary::PROBE.then(self.effect) } else { self.effect }
    }

    /// Whether every path through it meets a probe.
    pub(crate) fn is_barrier(&self) -> bool {
        self.summary().through.is_none()
    }
}

/// The nodes that `roots` lead to along edges that `follow` accepts, in reverse postorder: each
/// comes before its successors, except along an edge that closes a cycle.
pub(crate) fn reverse_postorder(
    nodes: &[Node],
    roots: impl IntoIterator<Item = NodeId>,
    follow: impl Fn(NodeId) -> bool,
) -> Vec<NodeId> {
    let mut seen = vec![false; nodes.len()];
    let mut order = Vec::new();
    let mut path = Vec::new();
    for root in roots {
        if !std::mem::replace(&mut seen[root], true) {
            path.push((root, nodes[root].successors.iter()));
        }
        while let Some((node, successors)) = path.last_mut() {
            match successors.find(|&&next| !seen[next] && follow(next)) {
                Some(&next) => {
                    seen[next] = true;
                    path.push((next, nodes[next].successors.iter()));
                }
                None => {
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    order.reverse();
    order
}

/// The nodes of `order` that are the target of an accepted edge which does not go forward in it.
pub(crate) fn cycle_heads(
    nodes: &[Node],
    order: &[NodeId],
    follow: impl Fn(NodeId) -> bool,
) -> Vec<NodeId> {
    let mut passed = vec![false; nodes.len()];
    let mut is_head = passed.clone();
    for &node in order {
        passed[node] = true;
        for &next in nodes[node].successors.iter().filter(|&&next| passed[next] && follow(next)) {
            is_head[next] = true;
        }
    }
    order.iter().copied().filter(|&node| is_head[node]).collect()
}
