//! Turns a function's IR into the graph that placement and verification work on.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use concord_placement::{Limits, Loop, Node, NodeId, Summary, Work};

use crate::callees::{Callees, Target};
use crate::llvm::{Block, Function, Instruction, NaturalLoop, Opcode};
use crate::{cost, emit};

pub(crate) struct Model {
    pub(crate) graph: concord_placement::Function,
    /// For each node, the instruction before which its probe would go.
    pub(crate) starts: Vec<Instruction>,
    /// The nodes that are calls, and where they lead.
    pub(crate) calls: Vec<(NodeId, Target)>,
}

/// What [`Model::of`] needs besides the function.
pub(crate) struct ModelInputs<'a> {
    pub(crate) callees: &'a Callees,
    pub(crate) limits: Limits,
    pub(crate) loops: &'a [NaturalLoop],
}

impl Model {
    /// Every node's frequency is left at one, and every loop's trip count unknown.
    pub(crate) fn of(function: Function, inputs: &ModelInputs<'_>) -> Self {
        let mut model = Self { graph: Default::default(), starts: Vec::new(), calls: Vec::new() };
        let preheaders: HashSet<_> =
            inputs.loops.iter().map(|the_loop| the_loop.preheader).collect();
        let without_unwinding = reachable_without_unwinding(function);
        let mut nodes_of = HashMap::<Block, Range<NodeId>>::new();
        for block in function.blocks() {
            let first = model.starts.len();
            model.add_block(block, inputs.limits.quick(), |call| {
                let target = inputs.callees.target(function, call);
                (target, inputs.callees.summary(call, target, !without_unwinding.contains(&block)))
            });
            if preheaders.contains(&block) {
                model.add_node(block.terminator(), first);
            }
            nodes_of.insert(block, first..model.starts.len());
        }
        for (block, nodes) in &nodes_of {
            let last = &mut model.graph.nodes[nodes.end - 1];
            last.successors = block.successors().map(|next| nodes_of[&next].start).collect();
            last.successors.sort_unstable();
            last.successors.dedup();
            last.is_dispatch = is_dispatch(*block);
            last.returns = block.terminator().opcode() == Opcode::LLVMRet;
        }
        model.graph.loops = inputs
            .loops
            .iter()
            .map(|the_loop| Loop {
                preheader: nodes_of[&the_loop.preheader].end - 1,
                header: nodes_of[&the_loop.blocks[0]].start,
                members: the_loop.blocks.iter().flat_map(|block| nodes_of[block].clone()).collect(),
                max_trips: None,
            })
            .collect();
        model
    }

    /// Cuts the block into nodes: each call by itself, and the rest in pieces of limited work.
    fn add_block(
        &mut self,
        block: Block,
        quick: Work,
        call: impl Fn(Instruction) -> (Target, Summary),
    ) {
        let first = self.starts.len();
        // The work in the last node, unless that is a call.
        let mut open: Option<Work> = None;
        let instructions = block
            .instructions()
            .skip_while(|&instruction| must_stay_first(instruction, first == 0));
        for instruction in instructions.filter(|&instruction| !emit::is_bookkeeping(instruction)) {
            if let Some(probe) = emit::probe_at(instruction) {
                let node = self.add_node(instruction, first);
                self.graph.nodes[node].probe = Some(probe);
                open = Some(0);
            } else if let Some(work) = cost::work(instruction) {
                let work = (work + emit::extra_work(instruction)).min(quick);
                let sum = open.map(|open| open + work).filter(|&sum| sum <= quick);
                let node = if sum.is_some() {
                    self.starts.len() - 1
                } else {
                    self.add_node(instruction, first)
                };
                self.graph.nodes[node].effect = Summary::work(sum.unwrap_or(work));
                self.graph.nodes[node].writes |= instruction.opcode() == Opcode::LLVMStore;
                open = sum.or(Some(work));
            } else {
                let (node, (target, summary)) =
                    (self.add_node(instruction, first), call(instruction));
                self.graph.nodes[node].effect =
                    Summary::work(cost::call_overhead(instruction).min(quick)).then(summary);
                self.calls.push((node, target));
                open = None;
                if instruction.is_tail_call() {
                    break;
                }
            }
        }
        if self.starts.len() == first {
            self.add_node(block.terminator(), first);
        }
    }

    /// Adds an empty node, which follows the previous one unless it is its block's `first`.
    fn add_node(&mut self, start: Instruction, first: NodeId) -> NodeId {
        let id = self.starts.len();
        if id > first {
            self.graph.nodes[id - 1].successors.push(id);
        }
        self.graph.nodes.push(Node::new(Summary::work(0)));
        self.starts.push(start);
        id
    }
}

/// Whether the block ends in a computed jump, or only gathers the ways to one.
fn is_dispatch(block: Block) -> bool {
    let is_empty = || block.instructions().all(|instruction| cost::work(instruction) == Some(0));
    block.ends_in_computed_jump()
        || block.successors().any(Block::ends_in_computed_jump) && is_empty()
}

/// An `alloca` that left the entry block would turn from a fixed slot into a dynamic one.
fn must_stay_first(instruction: Instruction, in_entry: bool) -> bool {
    match instruction.opcode() {
        Opcode::LLVMPHI | Opcode::LLVMLandingPad => true,
        Opcode::LLVMAlloca => in_entry,
        _ => false,
    }
}

fn reachable_without_unwinding(function: Function) -> HashSet<Block> {
    let is_landing_pad = |block: &Block| {
        let mut opcodes = block.instructions().map(Instruction::opcode);
        opcodes.find(|&opcode| opcode != Opcode::LLVMPHI) == Some(Opcode::LLVMLandingPad)
    };
    let mut pending: Vec<_> = function.blocks().take(1).collect();
    let mut reached = HashSet::new();
    while let Some(block) = pending.pop() {
        if reached.insert(block) {
            pending.extend(block.successors().filter(|next| !is_landing_pad(next)));
        }
    }
    reached
}
