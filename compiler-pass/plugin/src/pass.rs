//! The pass over one module.

use std::collections::HashSet;

use concord_pass_interface::{FunctionRecord, Placement, Settings};
use concord_placement::{Callers, LoopBound, Probe, ProbePlan, Verified, Violation, Work};

use crate::callees::{Callees, Target, callees_first};
use crate::emit::{DONE_MARK, Emitter};
use crate::form::Forms;
use crate::llvm::{Analyses, Function, Module, NaturalLoop, Opcode};
use crate::model::{Model, ModelInputs};
use crate::{cost, emit, record};

/// With more work than this in an iteration, counting iterations costs less than setting up strips.
const TIGHT_LOOP: Work = 32;

struct Pass<'a> {
    analyses: Analyses,
    settings: &'a Settings,
    callees: Callees,
    emitter: Emitter,
    /// The callees of every function begun so far. A function that is in this set before it is
    /// instrumented is recursive, so a caller has had to assume that it keeps the convention.
    assumed: HashSet<Function>,
}

/// Returns a record of each function, if a report was asked for.
pub(crate) fn run(module: Module, analyses: Analyses, settings: &Settings) -> Vec<FunctionRecord> {
    let callees = Callees::new(module, analyses, settings.limits);
    let mut functions = callees_first(module.functions());
    functions.retain(|&function| !function.has_mark(DONE_MARK) && !callees.is_exempt(function));
    if functions.is_empty() {
        return Vec::new();
    }
    // Prepare every function before instrumenting any, because preparing decides which calls are
    // tail calls.
    functions.iter().for_each(|&function| analyses.prepare(function));
    let mut pass = Pass {
        analyses,
        settings,
        callees,
        emitter: Emitter::new(module),
        assumed: HashSet::new(),
    };

    functions.into_iter().filter_map(|function| pass.instrument(function)).collect()
}

impl Pass<'_> {
    fn instrument(&mut self, function: Function) -> Option<FunctionRecord> {
        self.assumed.extend(function.callees());
        let is_private = function.has_only_direct_callers() && !self.assumed.contains(&function);
        let callers = if is_private { Callers::Informed } else { Callers::Unknown };

        let loops = self.analyses.loops(function);
        let model = self.model_with_estimates(function, &loops);
        let mut plan = self.plan(&model, callers);
        if function.has_attribute("noreturn") {
            plan.probes.retain(|&(node, _)| node != 0);
            plan.probes.insert(0, (0, Probe::Pacing));
        }
        emit::as_bookkeeping(function, || self.apply(function, &plan, &model, &loops));
        function.mark(DONE_MARK);
        self.analyses.forget(function);

        let mut longest_gap = None;
        if self.settings.placement == Placement::Bounded {
            match self.verify(function, callers) {
                Ok(verified) => {
                    self.callees.finish(function, verified.summary);
                    longest_gap = Some(verified.longest_gap);
                }
                Err(violation) => eprintln!(
                    "warning: Concord's probes miss their bound in {}, which is a bug in Concord: {violation}",
                    function.name()
                ),
            }
        }
        self.analyses.forget(function);
        self.settings.report.is_some().then(|| record::describe(function, &model, longest_gap))
    }

    fn model(&self, function: Function, loops: &[NaturalLoop]) -> Model {
        Model::of(
            function,
            &ModelInputs { callees: &self.callees, limits: self.settings.limits, loops },
        )
    }

    fn model_with_estimates(&self, function: Function, loops: &[NaturalLoop]) -> Model {
        for the_loop in loops.iter().filter(|the_loop| cost::chases_pointers(the_loop)) {
            let first =
                the_loop.blocks[0].instructions().find(|first| first.opcode() != Opcode::LLVMPHI);
            emit::charge(first.expect("a block has a terminator"), cost::POINTER_CHASE);
        }
        let mut model = self.model(function, loops);
        for (node, start) in model.graph.nodes.iter_mut().zip(&model.starts) {
            node.frequency = self.analyses.frequency(start.block());
        }
        for (modelled, the_loop) in model.graph.loops.iter_mut().zip(loops) {
            modelled.max_trips = self.analyses.max_trips(the_loop);
        }
        model
    }

    fn plan(&self, model: &Model, callers: Callers) -> ProbePlan {
        if self.settings.placement == Placement::Paper {
            let is_external = |&&(node, target): &&(usize, Target)| {
                target == Target::Unprobed
                    || model.starts[node].callee().is_some_and(|callee| !callee.is_emitted())
            };
            let external: Vec<_> =
                model.calls.iter().filter(is_external).map(|&(node, _)| node).collect();
            concord_placement::place_as_published(&model.graph, &external)
        } else {
            concord_placement::place(&model.graph, self.settings.limits, callers)
        }
    }

    fn apply(
        &mut self,
        function: Function,
        plan: &ProbePlan,
        model: &Model,
        loops: &[NaturalLoop],
    ) {
        // Count the exits first, because that needs analyses that any change to control flow makes
        // stale.
        let count_exit = |(bound, the_loop): (&Option<_>, _)| {
            matches!(bound, Some((LoopBound::Gated(_), ..=TIGHT_LOOP)))
                .then(|| self.analyses.count_exit(the_loop))?
        };
        let exits: Vec<_> = plan.loops.iter().zip(loops).map(count_exit).collect();
        let forms = Forms::new(function, &model.graph);
        for &(node, kind) in &plan.probes {
            self.emitter.probe(model.starts[node], kind, forms.choose(node, kind));
        }
        for (index, the_loop) in loops.iter().enumerate() {
            if let Some((bound, iteration_work)) = plan.loops[index] {
                let entry = model.starts[model.graph.loops[index].preheader];
                self.emitter.bound_loop(
                    entry,
                    the_loop.blocks[0],
                    bound,
                    iteration_work,
                    exits[index],
                );
            }
        }
    }

    /// Works from the finished IR alone, so that it checks the emitting as well as the plan.
    fn verify(&self, function: Function, callers: Callers) -> Result<Verified, Violation> {
        let loops = self.analyses.loops(function);
        let bounds: Vec<_> = loops.iter().map(emit::bound_of).collect();
        concord_placement::verify(
            &self.model(function, &loops).graph,
            &bounds,
            self.settings.limits,
            callers,
        )
    }
}
