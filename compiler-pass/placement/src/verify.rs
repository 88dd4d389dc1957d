//! Checking a function that has its probes.

use crate::graph::cyclic_components;
use crate::summary::sum;
use crate::{Callers, Function, Limits, Node, NodeId, Probe, Summary, Work, flow, loops, pacing};

/// What holds of a function that keeps to its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    /// What a call to it does.
    pub summary: Summary,
    /// The most work without a probe on any path within it.
    pub longest_gap: Work,
}

/// How a function breaks its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// This node is on a cycle without a probe.
    #[error("a cycle has no probe")]
    Cycle(NodeId),
    /// A path does this much work without a probe by the end of this node.
    #[error("a path does {1} units of work between probes")]
    Gap(NodeId, Work),
    /// The function has this summary, which exceeds what its callers assume.
    #[error("it does too much work next to its entry or its return: {0:?}")]
    Convention(Summary),
}

/// Checks every path of `function`. Only the loops that are meant to go without a probe may have a trip count.
pub fn verify(
    function: &Function,
    limits: Limits,
    callers: Callers,
) -> Result<Verified, Violation> {
    let nodes = &mut function.nodes.clone()[..];
    let calls = pacing::calls_in(nodes, limits);
    for the_loop in &function.loops {
        loops::fold_if_short(nodes, the_loop, limits);
    }
    let order = flow::order(nodes).map_err(Violation::Cycle)?;
    let before = flow::forward(nodes, &order, |_, _, _| ());
    let (mut summary, mut longest_gap) = (Summary::NO_PATH, 0);
    for id in order {
        let (node, before) = (&nodes[id], before[id]);
        let reach = sum(before.tail.max(before.through), Some(node.summary().reach()));
        let gap = reach.unwrap_or(0).max(node.effect.reach());
        if gap > limits.bound() {
            return Err(Violation::Gap(id, gap));
        }
        longest_gap = longest_gap.max(gap);
        let after = before.then(node.summary());
        summary = summary.or(match (node.returns, node.successors.is_empty()) {
            (true, _) => after,
            // A path that ends without returning still counts as work done since the entry.
            (false, true) => Summary { tail: None, ..after },
            (false, false) => Summary { head: after.head, ..Summary::NO_PATH },
        });
    }
    // Callers must not count on listening probes to break their own cycles and trees.
    let unpaced = unpaced_calls(nodes, &calls)?;
    summary.through = summary.through.max(unpaced.map(|calls| calls * limits.quick()));
    let allowance = limits.allowance(callers);
    if allowance.or(summary) != allowance {
        return Err(Violation::Convention(summary));
    }
    Ok(Verified { summary, longest_gap })
}

/// The most calls on a path through the function that meets no pacing probe. A function with other probes counts as at
/// least one call. Fails if a cycle meets no pacing probe, unless it tallies and makes no call.
fn unpaced_calls(nodes: &mut [Node], calls: &[Work]) -> Result<Option<Work>, Violation> {
    let listens = nodes.iter().any(|node| node.probe.is_some_and(|probe| probe != Probe::Pacing));
    nodes.iter_mut().for_each(|node| _ = node.probe.take_if(|probe| *probe == Probe::Listening));
    flow::order(nodes).map_err(Violation::Cycle)?;
    let unpaced = cyclic_components(nodes, |node| !node.always_paces());
    if let Some(call) = unpaced.into_iter().flatten().find(|&id| !nodes[id].effect.is_plain()) {
        return Err(Violation::Cycle(call));
    }
    Ok(pacing::unpaced_calls_after(nodes, calls)[0].map(|calls| calls.max(listens.into())))
}
