//! Loops that need no probe in every iteration. Each is folded into its preheader, which leaves the
//! rest of the placement a graph in which every cycle needs a probe.

use crate::graph::{cycle_heads, reverse_postorder};
use crate::{Limits, Loop, Node, NodeId, Summary, Work};

/// The fewest iterations between a gate's probes. With fewer, counting costs as much as it saves.
const MIN_PERIOD: u64 = 32;

/// A gate pays only if the calls that need probes of their own run in less than this share of
/// iterations.
const RARELY: f64 = 0.25;

/// Why a loop does without a probe in every iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopBound {
    /// It ends by itself within this many iterations.
    Short(u64),
    /// A counter, its *gate*, runs a probe at least once in this many iterations, counted from the
    /// loop's start.
    Gated(u64),
}

/// One iteration of a loop that has no cycle but its own.
pub(crate) struct Iteration {
    nodes: Vec<NodeId>,
    /// The nodes that may meet a probe or take unknown time. Each needs a probe right after it.
    calls: Vec<NodeId>,
    /// The most work on any path through the other nodes.
    pub(crate) work: Work,
    is_member: Vec<bool>,
}

impl Iteration {
    pub(crate) fn of(nodes: &[Node], the_loop: &Loop) -> Option<Self> {
        let mut is_member = vec![false; nodes.len()];
        the_loop.members.iter().for_each(|&node| is_member[node] = true);
        let follow = |node: NodeId| is_member[node] && node != the_loop.header;
        let order = reverse_postorder(nodes, [the_loop.header], follow);
        if !cycle_heads(nodes, &order, follow).is_empty() {
            return None;
        }
        let mut before = vec![0; nodes.len()];
        let (mut calls, mut work) = (Vec::new(), 1);
        for &node in &order {
            let effect = nodes[node].effect;
            let after = before[node] + if effect.is_plain() { effect.reach() } else { 0 };
            calls.extend((!effect.is_plain()).then_some(node));
            work = work.max(after);
            nodes[node].successors.iter().for_each(|&next| before[next] = after.max(before[next]));
        }
        Some(Self { nodes: order, calls, work, is_member })
    }

    /// How the loop is best bounded, if not by a probe in every iteration.
    pub(crate) fn choose_bound(
        &self,
        nodes: &[Node],
        the_loop: &Loop,
        limits: Limits,
    ) -> Option<LoopBound> {
        let period = limits.loop_run() / self.work;
        if let Some(trips) =
            the_loop.max_trips.filter(|&trips| trips <= period && self.calls.is_empty())
        {
            return Some(LoopBound::Short(trips));
        }
        let calls: f64 = self.calls.iter().map(|&call| nodes[call].frequency).sum();
        let gated = LoopBound::Gated(period);
        let pays = period >= MIN_PERIOD && calls <= RARELY * nodes[the_loop.header].frequency;
        // The gate goes at the start of the header, so no other probe can go there.
        let is_possible = !self.after_calls(nodes).contains(&the_loop.header)
            && self.summary(nodes, gated).reach() <= limits.bound();
        (pays && is_possible).then_some(gated)
    }

    /// The nodes that must have a probe for [`summary`](Self::summary) to hold.
    pub(crate) fn after_calls(&self, nodes: &[Node]) -> Vec<NodeId> {
        let successors = self.calls.iter().flat_map(|&call| &nodes[call].successors);
        successors.copied().filter(|&node| self.is_member[node]).collect()
    }

    /// The summary of the whole loop. Its `reach` also bounds the work between any two probes
    /// inside.
    pub(crate) fn summary(&self, nodes: &[Node], bound: LoopBound) -> Summary {
        let (LoopBound::Short(iterations) | LoopBound::Gated(iterations)) = bound;
        let run = Summary::work(iterations.saturating_mul(self.work));
        let gate = run.then(Summary::PROBE).then(run);
        let mut whole = if matches!(bound, LoopBound::Gated(_)) { run.or(gate) } else { run };
        for call in self.calls.iter().map(|&call| &nodes[call]) {
            let until_call_ends = run.or(gate).then(call.effect);
            whole = whole.or(until_call_ends.then(Summary::PROBE).then(run));
            whole.head = whole.head.max(Some(run.reach() + call.effect.reach()));
            if call.successors.iter().any(|&next| !self.is_member[next]) {
                whole = whole.or(until_call_ends);
            }
        }
        whole
    }

    /// Replaces the loop with its summary, in the graph and in each node's count of `unpaced` calls.
    pub(crate) fn fold(
        &self,
        nodes: &mut [Node],
        unpaced: &mut [Work],
        the_loop: &Loop,
        bound: LoopBound,
    ) {
        // Only a call that leaves the loop escapes the probe after it.
        let leaves =
            |&&call: &&NodeId| nodes[call].successors.iter().any(|&next| !self.is_member[next]);
        unpaced[the_loop.preheader] =
            self.calls.iter().filter(leaves).map(|&call| unpaced[call]).max().unwrap_or(0);
        let successors = self.nodes.iter().flat_map(|&node| &nodes[node].successors);
        let mut exits: Vec<_> = successors.copied().filter(|&node| !self.is_member[node]).collect();
        exits.sort_unstable();
        exits.dedup();
        nodes[the_loop.preheader].effect = self.summary(nodes, bound);
        nodes[the_loop.preheader].successors = exits;
    }
}
