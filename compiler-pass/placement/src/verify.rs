//! Checking a function that has its probes.

use crate::loops::Iteration;
use crate::summary::sum;
use crate::{
    Callers, Function, Limits, LoopBound, Node, NodeId, Probe, Summary, Work, flow, pacing,
};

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

/// Checks every path of `function`, given the bound that each of its loops has been given.
pub fn verify(
    function: &Function,
    loop_bounds: &[Option<LoopBound>],
    limits: Limits,
    callers: Callers,
) -> Result<Verified, Violation> {
    let nodes = &mut function.nodes.clone()[..];
    let mut calls = pacing::calls_in(nodes, limits);
    for (the_loop, bound) in function.loops.iter().zip(loop_bounds) {
        let Some(bound) = *bound else { continue };
        let iteration = Iteration::of(nodes, the_loop).ok_or(Violation::Cycle(the_loop.header))?;
        if let Some(&node) = iteration
            .after_calls(nodes)
            .iter()
            .find(|&&node| nodes[node].probe != Some(Probe::Pacing))
        {
            return Err(Violation::Cycle(node));
        }
        iteration.fold(nodes, &mut calls, the_loop, bound);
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
    summary.through = summary.through.max(unpaced.map(|calls| calls.min(2) * limits.quick()));
    let allowance = limits.allowance(callers);
    if allowance.or(summary) != allowance {
        return Err(Violation::Convention(summary));
    }
    Ok(Verified { summary, longest_gap })
}

/// The most calls on a path through the function that meets no pacing probe. A function with a
/// listening probe counts as at least one call. Fails if some cycle meets no pacing probe.
fn unpaced_calls(nodes: &mut [Node], calls: &[Work]) -> Result<Option<Work>, Violation> {
    let mut listens = false;
    for node in nodes.iter_mut() {
        listens |= node.probe.take_if(|probe| *probe == Probe::Listening).is_some();
    }
    let order = flow::order(nodes).map_err(Violation::Cycle)?;
    Ok(pacing::unpaced_calls_after(nodes, &order, calls)[0].map(|calls| calls.max(listens.into())))
}
