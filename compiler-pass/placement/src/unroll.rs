//! Finds the cycles that do too little work to carry a probe each time round.
//!
//! A copy of such a cycle goes in front of it, inside the loop, so that one probe serves both. The copy keeps its exits, so
//! nothing is set up or counted. Copies make the code larger, so only the likeliest loops get one.

use crate::graph::{least_cycle_work, membership, reverse_postorder};
use crate::{Function, Limits, Loop, Node, NodeId, Work, loops};

/// A cycle this short that writes nothing is a search. A processor may run it in one clock cycle, and take two with a probe.
const SEARCH: Work = 7;
/// The most work to copy. Beyond it, a probe adds under a tenth.
const MOST_COPIED: Work = 14;
/// The compiler expects a loop to repeat up to 32 times. So this many runs for each call take a nest, or a profile.
const OFTEN: f64 = 200.0;
/// Cycles that are longer than the shortest by no more than this are copied with it.
const ALIKE: Work = 2;

/// The cycles to copy before probes are placed. Each list has a loop's header first, and no node is in two.
pub fn cycles_to_unroll(function: &Function, limits: Limits) -> Vec<Vec<NodeId>> {
    let folded = &mut function.nodes.clone()[..];
    let mut is_inner = vec![false; folded.len()];
    let mut chosen = Vec::new();
    for the_loop in &function.loops {
        if !loops::fold_if_short(folded, the_loop, limits) {
            chosen.extend(worth_copying(&function.nodes, the_loop, &is_inner));
        }
        the_loop.members.iter().for_each(|&node| is_inner[node] = true);
    }
    chosen
}

fn worth_copying(nodes: &[Node], the_loop: &Loop, is_inner: &[bool]) -> Option<Vec<NodeId>> {
    let (header, is_member) = (the_loop.header, membership(nodes, &the_loop.members));
    let mut cycles = reverse_postorder(nodes, [header], |node| is_member[node] && !is_inner[node]);
    let least = least_cycle_work(nodes, &cycles);
    let shortest = Some(least[header]).filter(|&work| work <= MOST_COPIED)?;
    cycles.retain(|&node| least[node] <= shortest + ALIKE);
    let size: Work = cycles.iter().map(|&node| nodes[node].effect.reach()).sum();
    let is_search = shortest <= SEARCH && !cycles.iter().any(|&node| nodes[node].writes);
    (size <= MOST_COPIED && (is_search || nodes[header].frequency >= OFTEN)).then_some(cycles)
}
