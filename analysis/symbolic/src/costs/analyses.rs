//! Chooses how to give a function's cost: path by path where that is short, and otherwise as one sum.

use concord_analysis_interface::DecisionTree;
use concord_analysis_interface::python::symbolic_body;

use super::tree::TreeBuilder;
use crate::explore::Explorer;
use crate::flow::{self, Ledger};
use crate::machine::State;
use crate::path::Path;
use crate::world::Call;

/// A tree of up to this many lines is always kept.
const SHORT_TREE: usize = 30;
/// A caller must find out what a counter is, so one is as bad as this many more lines.
const LINES_PER_COUNTER: usize = 16;
/// A line of a sum is harder to read than one of a tree.
const SUM_LINE_WEIGHT: usize = 2;
/// With more counters than this, a second formula beside the first helps nobody.
const MAX_COUNTERS_TO_SPLIT: usize = 32;
const MAX_TREE_PATHS: usize = 512;
/// Each way of analysing gets the budget divided by these. Both can be needed twice.
const TREE_TIME_DIVISOR: u32 = 6;
const SUM_TIME_DIVISOR: u32 = 3;

pub(super) enum Analysis {
    Paths(Vec<Path>),
    Joined(Box<Ledger>),
}

/// What a rehearsal of the interface shows.
#[derive(Clone, Copy)]
struct Quality {
    is_complete: bool,
    counters: usize,
    lines: usize,
}

impl Quality {
    fn is_better_than(self, other: Self) -> bool {
        let burden = |of: Self| (!of.is_complete, of.lines + LINES_PER_COUNTER * of.counters);
        burden(self) < burden(other)
    }
}

pub(super) struct Analyses {
    /// It holds for every input.
    pub(super) general: Analysis,
    /// It holds if no objects overlap, and is only there if that makes it simpler.
    pub(super) separate: Option<Analysis>,
}

impl Analyses {
    pub(super) fn new(explorer: &mut Explorer<'_>, call: &Call, first: &State) -> Self {
        let (general, quality) = analyse(explorer, call, first);
        let mut analyses = Self { general, separate: None };
        let may_matter = !explorer.overlaps.is_empty() || explorer.has_compared_objects;
        if (1..=MAX_COUNTERS_TO_SPLIT).contains(&quality.counters)
            && may_matter
            && !explorer.world.placement.are_all_separate
        {
            explorer.ignores_overlaps = true;
            explorer.world.placement.are_roots_separate = true;
            let (separate, own) = analyse(explorer, call, first);
            if own.counters < quality.counters
                && own.lines <= 2 * SHORT_TREE
                && own.is_better_than(quality)
            {
                analyses.separate = Some(separate);
            }
        }
        analyses
    }
}

fn analyse(explorer: &mut Explorer<'_>, call: &Call, first: &State) -> (Analysis, Quality) {
    explorer.solver.reset_deadline(explorer.budget / TREE_TIME_DIVISOR);
    let paths = explorer.paths_from(first, MAX_TREE_PATHS, Path::is_obstacle);
    let tree = (!paths.iter().any(Path::is_obstacle)).then_some(Analysis::Paths(paths));
    let tree =
        tree.map(|tree| (tree.rehearse(explorer, call), tree)).filter(|tree| tree.0.is_complete);
    let tree = match tree {
        Some((quality, tree)) if quality.lines <= SHORT_TREE => return (tree, quality),
        long => long,
    };
    let time = explorer.budget / SUM_TIME_DIVISOR;
    let sum = Analysis::Joined(flow::follow(explorer, call, first, time).into());
    match (sum.rehearse(explorer, call), tree) {
        (own, Some((quality, tree))) if !own.is_better_than(quality) => (tree, quality),
        (own, _) => (sum, own),
    }
}

impl Analysis {
    pub(super) fn write(&self, builder: &mut TreeBuilder<'_, '_, '_>) -> DecisionTree {
        match self {
            Self::Paths(paths) => {
                builder.gaps.extend(paths.iter().filter_map(Path::gap).cloned());
                builder.general(&Vec::from_iter(paths), 0)
            }
            Self::Joined(ledger) => builder.joined(ledger),
        }
    }

    fn rehearse(&self, explorer: &mut Explorer<'_>, call: &Call) -> Quality {
        explorer.rehearse(call, |printer| {
            let mut builder = TreeBuilder { printer, gaps: Vec::new() };
            let tree = self.write(&mut builder);
            // An access out of bounds is a fault of the function, in whichever form it is given.
            let stops = match self {
                Self::Paths(paths) => {
                    Vec::from_iter(paths.iter().filter_map(|path| path.stop.as_ref()))
                }
                Self::Joined(ledger) => ledger.ends().map(|end| end.1).collect(),
            };
            let faults =
                stops.iter().filter(|stop| stop.gap().is_some() && !stop.is_obstacle()).count();
            let is_complete = builder.gaps.len() == faults;
            let body = symbolic_body(&tree.merged(1), "", false);
            let (counters, lines) =
                (printer.counters_in(&body).len(), printer.function("", &[], &body).len());
            let weight = if matches!(self, Self::Joined(_)) { SUM_LINE_WEIGHT } else { 1 };
            Quality { is_complete, counters, lines: weight * lines }
        })
    }
}
