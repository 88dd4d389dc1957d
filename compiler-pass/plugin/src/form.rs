//! Trades each probe's speed against its size.

use concord_placement::{Node, Probe, Work};

use crate::cost;
use crate::llvm::Function;

/// The shapes of a probe, from smallest to fastest.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// A call to a function that holds the probe: 5 bytes, and a few cycles.
    Call,
    /// The test in line, with that call behind it: about 22 bytes.
    Test,
    /// The countdown in line too, by this much work: about 37 bytes.
    Counting(Work),
}

/// A guess at what a call does, for comparing with the cost of a probe.
const TYPICAL_CALL: f64 = 40.0;

/// A node that runs more often than this in each call is in a loop that matters.
const IN_A_LOOP: f64 = 1.5;
/// In work done by the function for each time that the probe runs.
const CALL_IS_NEGLIGIBLE: f64 = 1_000.0;
const COUNTDOWN_MATTERS: f64 = 150.0;

/// Chooses forms for one function's probes.
pub(crate) struct Forms {
    is_cold: bool,
    /// What a call of the function is expected to do, if no loop repeats.
    work: f64,
}

impl Forms {
    pub(crate) fn new(function: Function, graph: &concord_placement::Function) -> Self {
        let expected = |node: &Node| {
            let work =
                if node.effect.is_plain() { node.effect.reach() as f64 } else { TYPICAL_CALL };
            node.frequency.min(1.0) * work
        };
        Self {
            is_cold: ["cold", "optsize", "minsize"]
                .iter()
                .any(|attribute| function.has_attribute(attribute)),
            work: graph.nodes.iter().map(expected).sum(),
        }
    }

    pub(crate) fn choose(&self, node: &Node, kind: Probe) -> Form {
        let work_per_run =
            if node.frequency > IN_A_LOOP { 0.0 } else { self.work / node.frequency };
        if self.is_cold || work_per_run > CALL_IS_NEGLIGIBLE {
            Form::Call
        } else if kind == Probe::Pacing && work_per_run < COUNTDOWN_MATTERS {
            Form::Counting(cost::BETWEEN_PROBES)
        } else {
            Form::Test
        }
    }
}
