//! Choosing probes: for loops, other cycles, the entry, the returns, and last for long stretches.

use crate::cut::{Role, cheapest_cut};
use crate::graph::{cycle_heads, reverse_postorder};
use crate::loops::Iteration;
use crate::summary::sum;
use crate::{
    Callers, Function, Limits, LoopBound, Node, NodeId, Probe, Summary, Work, flow, pacing,
};

/// What to add to a function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbePlan {
    /// The nodes to put a probe before.
    pub probes: Vec<(NodeId, Probe)>,
    /// For each of [`Function::loops`], its bound and the most work in one iteration, or `None` if each
    /// iteration meets a probe.
    pub loops: Vec<Option<(LoopBound, Work)>>,
}

/// The probes that make `function` keep to `limits`, as few and as rarely run as can be found.
pub fn place(function: &Function, limits: Limits, callers: Callers) -> ProbePlan {
    let nodes = &mut function.nodes.clone()[..];
    let mut calls = pacing::calls_in(nodes, limits);
    let bound_loop = |the_loop| {
        let iteration = Iteration::of(nodes, the_loop)?;
        let bound = iteration.choose_bound(nodes, the_loop, limits)?;
        probe_all(nodes, iteration.after_calls(nodes), Probe::Pacing);
        iteration.fold(nodes, &mut calls, the_loop, bound);
        Some((bound, iteration.work))
    };
    let loops = function.loops.iter().map(bound_loop).collect();
    break_cycles(nodes);
    // Further probes only add barriers, so the order stays valid.
    let order = flow::order(nodes).expect("every cycle has a probe");
    let allowance = limits.allowance(callers);
    limit_head(nodes, &order, allowance);
    pacing::promote(nodes, &order, calls);
    limit_tail(nodes, &order, allowance);
    limit_gaps(nodes, &order, limits.bound());
    ProbePlan { probes: probes_of(nodes), loops }
}

/// The paper's placement, which promises no bound: at the entry, in every iteration of every loop, and
/// on both sides of each of `external_calls`.
pub fn place_as_published(function: &Function, external_calls: &[NodeId]) -> ProbePlan {
    let nodes = &mut function.nodes.clone()[..];
    let after_calls =
        external_calls.iter().flat_map(|&call| function.nodes[call].successors.iter().copied());
    let loop_headers = cycle_heads(nodes, &reverse_postorder(nodes, [0], |_| true), |_| true);
    probe_all(
        nodes,
        [0].into_iter()
            .chain(loop_headers)
            .chain(external_calls.iter().copied())
            .chain(after_calls),
        Probe::Pacing,
    );
    ProbePlan { probes: probes_of(nodes), loops: vec![None; function.loops.len()] }
}

fn probe_all(nodes: &mut [Node], chosen: impl IntoIterator<Item = NodeId>, probe: Probe) {
    chosen.into_iter().for_each(|node| nodes[node].probe = Some(probe));
}

fn probes_of(nodes: &[Node]) -> Vec<(NodeId, Probe)> {
    nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.probe?))).collect()
}

/// Every cycle includes a node that an edge goes back to. Inner ones go first, since their probes
/// may serve the cycles around them too.
fn break_cycles(nodes: &mut [Node]) {
    let heads = cycle_heads(nodes, &reverse_postorder(nodes, [0], |_| true), |_| true);
    for (index, &head) in heads.iter().enumerate().rev() {
        // Cycles through an earlier head are broken when that head is visited.
        let mut is_blocked: Vec<_> = nodes.iter().map(Node::is_barrier).collect();
        heads[..index].iter().for_each(|&outer| is_blocked[outer] = true);
        let reached = reverse_postorder(nodes, [head], |node| !is_blocked[node]);
        if !is_blocked[head] && reached.iter().any(|&node| nodes[node].successors.contains(&head)) {
            nodes[head].probe = Some(Probe::Pacing);
        }
    }
}

/// Cuts every path from the entry to where it would first overstep the allowance.
fn limit_head(nodes: &mut [Node], order: &[NodeId], allowance: Summary) {
    let oversteps = |node: &Node, before: Summary| {
        let after = Summary { tail: None, ..before }.then(node.summary());
        after.through > allowance.through || after.head > allowance.head
    };
    // A trial run, with a probe at each such place, finds only the first on each path.
    let mut trial = nodes.to_vec();
    let before = flow::forward(&mut trial, order, |_, node, before| {
        node.probe = node.probe.or(oversteps(node, before).then_some(Probe::Listening));
    });
    let role = |id: NodeId| {
        let ends = oversteps(&nodes[id], before[id]);
        let passes = before[id].through.is_some() && !nodes[id].is_barrier();
        Role { on_paths: ends || passes, starts: id == 0, ends }
    };
    let roles: Vec<_> = (0..nodes.len()).map(role).collect();
    // A probe that is there already may be a pacing one, and must stay so.
    for id in cheapest_cut(nodes, &roles) {
        nodes[id].probe.get_or_insert(Probe::Listening);
    }
}

/// Cuts every path to a return from the last place where it would overstep the allowance.
fn limit_tail(nodes: &mut [Node], order: &[NodeId], allowance: Summary) {
    let mut roles = vec![Role::default(); nodes.len()];
    // The most work from each node's start to a return, meeting no probe and no such place.
    let mut remaining: Vec<Option<Work>> = vec![None; nodes.len()];
    for &id in order.iter().rev() {
        let (node, summary) = (&nodes[id], nodes[id].summary());
        let after = node.successors.iter().map(|&next| remaining[next]).max().flatten();
        let after = after.max(node.returns.then_some(0));
        if sum(summary.tail.max(summary.through), after) > allowance.tail {
            for &next in node.successors.iter().filter(|&&next| remaining[next].is_some()) {
                roles[next].starts = true;
            }
        } else {
            remaining[id] = sum(summary.through, after);
            roles[id] =
                Role { on_paths: remaining[id].is_some(), starts: false, ends: node.returns };
        }
    }
    probe_all(nodes, cheapest_cut(nodes, &roles), Probe::Listening);
}

/// Puts a probe wherever going on without one could pass the bound.
fn limit_gaps(nodes: &mut [Node], order: &[NodeId], bound: Work) {
    let limit = |_, node: &mut Node, before: Summary| {
        if sum(before.tail, Some(node.summary().reach())) > Some(bound) {
            node.probe = Some(Probe::Pacing);
        }
    };
    let before = flow::forward(nodes, order, limit);
    // Only now are all paths into calls that always meet a probe known.
    order.iter().for_each(|&id| limit(id, &mut nodes[id], before[id]));
}
