//! What is known about the functions that a function calls.

use std::collections::{HashMap, HashSet};

use concord_placement::{Limits, Summary};

use crate::llvm::{Analyses, Function, Instruction, Module};

/// Where `CONCORD_NO_PROBES` and `concord::no_probes!` put a function. Every language can name a
/// section, and the name reaches the IR unchanged.
const OPT_OUT_SECTION: &str = concord_abi::no_probes_section!();

/// Where a call leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// A function that this run of the pass has finished.
    Known(Summary),
    /// Code that has no probes: the C library, the allocator, or a function that must have none.
    Unprobed,
    /// Anything else. It is taken to keep the convention.
    Unknown,
}

pub(crate) struct Callees {
    analyses: Analyses,
    limits: Limits,
    exempt: HashSet<Function>,
    finished: HashMap<Function, Summary>,
}

impl Callees {
    pub(crate) fn new(module: Module, analyses: Analyses, limits: Limits) -> Self {
        // These are compiled without vector registers, so they would not save them around a probe.
        let register_preserving =
            module.functions().filter(|function| function.keeps_all_registers());
        // In a static executable, resolvers run before there is a thread pointer.
        let roots = module.ifunc_resolvers().chain(register_preserving);
        let mut exempt: HashSet<_> = callees_first(roots).into_iter().collect();
        let opts_out = |function: &Function| {
            function.is_in_section(OPT_OUT_SECTION) || function.has_attribute("naked")
        };
        exempt.extend(module.functions().filter(opts_out));
        Self { analyses, limits, exempt, finished: HashMap::new() }
    }

    /// Whether the function must be left without probes.
    pub(crate) fn is_exempt(&self, function: Function) -> bool {
        self.exempt.contains(&function)
    }

    pub(crate) fn finish(&mut self, function: Function, summary: Summary) {
        // Copies of an inline function may differ in where their probes are, if they have any.
        if function.is_final() || summary.tail.is_none() && function.is_same_everywhere() {
            self.finished.insert(function, summary);
        }
    }

    pub(crate) fn target(&self, caller: Function, call: Instruction) -> Target {
        let Some(callee) = call.callee() else { return Target::Unknown };
        let is_library = || {
            !callee.is_emitted()
                && (self.analyses.is_library_function(caller, callee) || is_rusts_allocator(callee))
        };
        match self.finished.get(&callee) {
            Some(&summary) => Target::Known(summary),
            None if callee.is_intrinsic() || self.is_exempt(callee) || is_library() => {
                Target::Unprobed
            }
            None => Target::Unknown,
        }
    }

    pub(crate) fn summary(&self, call: Instruction, target: Target, is_unwinding: bool) -> Summary {
        // Its true length is unknown. Having a head keeps it from counting as plain work, so a
        // loop does not repeat it many times between probes.
        let unprobed = Summary { head: Some(0), ..Summary::work(self.limits.quick() / 4) };
        match target {
            _ if call.calls_with_attribute("returns_twice") => self.limits.returns_twice(),
            // A `noreturn` function starts with a probe, so the error checks that call one need
            // none.
            _ if call.calls_with_attribute("noreturn") => Summary { through: Some(0), ..unprobed },
            // The unwinder has just spent longer than any bound, so clean-up code is not held to one.
            _ if is_unwinding => Summary { through: Some(0), ..unprobed },
            Target::Known(summary) => summary,
            Target::Unprobed => unprobed,
            Target::Unknown => self.limits.unknown_call(),
        }
    }
}

/// These stand for `malloc` and its relatives. The second is an empty function that goes with each allocation.
fn is_rusts_allocator(function: Function) -> bool {
    function.has_attribute("allockind")
        || function.name().contains("__rust_no_alloc_shim_is_unstable")
}

/// Those of `functions`, which has callees first, whose callers will all know their summaries and have room for probes.
pub(crate) fn with_informed_callers(functions: &[Function]) -> HashSet<Function> {
    // A function that is called before its turn is recursive, so a caller has to assume that it keeps the convention.
    let mut called = HashSet::new();
    let mut informed = HashSet::new();
    for &function in functions {
        called.extend(function.callees());
        if function.has_only_direct_callers() && !called.contains(&function) {
            informed.insert(function);
        }
    }
    // No probe can follow a tail call, so its callee has to keep whatever its caller promises.
    for function in functions.iter().rev() {
        if !informed.contains(function) {
            let tail_calls = function.instructions().filter(|call| call.is_tail_call());
            tail_calls
                .filter_map(Instruction::callee)
                .for_each(|callee| _ = informed.remove(&callee));
        }
    }
    informed
}

/// The functions defined here that `roots` lead to, each after its callees unless they recurse.
pub(crate) fn callees_first(roots: impl Iterator<Item = Function>) -> Vec<Function> {
    let mut seen = HashSet::new();
    let mut order = Vec::new();
    let mut is_new = |function: &Function| function.is_emitted() && seen.insert(*function);
    for root in roots {
        let mut path: Vec<_> = is_new(&root).then(|| (root, root.callees())).into_iter().collect();
        while let Some((function, callees)) = path.last_mut() {
            match callees.find(&mut is_new) {
                Some(callee) => path.push((callee, callee.callees())),
                None => {
                    order.push(*function);
                    path.pop();
                }
            }
        }
    }
    order
}
