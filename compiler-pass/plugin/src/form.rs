//! Trades each probe's speed against its size.

use std::collections::{HashMap, HashSet};

use concord_placement::{Loop, Node, NodeId, Probe, Work};

use crate::cost;
use crate::llvm::Function;

/// The shapes of a probe, smallest first.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// A call to a function that holds the probe, and counts this much work: 5 bytes, and a few
    /// cycles.
    Call(Work),
    /// The test in line, with that call behind it: about 22 bytes. For listening.
    Test,
    /// A countdown by the pacing byte, in place of the test: about 31 bytes. It spares a core that
    /// times itself two jumps, and costs the others a store.
    Subtracting,
    /// The test in line, and the countdown behind it: about 37 bytes. For pacing so often that
    /// those stores would hold up the program.
    Counting,
}

/// A guess at what a call does, for comparing with the cost of a probe.
const TYPICAL_CALL: f64 = 40.0;

/// A node that runs more often than this in each call is in a loop that matters.
const IN_A_LOOP: f64 = 1.5;
/// If a function does more work than this for each run of a probe, that probe can be a call.
const CALL_IS_NEGLIGIBLE: f64 = 1_000.0;

/// The work that a processor does while one subtraction from memory waits for the one before.
const STORE_TO_LOAD: Work = 12;

/// Chooses forms for one function's probes.
pub(crate) struct Forms<'a> {
    nodes: &'a [Node],
    /// Where the iterations of innermost loops start. A loop behind many branches looks rare to the
    /// compiler, yet that is where a parser or a compressor spends its time.
    innermost_headers: HashSet<NodeId>,
    is_cold: bool,
    /// What a call of the function is expected to do, if no loop repeats.
    work: f64,
}

impl<'a> Forms<'a> {
    pub(crate) fn new(function: Function, graph: &'a concord_placement::Function) -> Self {
        let expected = |node: &Node| {
            let work =
                if node.effect.is_plain() { node.effect.reach() as f64 } else { TYPICAL_CALL };
            node.frequency.min(1.0) * work
        };
        let headers: HashSet<_> = graph.loops.iter().map(|the_loop| the_loop.header).collect();
        let is_innermost = |the_loop: &&Loop| {
            the_loop.members.iter().all(|node| *node == the_loop.header || !headers.contains(node))
        };
        Self {
            nodes: &graph.nodes,
            innermost_headers: graph
                .loops
                .iter()
                .filter(is_innermost)
                .map(|the_loop| the_loop.header)
                .collect(),
            is_cold: ["cold", "optsize", "minsize"]
                .iter()
                .any(|attribute| function.has_attribute(attribute)),
            work: graph.nodes.iter().map(expected).sum(),
        }
    }

    pub(crate) fn choose(&self, node: NodeId, kind: Probe) -> Form {
        let frequency = self.nodes[node].frequency;
        let repeats = frequency > IN_A_LOOP || self.innermost_headers.contains(&node);
        let work_per_run = if repeats { 0.0 } else { self.work / frequency };
        if self.is_cold || work_per_run > CALL_IS_NEGLIGIBLE {
            Form::Call(cost::BETWEEN_PROBES)
        } else if kind == Probe::Listening {
            Form::Test
        } else if self.is_on_tight_cycle(node) {
            Form::Counting
        } else {
            Form::Subtracting
        }
    }

    /// Whether some path comes back to `start` within [`STORE_TO_LOAD`].
    fn is_on_tight_cycle(&self, start: NodeId) -> bool {
        let mut least = HashMap::new();
        let mut pending = vec![(start, 0)];
        while let Some((node, before)) = pending.pop() {
            let after = before + self.nodes[node].effect.reach();
            for &next in &self.nodes[node].successors {
                if after < least.get(&next).copied().unwrap_or(STORE_TO_LOAD) {
                    least.insert(next, after);
                    pending.push((next, after));
                }
            }
        }
        least.contains_key(&start)
    }
}
