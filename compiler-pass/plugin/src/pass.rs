//! The pass over one module.

use std::collections::BTreeMap;

use concord_pass_interface::{FunctionRecord, Placement, Settings};
use concord_placement::{Callers, Interpreters, NodeId, Probe, ProbePlan, Verified, Violation};

use crate::callees::{Callees, Target, callees_first, with_informed_callers};
use crate::emit::{DONE_MARK, Emitter, Form};
use crate::llvm::{self, Analyses, Function, Module, NaturalLoop};
use crate::model::{Model, ModelInputs};
use crate::{cost, emit, memory, record};

struct Pass<'a> {
    analyses: Analyses,
    settings: &'a Settings,
    callees: Callees,
    emitter: Emitter,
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
    let informed = with_informed_callers(&functions);
    let mut pass = Pass { analyses, settings, callees, emitter: Emitter::new(module) };
    let instrument = |&function: &Function| {
        let is_informed = informed.contains(&function);
        pass.instrument(function, if is_informed { Callers::Informed } else { Callers::Unknown })
    };
    let records = functions.iter().filter_map(instrument).collect();
    if settings.placement == Placement::Bounded {
        memory::split_large_copies(&functions, &mut pass.emitter);
    }
    records
}

impl Pass<'_> {
    fn instrument(&mut self, function: Function, callers: Callers) -> Option<FunctionRecord> {
        let is_bounded = self.settings.placement == Placement::Bounded;
        self.analyses.loops(function).iter().for_each(cost::charge_pointer_chases);
        let mut model = self.model_with_estimates(function);
        if is_bounded && self.unroll(&model) {
            self.analyses.forget(function);
            model = self.model_with_estimates(function);
        }
        let (plan, batched) = if is_bounded {
            let mut plan = concord_placement::place(&model.graph, self.settings.limits, callers);
            let batched = take_batched(&mut plan, &model);
            (plan, batched)
        } else {
            (plan_as_published(&model), Vec::new())
        };
        emit::as_bookkeeping(function, || self.apply(function, &plan, &batched, &model));
        function.mark(DONE_MARK);
        self.analyses.forget(function);

        let verified = is_bounded.then(|| self.verify(function, callers));
        let verified =
            verified.and_then(|outcome| outcome.inspect_err(|why| warn(function, why)).ok());
        verified.inspect(|verified| self.callees.finish(function, verified.summary));
        self.analyses.forget(function);
        let longest_gap = verified.map(|verified| verified.longest_gap);
        let describe = || record::describe(function, &model, self.settings.placement, longest_gap);
        self.settings.report.is_some().then(describe)
    }

    fn model(&self, function: Function, loops: &[NaturalLoop]) -> Model {
        Model::of(
            function,
            &ModelInputs { callees: &self.callees, limits: self.settings.limits, loops },
        )
    }

    fn model_with_estimates(&self, function: Function) -> Model {
        let loops = self.analyses.loops(function);
        let mut model = self.model(function, &loops);
        for (node, start) in model.graph.nodes.iter_mut().zip(&model.starts) {
            node.frequency = self.analyses.frequency(start.block());
        }
        for (modelled, the_loop) in model.graph.loops.iter_mut().zip(&loops) {
            modelled.max_trips = self.analyses.max_trips(the_loop);
        }
        // Callers count on this, so that the error checks which call such a function need no probe.
        if function.has_attribute("noreturn") {
            model.graph.nodes[0].probe = Some(Probe::Pacing);
        }
        model
    }

    /// Says whether it changed anything.
    fn unroll(&self, model: &Model) -> bool {
        let to_blocks = |nodes: Vec<usize>| {
            let mut blocks: Vec<_> = nodes.iter().map(|&node| model.starts[node].block()).collect();
            blocks.dedup();
            blocks
        };
        let cycles = concord_placement::cycles_to_unroll(&model.graph, self.settings.limits);
        // Analyses are stale once the first has been copied.
        let mut cycles: Vec<_> = cycles.into_iter().map(to_blocks).collect();
        cycles.retain(|blocks| !self.analyses.is_cold(blocks[0]));
        cycles.iter().filter(|blocks| llvm::unroll(blocks)).count() > 0
    }

    fn apply(&mut self, function: Function, plan: &ProbePlan, batched: &[NodeId], model: &Model) {
        // Analyses are stale once the first probe is in.
        let runs_seldom = concord_placement::runs_seldom(&model.graph);
        let with_form = |&(node, kind): &(usize, Probe)| {
            let start = model.starts[node];
            let is_small = runs_seldom[node] || self.analyses.is_cold(start.block());
            (start, kind, if is_small { Form::Call } else { Form::Inline })
        };
        let others = plan.probes.iter().filter(|&&(_, kind)| kind != Probe::Tallying);
        let others: Vec<_> = others.map(with_form).collect();

        for (the_loop, &is_short) in model.graph.loops.iter().zip(&plan.is_short) {
            if let Some(trips) = the_loop.max_trips.filter(|_| is_short) {
                emit::mark_short(model.starts[the_loop.preheader], trips);
            }
        }
        others.into_iter().for_each(|(start, kind, form)| self.emitter.probe(start, kind, form));
        self.emitter.batched_probes(function, batched, &model.starts);
        self.emitter.tallies(function, &plan.tallies, &model.starts);
    }

    /// Works from the finished IR alone, so that it checks the emitting as well as the plan.
    fn verify(&self, function: Function, callers: Callers) -> Result<Verified, Violation> {
        let loops = self.analyses.loops(function);
        let mut graph = self.model(function, &loops).graph;
        for (modelled, the_loop) in graph.loops.iter_mut().zip(&loops) {
            modelled.max_trips = emit::trips_of_short_loop(the_loop);
        }
        concord_placement::verify(&graph, self.settings.limits, callers)
    }
}

/// Takes the pacing probes of interpreters' turns out of `plan`, and adds those that must then pace by themselves.
fn take_batched(plan: &mut ProbePlan, model: &Model) -> Vec<NodeId> {
    // Each `longjmp` could put back an earlier count, so that no batch would ever end.
    let returns_twice =
        |&(node, _): &(NodeId, Target)| model.starts[node].calls_with_attribute("returns_twice");
    let Some(Interpreters { is_in_turn, entries }) =
        Interpreters::find(&model.graph).filter(|_| !model.calls.iter().any(returns_twice))
    else {
        return Vec::new();
    };
    let in_turns =
        plan.probes.extract_if(.., |&mut (node, kind)| kind == Probe::Pacing && is_in_turn[node]);
    let batched: Vec<_> = in_turns.map(|(node, _)| node).collect();
    if !batched.is_empty() {
        // A batch of calls without probes could take any time.
        let unprobed_calls = model.calls.iter().filter_map(|&(node, target)| {
            (target == Target::Unprobed && is_in_turn[node]).then_some(node)
        });
        let mut probes = BTreeMap::from_iter(plan.probes.drain(..));
        probes.extend(entries.into_iter().chain(unprobed_calls).map(|node| (node, Probe::Pacing)));
        plan.probes.extend(probes);
    }
    batched
}

fn plan_as_published(model: &Model) -> ProbePlan {
    let is_external = |&&(node, target): &&(usize, Target)| {
        target == Target::Unprobed
            || model.starts[node].callee().is_some_and(|callee| !callee.is_emitted())
    };
    let external: Vec<_> = model.calls.iter().filter(is_external).map(|&(node, _)| node).collect();
    concord_placement::place_as_published(&model.graph, &external)
}

fn warn(function: Function, violation: &Violation) {
    eprintln!(
        "warning: Concord's probes miss their bound in {}, which is a bug in Concord: {violation}",
        function.name()
    );
}
