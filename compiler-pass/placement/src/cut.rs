//! The cheapest set of probes that lies on every path between two sets of nodes.

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use crate::{Node, NodeId};

/// The cost of a probe's code size. The unit is the cost of running one probe in every call of the
/// function.
const SIZE_COST: f64 = 0.3;
/// How many times dearer a probe is where it keeps a dispatch from being copied.
const DISPATCH_COST: f64 = 100.0;
/// Flows are integers, so that an edge is either full or not.
const UNITS_PER_CALL: f64 = 256.0;
const UNCUTTABLE: u64 = u64::MAX / 4;

/// A node's part in a cut.
#[derive(Clone, Copy, Default)]
pub(crate) struct Role {
    /// Whether the paths in question can include it at all.
    pub(crate) on_paths: bool,
    pub(crate) starts: bool,
    pub(crate) ends: bool,
}

/// What probes before those nodes would cost.
pub(crate) fn cost_of(nodes: &[Node], chosen: &[NodeId]) -> f64 {
    let cost = |node: &Node| {
        let run_time = node.frequency.min(1e6);
        SIZE_COST + if node.is_dispatch { DISPATCH_COST * run_time } else { run_time }
    };
    chosen.iter().map(|&node| cost(&nodes[node])).sum()
}

/// A minimum vertex cut, by maximum flow. Of equally cheap cuts, it is the one nearest the ends.
pub(crate) fn cheapest_cut(nodes: &[Node], roles: &[Role]) -> Vec<NodeId> {
    if !roles.iter().any(|role| role.starts) || !roles.iter().any(|role| role.ends) {
        return Vec::new();
    }
    let mut network = DiGraph::<(), u64>::new();
    let (source, sink) = (network.add_node(()), network.add_node(()));
    // Each node becomes an edge, whose capacity is the cost of a probe there.
    let halves: Vec<_> = roles
        .iter()
        .map(|role| role.on_paths.then(|| (network.add_node(()), network.add_node(()))))
        .collect();
    let on_paths =
        || halves.iter().enumerate().filter_map(|(node, halves)| Some((node, (*halves)?)));
    for (node, (enter, leave)) in on_paths() {
        network.add_edge(enter, leave, (cost_of(nodes, &[node]) * UNITS_PER_CALL) as u64);
        if roles[node].starts {
            network.add_edge(source, enter, UNCUTTABLE);
        }
        if roles[node].ends {
            network.add_edge(leave, sink, UNCUTTABLE);
        }
        for (next, _) in nodes[node].successors.iter().filter_map(|&next| halves[next]) {
            network.add_edge(leave, next, UNCUTTABLE);
        }
    }
    let reaches_sink = reaches_with_spare_capacity(&network, source, sink);
    let is_cut = |(enter, leave): (NodeIndex, NodeIndex)| {
        !reaches_sink[enter.index()] && reaches_sink[leave.index()]
    };
    on_paths().filter(|&(_, halves)| is_cut(halves)).map(|(node, _)| node).collect()
}

/// Which vertices could still send more to `sink` once the flow from `source` is at its maximum.
fn reaches_with_spare_capacity(
    network: &DiGraph<(), u64>,
    source: NodeIndex,
    sink: NodeIndex,
) -> Vec<bool> {
    let (_, flows) = petgraph::algo::dinics(network, source, sink);
    let mut reaches = vec![false; network.node_count()];
    let mut pending = vec![sink];
    while let Some(vertex) = pending.pop() {
        if !std::mem::replace(&mut reaches[vertex.index()], true) {
            let unfilled = network
                .edges_directed(vertex, Incoming)
                .filter(|edge| flows[edge.id().index()] < *edge.weight());
            let reversible = network
                .edges_directed(vertex, Outgoing)
                .filter(|edge| flows[edge.id().index()] > 0);
            pending.extend(
                unfilled.map(|edge| edge.source()).chain(reversible.map(|edge| edge.target())),
            );
        }
    }
    reaches
}
