//! Which of the probes near a function's entry must pace.
//!
//! Calls that meet no pacing probe may form chains, whose length the stack limits, but never trees
//! or cycles. So no function may make two such calls, or a tail call, and return unpaced.

use crate::{Limits, Node, NodeId, Probe, Work};

/// How many calls that need pacing each node stands for. A callee's summary encodes the number, by
/// allowing [`Limits::quick`] work for each such call.
pub(crate) fn calls_in(nodes: &[Node], limits: Limits) -> Vec<Work> {
    let calls = |node: &Node| Some(node.effect.tail.and(node.effect.through)? / limits.quick());
    nodes.iter().map(|node| calls(node).unwrap_or(0)).collect()
}

/// For each node, the most `calls` on a path from its start to a return that meets no pacing probe.
///
/// `order` has each node before its successors, unless those always pace.
pub(crate) fn unpaced_calls_after(
    nodes: &[Node],
    order: &[NodeId],
    calls: &[Work],
) -> Vec<Option<Work>> {
    let mut after = vec![None; nodes.len()];
    for &id in order.iter().rev().filter(|&&id| !always_paces(&nodes[id])) {
        let rest = nodes[id].successors.iter().map(|&next| after[next]).max().flatten();
        after[id] = rest.max(nodes[id].returns.then_some(0)).map(|rest| calls[id] + rest);
    }
    after
}

/// Turns listening probes into pacing ones where the rule asks for it.
pub(crate) fn promote(nodes: &mut [Node], order: &[NodeId], mut calls: Vec<Work>) {
    for (node, calls) in nodes.iter().zip(&mut calls) {
        // A tail call takes no stack, so by itself it can close a cycle.
        *calls += Work::from(node.returns && node.effect.tail.is_some());
    }
    let after = unpaced_calls_after(nodes, order, &calls);
    let mut before = vec![None; nodes.len()];
    before[0] = Some(0);
    for &id in order {
        let (node, Some(so_far)) = (&mut nodes[id], before[id]) else { continue };
        if node.probe.is_some() && after[id].is_some_and(|rest| so_far + rest >= 2) {
            node.probe = Some(Probe::Pacing);
        }
        if !always_paces(node) {
            for &next in &node.successors {
                before[next] = before[next].max(Some(so_far + calls[id]));
            }
        }
    }
}

fn always_paces(node: &Node) -> bool {
    node.probe == Some(Probe::Pacing) || node.effect.through.is_none()
}
