//! Puts a probe on every cycle: a tallying one where the cycle is fast and makes no call, and a pacing one elsewhere.

use crate::cut::{Role, cheapest_cut, cost_of};
use crate::graph::{
    cycle_heads, cyclic_components, least_cycle_work, membership, probe_all, reverse_postorder,
};
use crate::{Node, NodeId, Probe, Work};

/// A cycle with at most this much work is fast. A full tally of them still takes only microseconds.
pub(crate) const FAST: Work = 256;
/// A pacing probe's store would hold up a cycle this short, such as a scanner's. So it gets a tally even if the loop's
/// other paths then need probes of their own.
const TOO_SHORT_TO_PACE: Work = 16;
/// That is not so for a cycle through a node with more ways on. It is an interpreter's, which seldom keeps to its shortest path.
const MOST_WAYS: usize = 4;
/// About how much work passes before a tally paces. Each time costs a mispredicted branch, but a loop that ends sooner has
/// counted for nothing. So the first time comes early.
const FIRST_PERIOD: Work = 1024;
const PERIOD: Work = 4096;
/// Probes go elsewhere than at the head only if they cost less than this share of one there. At the head, a probe also
/// serves the function's entry, and leaves the loop's layout alone.
const WORTH_LEAVING_THE_HEAD: f64 = 0.7;

/// Some tallying probes that count together, in the function's one register for that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    /// The nodes that have those probes.
    pub probes: Vec<NodeId>,
    /// The nodes that lead to their cycles, before which the count starts afresh.
    pub entries: Vec<NodeId>,
    /// How many runs of the probes it then takes to pace.
    pub first_period: u8,
    /// How many it takes from one time to the next.
    pub period: u8,
}

/// Every cycle includes a node that an edge goes back to. Inner ones go first, since their probes may serve the cycles
/// around them too.
pub(crate) fn break_all(nodes: &mut [Node]) {
    let heads = cycle_heads(nodes, &reverse_postorder(nodes, [0], |_| true), |_| true);
    let mut is_tallied = vec![false; nodes.len()];
    for (index, &head) in heads.iter().enumerate().rev() {
        // Cycles through an earlier head are broken when that head is visited.
        let mut is_open: Vec<_> = nodes.iter().map(|node| !node.always_paces()).collect();
        heads[..index].iter().for_each(|&outer| is_open[outer] = false);
        if let Some(cycles) = Cycles::through(nodes, head, &is_open) {
            cycles.add_probes(nodes, &mut is_tallied);
        }
    }
}

/// One tally for each set of cycles that control can stay in without pacing. So none has to survive a call.
pub(crate) fn tallies(nodes: &mut [Node]) -> Vec<Tally> {
    let components = cyclic_components(nodes, |node| !node.always_paces());
    let mut tally_of = vec![None; nodes.len()];
    for (index, members) in components.iter().enumerate() {
        members.iter().for_each(|&node| tally_of[node] = Some(index));
    }
    // Later pacing probes may have left a tallying one with no cycle of its own.
    for (node, _) in nodes.iter_mut().zip(&tally_of).filter(|(_, tally)| tally.is_none()) {
        if node.probe == Some(Probe::Tallying) {
            node.probe = Some(Probe::Listening);
        }
    }
    let tally = |(index, mut probes): (usize, Vec<NodeId>)| {
        probes.retain(|&node| nodes[node].probe == Some(Probe::Tallying));
        let shortest_cycle = |&probe: &NodeId| {
            let order = reverse_postorder(nodes, [probe], |node| tally_of[node] == Some(index));
            least_cycle_work(nodes, &order)[probe]
        };
        let shortest = probes.iter().map(shortest_cycle).min().expect("every cycle has a probe");
        let runs = |work: Work| (work / shortest.max(1)).clamp(1, u8::MAX.into()) as u8;
        Tally {
            probes,
            entries: Vec::new(),
            first_period: runs(FIRST_PERIOD),
            period: runs(PERIOD),
        }
    };
    let mut tallies: Vec<_> = components.into_iter().enumerate().map(tally).collect();
    // A node on one tally's cycles must not start another afresh, since the function has only one count.
    for node in
        reverse_postorder(nodes, [0], |_| true).into_iter().filter(|&node| tally_of[node].is_none())
    {
        for index in nodes[node].successors.iter().filter_map(|&next| tally_of[next]) {
            tallies[index].entries.push(node);
        }
    }
    tallies
}

/// The cycles through one node.
struct Cycles {
    head: NodeId,
    /// Their nodes, in reverse postorder from the head.
    order: Vec<NodeId>,
    is_member: Vec<bool>,
}

impl Cycles {
    /// Those that keep to open nodes, if there are any.
    fn through(nodes: &[Node], head: NodeId, is_open: &[bool]) -> Option<Self> {
        let mut order =
            reverse_postorder(nodes, is_open[head].then_some(head), |node| is_open[node]);
        let mut is_member = vec![false; nodes.len()];
        // It takes one more pass for each level of inner cycles.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for &node in order.iter().rev() {
                let comes_back = |&next: &NodeId| next == head || is_member[next];
                if !is_member[node] && nodes[node].successors.iter().any(comes_back) {
                    is_member[node] = true;
                    has_grown = true;
                }
            }
        }
        order.retain(|&node| is_member[node]);
        is_member[head].then_some(Self { head, order, is_member })
    }

    /// `is_tallied` marks the nodes of the cycles that have a tally so far.
    fn add_probes(&self, nodes: &mut [Node], is_tallied: &mut [bool]) {
        let Some((fast, detours)) = self.worth_a_tally(nodes, is_tallied) else {
            return probe_all(nodes, self.cut(nodes), Probe::Pacing);
        };
        probe_all(nodes, detours, Probe::Pacing);
        let mut is_open = vec![false; nodes.len()];
        for node in fast {
            is_open[node] = !nodes[node].is_barrier();
            is_tallied[node] = true;
        }
        if let Some(rest) = Self::through(nodes, self.head, &is_open) {
            probe_all(nodes, rest.cut(nodes), Probe::Tallying);
        }
    }

    /// The nodes of the cycles to tally, if any, and where the other cycles then need pacing probes.
    fn worth_a_tally(
        &self,
        nodes: &[Node],
        is_tallied: &[bool],
    ) -> Option<(Vec<NodeId>, Vec<NodeId>)> {
        let on_cycles_within = |order: &[NodeId], limit: Work| {
            let least = least_cycle_work(nodes, order);
            let own = order.iter().copied().filter(|&node| least[node] <= limit);
            // An inner loop that tallies is part of any cycle that passes through it.
            reverse_postorder(nodes, own, |node| is_tallied[node] && self.is_member[node])
        };
        let fast = on_cycles_within(&self.order, FAST);
        if fast.len() == self.order.len() {
            return Some((fast, Vec::new()));
        }
        let is_narrow =
            |node: NodeId| self.is_member[node] && nodes[node].successors.len() <= MOST_WAYS;
        let narrow =
            reverse_postorder(nodes, [Some(self.head).filter(|&head| is_narrow(head))?], is_narrow);
        let shortest =
            Some(on_cycles_within(&narrow, TOO_SHORT_TO_PACE)).filter(|nodes| !nodes.is_empty())?;
        let detours = self.cut_detours(nodes, &membership(nodes, &shortest));
        Some((shortest, detours))
    }

    /// Nodes that lie on every one of the cycles, between them.
    fn cut(&self, nodes: &[Node]) -> Vec<NodeId> {
        let mut roles = vec![Role::default(); nodes.len()];
        for &node in &self.order {
            let ends = nodes[node].successors.contains(&self.head);
            roles[node] = Role { on_paths: true, starts: node == self.head, ends };
        }
        let cut = cheapest_cut(nodes, &roles);
        let pays = cost_of(nodes, &cut) < WORTH_LEAVING_THE_HEAD * cost_of(nodes, &[self.head]);
        if pays { cut } else { vec![self.head] }
    }

    /// The same for the paths that leave the fast cycles and come back.
    fn cut_detours(&self, nodes: &[Node], is_fast: &[bool]) -> Vec<NodeId> {
        let mut roles = vec![Role::default(); nodes.len()];
        let is_slow = |node: NodeId| self.is_member[node] && !is_fast[node];
        for &node in &self.order {
            roles[node].on_paths = is_slow(node);
            for &next in &nodes[node].successors {
                roles[next].starts |= is_fast[node] && is_slow(next);
                roles[node].ends |= is_slow(node) && is_fast[next];
            }
        }
        cheapest_cut(nodes, &roles)
    }
}
