//! Finds the loops in a function's machine code. A mistake here can leave a loop without a formula,
//! but cannot make a formula wrong.

use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};

type Edges = FxHashMap<u64, Vec<u64>>;

/// The addresses in each loop, by that of its head.
pub(super) fn find(code: &[Instruction]) -> FxHashMap<u64, FxHashSet<u64>> {
    let Some(entry) = code.first().map(Instruction::ip) else { return FxHashMap::default() };
    let next = successors(code);
    let mut previous = Edges::default();
    for (&from, targets) in &next {
        targets.iter().for_each(|&target| previous.entry(target).or_default().push(from));
    }
    let mut loops = FxHashMap::<_, FxHashSet<_>>::default();
    for (latch, head) in back_edges(&next, entry) {
        let forward = reached(&next, head, head);
        let backward = if latch == head {
            FxHashSet::from_iter([head])
        } else {
            reached(&previous, latch, head)
        };
        loops.entry(head).or_default().extend(forward.intersection(&backward));
    }
    loops
}

fn successors(code: &[Instruction]) -> Edges {
    let direct = |one: &Instruction| match one.flow_control() {
        FlowControl::UnconditionalBranch => vec![one.near_branch_target()],
        FlowControl::ConditionalBranch => vec![one.next_ip(), one.near_branch_target()],
        FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => Vec::new(),
        _ => vec![one.next_ip()],
    };
    // An indirect jump is assumed to lead to every instruction that nothing else leads to. Falling
    // through from padding does not count.
    let targets: FxHashSet<_> =
        code.iter().filter(|one| one.mnemonic() != Mnemonic::Nop).flat_map(direct).collect();
    let cases: Vec<_> = code[1..]
        .iter()
        .map(Instruction::ip)
        .filter(|address| !targets.contains(address))
        .collect();
    let all = |one: &Instruction| {
        if one.flow_control() == FlowControl::IndirectBranch { cases.clone() } else { direct(one) }
    };
    code.iter().map(|one| (one.ip(), all(one))).collect()
}

/// The edges that lead to a node on the stack of a depth-first search.
fn back_edges(next: &Edges, entry: u64) -> Vec<(u64, u64)> {
    let (mut found, mut stack, mut is_open) =
        (Vec::new(), vec![(entry, 0)], FxHashMap::from_iter([(entry, true)]));
    while let Some((from, index)) = stack.pop() {
        let Some(&target) = next.get(&from).and_then(|targets| targets.get(index)) else {
            is_open.insert(from, false);
            continue;
        };
        stack.push((from, index + 1));
        match is_open.get(&target) {
            Some(true) => found.push((from, target)),
            Some(false) => {}
            None => {
                is_open.insert(target, true);
                stack.push((target, 0));
            }
        }
    }
    found
}

/// The nodes that can be reached from `start` without passing through `head`.
fn reached(edges: &Edges, start: u64, head: u64) -> FxHashSet<u64> {
    let (mut seen, mut waiting) = (FxHashSet::from_iter([start, head]), vec![start]);
    while let Some(from) = waiting.pop() {
        waiting
            .extend(edges.get(&from).into_iter().flatten().filter(|&&target| seen.insert(target)));
    }
    seen
}
