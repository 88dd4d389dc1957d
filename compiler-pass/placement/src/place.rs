//! Choosing probes: for cycles, the entry, the returns, and last for long stretches.

use crate::cut::{Role, cheapest_cut};
use crate::graph::{cycle_heads, probe_all, reverse_postorder};
use crate::summary::sum;
use crate::{
    Callers, Function, Limits, Node, NodeId, Probe, Summary, Tally, Work, cycles, flow, loops,
    pacing,
};

/// What to add to a function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbePlan {
    /// The nodes to put a probe before.
    pub probes: Vec<(NodeId, Probe)>,
    /// For each of [`Function::loops`], whether it goes without a probe because its trip count is small.
    pub is_short: Vec<bool>,
    /// Each tallying probe belongs to one of these.
    pub tallies: Vec<Tally>,
}

/// The probes that make `function` keep to `limits`, as few and as rarely run as can be found.
pub fn place(function: &Function, limits: Limits, callers: Callers) -> ProbePlan {
    let nodes = &mut function.nodes.clone()[..];
    let calls = pacing::calls_in(nodes, limits);
    let fold = |the_loop| loops::fold_if_short(nodes, the_loop, limits);
    let is_short = function.loops.iter().map(fold).collect();
    cycles::break_all(nodes);
    // Further probes only add barriers, so the order stays valid.
    let order = flow::order(nodes).expect("every cycle has a probe");
    let allowance = limits.allowance(callers);
    limit_head(nodes, &order, allowance);
    limit_tail(nodes, &order, allowance);
    pacing::promote(nodes, calls, callers);
    limit_gaps(nodes, &order, limits.bound());
    let tallies = cycles::tallies(nodes);
    ProbePlan { probes: probes_of(nodes), is_short, tallies }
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
    ProbePlan {
        probes: probes_of(nodes),
        is_short: vec![false; function.loops.len()],
        tallies: Vec::new(),
    }
}

fn probes_of(nodes: &[Node]) -> Vec<(NodeId, Probe)> {
    nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.probe?))).collect()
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
