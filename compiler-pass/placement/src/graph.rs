//! The model of a function.

use crate::{Summary, Work};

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
    /// Whether it ends in a computed jump, as an interpreter's dispatch does. The code generator copies such a node to
    /// the end of each predecessor, unless it has a probe.
    pub is_dispatch: bool,
    /// Whether it stores to memory.
    pub writes: bool,
}

/// The kinds of probe. All notice a signal from another core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Also counts down for a core that times itself, which costs a store each time. Every cycle
    /// that makes a call has one, and so has every branching recursion.
    Pacing,
    /// Does not count down. It bounds only the work in a chain of calls or of returns, and the
    /// stack's size limits how long those can be.
    Listening,
    /// Counts in a register, and paces only when that [`Tally`](crate::Tally) is full. It is as cheap as a listening
    /// probe, and serves fast cycles that make no call.
    Tallying,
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
    /// One that runs once in each call, and leads nowhere yet.
    pub fn new(effect: Summary) -> Self {
        Self {
            effect,
            successors: Vec::new(),
            frequency: 1.0,
            probe: None,
            returns: false,
            is_dispatch: false,
            writes: false,
        }
    }

    /// What it does, with its probe.
    pub(crate) fn summary(&self) -> Summary {
        if self.probe.is_some() { Summary::PROBE.then(self.effect) } else { self.effect }
    }

    /// Whether every path through it meets a pacing probe.
    pub(crate) fn always_paces(&self) -> bool {
        self.probe == Some(Probe::Pacing) || self.effect.through.is_none()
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

pub(crate) fn probe_all(
    nodes: &mut [Node],
    chosen: impl IntoIterator<Item = NodeId>,
    probe: Probe,
) {
    chosen.into_iter().for_each(|node| nodes[node].probe = Some(probe));
}

/// For each of `nodes`, whether it is one of `members`.
pub(crate) fn membership(nodes: &[Node], members: &[NodeId]) -> Vec<bool> {
    let mut is_member = vec![false; nodes.len()];
    members.iter().for_each(|&node| is_member[node] = true);
    is_member
}

/// The largest sets of reachable nodes that all lie on cycles with each other, of the cycles that keep to open nodes.
pub(crate) fn cyclic_components(
    nodes: &[Node],
    is_open: impl Fn(&Node) -> bool,
) -> Vec<Vec<NodeId>> {
    let open =
        reverse_postorder(nodes, [0], |_| true).into_iter().filter(|&node| is_open(&nodes[node]));
    let edges = open.flat_map(|node| nodes[node].successors.iter().map(move |&next| (node, next)));
    let graph = petgraph::Graph::<(), (), petgraph::Directed, NodeId>::from_edges(edges);
    let mut components = petgraph::algo::kosaraju_scc(&graph);
    components.retain(|members| members.len() > 1 || graph.contains_edge(members[0], members[0]));
    components.iter().map(|members| members.iter().map(|node| node.index()).collect()).collect()
}

/// For each node, the least `work` on a path through it that starts at the first of `order`, goes forward in that, and
/// ends with a node that `is_last`. It is `Work::MAX` where there is no such path.
pub(crate) fn least_work_through(
    nodes: &[Node],
    order: &[NodeId],
    work: impl Fn(&Node) -> Work,
    is_last: impl Fn(&Node) -> bool,
) -> Vec<Work> {
    let (mut before, mut after) = (vec![Work::MAX; nodes.len()], vec![Work::MAX; nodes.len()]);
    before[order[0]] = 0;
    for &id in order {
        let reached = before[id].saturating_add(work(&nodes[id]));
        nodes[id].successors.iter().for_each(|&next| before[next] = reached.min(before[next]));
    }
    for &id in order.iter().rev() {
        let node = &nodes[id];
        let rest =
            node.successors.iter().map(|&next| after[next]).chain(is_last(node).then_some(0));
        after[id] = rest.fold(Work::MAX, Work::min).saturating_add(work(node));
    }
    before.into_iter().zip(after).map(|(before, after)| before.saturating_add(after)).collect()
}

/// The same for the cycles through the first of `order` that make no call.
pub(crate) fn least_cycle_work(nodes: &[Node], order: &[NodeId]) -> Vec<Work> {
    let work = |node: &Node| if node.effect.is_plain() { node.effect.reach() } else { Work::MAX };
    least_work_through(nodes, order, work, |node| node.successors.contains(&order[0]))
}
