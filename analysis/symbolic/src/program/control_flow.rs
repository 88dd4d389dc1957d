//! The loops in a function's machine code, and an order in which to visit its instructions.

use std::rc::Rc;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Program;

/// What a call and a loop count as, in instructions, when two ways are compared.
const CALL_LENGTH: u32 = 20;
const LOOP_LENGTH: u32 = 100;

type Edges = FxHashMap<u64, Vec<u64>>;

/// A set of instructions that can all reach each other. Every cycle in it passes through its head,
/// or lies in a loop within it.
#[derive(Clone)]
pub(crate) struct Loop {
    pub(crate) head: u64,
    pub(crate) body: Rc<FxHashSet<u64>>,
}

#[derive(Default)]
pub(crate) struct ControlFlow {
    /// The weak topological order of F. Bourdoncle (1993). Only an edge to the head of a loop that
    /// it lies in leads to a lower rank, and the ranks of a loop are consecutive.
    pub(crate) ranks: FxHashMap<u64, u32>,
    /// Each comes before the loops within it.
    pub(crate) loops: Vec<Loop>,
    /// The instructions from which the function cannot return.
    pub(crate) dead_ends: FxHashSet<u64>,
    next: Edges,
    calls: FxHashSet<u64>,
}

impl ControlFlow {
    /// For the function with these instructions. `cases` gives the targets of an indirect jump.
    pub(crate) fn new(
        program: &Program,
        code: &[Instruction],
        cases: &dyn Fn(u64) -> Vec<u64>,
    ) -> Self {
        let Some(entry) = code.first().map(Instruction::ip) else { return Self::default() };
        let own = FxHashSet::from_iter(code.iter().map(Instruction::ip));
        let (mut next, mut previous, mut exits) = (Edges::default(), Edges::default(), Vec::new());
        for instruction in code {
            let (from, mut targets) = (instruction.ip(), successors(program, instruction));
            let is_way_out = |target: &u64| !own.contains(target) && !program.aborts_at(*target);
            match instruction.flow_control() {
                FlowControl::IndirectBranch => {
                    targets = cases(from);
                    exits.push(from);
                }
                FlowControl::Return => exits.push(from),
                _ => exits.extend(targets.iter().any(is_way_out).then_some(from)),
            }
            targets.retain(|target| own.contains(target));
            targets.iter().for_each(|&target| previous.entry(target).or_default().push(from));
            next.insert(from, targets);
        }
        let returning = reached(&previous, exits, &own);
        let mut flow = Self { dead_ends: &own - &returning, ..Self::default() };
        flow.rank(&reverse_postorder(&next, entry), &previous);
        let calls = code.iter().filter(|one| one.mnemonic() == Mnemonic::Call);
        Self { next, calls: calls.map(Instruction::ip).collect(), ..flow }
    }

    /// Roughly how many instructions the longest way on from each of `targets` has, up to the end of
    /// a turn of the innermost loop around `branch`, or else of the function.
    pub(crate) fn lengths(&self, branch: u64, targets: &[u64]) -> Vec<u32> {
        let around = self.loops.iter().rfind(|own| own.body.contains(&branch));
        let is_ahead = |(at, rank): &(&u64, &u32)| {
            **rank > self.ranks[&branch] && around.is_none_or(|own| own.body.contains(at))
        };
        let mut ahead = Vec::from_iter(self.ranks.iter().filter(is_ahead));
        ahead.sort_unstable_by_key(|&(_, &rank)| std::cmp::Reverse(rank));
        let mut lengths = FxHashMap::default();
        for (&at, _) in ahead {
            let rest = self.next[&at].iter().filter_map(|next| lengths.get(next)).max();
            let is_head = self.loops.iter().any(|own| own.head == at);
            let own = 1
                + u32::from(is_head) * LOOP_LENGTH
                + u32::from(self.calls.contains(&at)) * CALL_LENGTH;
            lengths.insert(at, own + rest.unwrap_or(&0));
        }
        targets.iter().map(|target| lengths.get(target).copied().unwrap_or(0)).collect()
    }

    /// Ranks `nodes`, which are in reverse postorder. This is Kosaraju's algorithm, applied again to
    /// each component without its head.
    fn rank(&mut self, nodes: &[u64], previous: &Edges) {
        let mut unranked = FxHashSet::from_iter(nodes.iter().copied());
        for (index, &head) in nodes.iter().enumerate() {
            if !unranked.contains(&head) {
                continue;
            }
            let body = reached(previous, vec![head], &unranked);
            body.iter().for_each(|node| _ = unranked.remove(node));
            self.ranks.insert(head, self.ranks.len() as u32);
            if previous.get(&head).into_iter().flatten().any(|from| body.contains(from)) {
                let rest = nodes[index + 1..].iter().copied().filter(|node| body.contains(node));
                let rest = Vec::from_iter(rest);
                self.loops.push(Loop { head, body: body.into() });
                self.rank(&rest, previous);
            }
        }
    }
}

/// A guess at the targets of a function's indirect jumps: every instruction that nothing else leads
/// to. Falling through from padding does not count.
pub(super) fn likely_cases(program: &Program, code: &[Instruction]) -> Vec<u64> {
    let real = code.iter().filter(|instruction| instruction.mnemonic() != Mnemonic::Nop);
    let targets = FxHashSet::from_iter(real.flat_map(|one| successors(program, one)));
    code.iter().skip(1).map(Instruction::ip).filter(|address| !targets.contains(address)).collect()
}

/// Where an instruction can go on in its own call, unless it is an indirect jump.
fn successors(program: &Program, instruction: &Instruction) -> Vec<u64> {
    let next = instruction.next_ip();
    match instruction.flow_control() {
        FlowControl::UnconditionalBranch => vec![instruction.near_branch_target()],
        FlowControl::ConditionalBranch => vec![next, instruction.near_branch_target()],
        FlowControl::Return
        | FlowControl::IndirectBranch
        | FlowControl::Exception
        | FlowControl::Interrupt => Vec::new(),
        _ if program.callee(instruction).is_some_and(|callee| program.aborts_at(callee)) => {
            Vec::new()
        }
        _ if instruction.is_string_instruction() && instruction.has_rep_prefix() => {
            vec![next, instruction.ip()]
        }
        _ => vec![next],
    }
}

fn reverse_postorder(next: &Edges, entry: u64) -> Vec<u64> {
    let (mut order, mut stack) = (Vec::new(), vec![(entry, 0)]);
    let mut seen = FxHashSet::from_iter([entry]);
    while let Some((from, index)) = stack.pop() {
        // The last successor goes first, so that the order mostly follows the addresses.
        match next[&from].iter().nth_back(index) {
            Some(&target) => {
                stack.push((from, index + 1));
                stack.extend(seen.insert(target).then_some((target, 0)));
            }
            None => order.push(from),
        }
    }
    order.reverse();
    order
}

/// `starts`, and the nodes that can be reached from them without leaving `within`.
fn reached(edges: &Edges, mut starts: Vec<u64>, within: &FxHashSet<u64>) -> FxHashSet<u64> {
    let mut seen = FxHashSet::from_iter(starts.iter().copied());
    while let Some(from) = starts.pop() {
        let targets = edges.get(&from).into_iter().flatten();
        starts.extend(targets.filter(|target| within.contains(target) && seen.insert(**target)));
    }
    seen
}
