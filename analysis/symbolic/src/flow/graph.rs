//! The order in which strands are visited, across calls.
//!
//! The targets of indirect jumps, and which functions are recursive, are only found by running the
//! code. A strand that finds one is dropped, and everything is run again with what was found.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::Rc;

use iced_x86::FlowControl;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Joiner, Strand};
use crate::expr::Untracked;
use crate::machine::Stop;
use crate::program::ControlFlow;

/// A call, or a jump to another function, that a strand has not returned from.
#[derive(Clone, PartialEq)]
pub(super) struct Link {
    pub(super) site: u64,
    callee: u64,
    pub(super) is_call: bool,
}

#[derive(Default)]
pub(super) struct Graph {
    /// Pairs of an indirect jump and one of its targets, in use and newly found.
    cases: BTreeSet<(u64, u64)>,
    new_cases: Vec<(u64, u64)>,
    pub(super) recursive: FxHashSet<u64>,
    new_recursive: Vec<u64>,
    functions: FxHashMap<u64, Rc<ControlFlow>>,
    /// The places, each after its chain of calls, from which `solve` has failed.
    pub(super) unsolved: FxHashSet<Vec<u64>>,
}

impl Graph {
    /// Returns whether there were any, so that the last run was not complete.
    pub(super) fn take_in_findings(&mut self) -> bool {
        if self.new_cases.is_empty() && self.new_recursive.is_empty() {
            return false;
        }
        self.cases.extend(self.new_cases.drain(..));
        self.recursive.extend(self.new_recursive.drain(..));
        self.functions.clear();
        self.unsolved.clear();
        true
    }
}

impl Joiner<'_, '_> {
    /// The start of the function that `address` is in. One without code is only its address.
    fn function_of(&self, address: u64) -> u64 {
        self.explorer.world.program.code.get(&address).map_or(address, |code| code.function)
    }

    pub(super) fn control_flow(&mut self, address: u64) -> Rc<ControlFlow> {
        let (program, function) = (self.explorer.world.program, self.function_of(address));
        let Graph { cases, functions, .. } = &mut *self.graph;
        let cases = |jump| cases.range((jump, 0)..=(jump, u64::MAX)).map(|case| case.1).collect();
        let new = || ControlFlow::new(program, &program.instructions(function), &cases).into();
        functions.entry(function).or_insert_with(new).clone()
    }

    fn rank(&mut self, address: u64) -> Option<u32> {
        let is_start = self.function_of(address) == address;
        if is_start { Some(0) } else { self.control_flow(address).ranks.get(&address).copied() }
    }

    pub(super) fn is_dead_end(&mut self, address: u64) -> bool {
        self.explorer.world.program.aborts_at(address)
            || self.control_flow(address).dead_ends.contains(&address)
    }

    /// A strand can only lead to those with a greater position, unless it goes round a loop.
    pub(super) fn position(&mut self, strand: &Strand) -> Vec<(Option<u32>, u64)> {
        let links = strand.route.links.iter().map(|link| (link.site, link.callee));
        links
            .chain([(strand.state.ip, 0)])
            .map(|(address, callee)| (self.rank(address), callee))
            .collect()
    }

    /// Updates the links of a strand that has moved, from where `depth` calls were open.
    pub(super) fn arrive(&mut self, mut strand: Strand, depth: usize) -> Option<Strand> {
        let (from, to, links) = (strand.state.came_from, strand.state.ip, &mut strand.route.links);
        let order = strand.state.calls.len().cmp(&depth);
        if strand.route.has_returned {
            return Some(strand);
        }
        if order == Ordering::Less {
            while links.pop().is_some_and(|link| !link.is_call) {}
            return Some(strand);
        }
        let program = self.explorer.world.program;
        if order == Ordering::Equal && self.function_of(from) == self.function_of(to) {
            let jump = program.code[&from].instruction.flow_control();
            let is_new =
                jump == FlowControl::IndirectBranch && !self.graph.cases.contains(&(from, to));
            self.graph.new_cases.extend(is_new.then_some((from, to)));
            return (!is_new).then_some(strand);
        }
        if self.function_of(to) != to {
            let why = self.explorer.at(&strand.state, "it jumps into the middle of a function");
            self.end(&strand.route, Stop::Unsupported(why));
            return None;
        }
        let is_recursion = to == program.entry || links.iter().any(|link| link.callee == to);
        links.push(Link { site: from, callee: to, is_call: order == Ordering::Greater });
        if is_recursion { self.pass_over_recursion(strand) } else { Some(strand) }
    }

    /// The cost of a recursive call is in that of the outermost, which stands for them all.
    fn pass_over_recursion(&mut self, mut strand: Strand) -> Option<Strand> {
        let (function, depth) = (strand.state.ip, strand.state.calls.len());
        if !self.graph.recursive.contains(&function) {
            self.graph.new_recursive.push(function);
            return None;
        }
        self.ledger.reenter(function, strand.route.flow.clone());
        strand.state.forget_for_call(&mut self.explorer.world, Untracked::InLoop(function));
        strand.route.has_returned = strand.state.return_at_once().is_err();
        self.arrive(strand, depth)
    }
}
