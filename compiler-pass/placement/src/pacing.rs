//! Which of the probes near a function's entry must pace.
//!
//! Calls that meet no pacing probe may form chains, whose length the stack limits, but never trees
//! or cycles. So no function may make two such calls, or a tail call, and return unpaced.

use crate::{Callers, Limits, Node, NodeId, Probe, Work};

/// No rule tells more calls from this many.
const SEVERAL: Work = 2;

/// How many calls that need pacing each node stands for. A callee's summary encodes the number, by
/// allowing [`Limits::quick`] work for each such call.
pub(crate) fn calls_in(nodes: &[Node], limits: Limits) -> Vec<Work> {
    let calls = |node: &Node| Some(node.effect.tail.and(node.effect.through)? / limits.quick());
    nodes.iter().map(|node| calls(node).unwrap_or(0)).collect()
}

/// For each node, the most `calls` on a path from its start to a return that meets no pacing probe.
pub(crate) fn unpaced_calls_after(nodes: &[Node], calls: &[Work]) -> Vec<Option<Work>> {
    let mut predecessors = vec![Vec::new(); nodes.len()];
    for (id, node) in nodes.iter().enumerate() {
        node.successors.iter().for_each(|&next| predecessors[next].push(id));
    }
    let mut after = vec![None; nodes.len()];
    let mut pending: Vec<_> =
        (0..nodes.len()).filter(|&id| nodes[id].returns).map(|id| (id, 0)).collect();
    while let Some((id, rest)) = pending.pop() {
        let total = SEVERAL.min(calls[id] + rest);
        if !nodes[id].always_paces() && after[id] < Some(total) {
            after[id] = Some(total);
            pending.extend(predecessors[id].iter().map(|&earlier| (earlier, total)));
        }
    }
    after
}

/// Turns listening probes into pacing ones where the rule asks for it, and adds one on a path that has none.
pub(crate) fn promote(nodes: &mut [Node], mut calls: Vec<Work>, callers: Callers) {
    for (node, calls) in nodes.iter().zip(&mut calls) {
        // A tail call takes no stack, so by itself it can close a cycle.
        *calls += Work::from(node.returns && node.effect.tail.is_some());
    }
    let after = unpaced_calls_after(nodes, &calls);
    let mut before = vec![None; nodes.len()];
    let mut pending: Vec<(NodeId, Work)> = vec![(0, 0)];
    while let Some((id, so_far)) = pending.pop() {
        if before[id] >= Some(so_far) {
            continue;
        }
        before[id] = Some(so_far);
        let node = &mut nodes[id];
        let is_last_chance = node.returns && callers == Callers::Unknown;
        if (node.probe == Some(Probe::Listening) || is_last_chance)
            && after[id].is_some_and(|rest| so_far + rest >= SEVERAL)
        {
            node.probe = Some(Probe::Pacing);
        }
        if !node.always_paces() {
            pending.extend(
                node.successors.iter().map(|&next| (next, SEVERAL.min(so_far + calls[id]))),
            );
        }
    }
}
