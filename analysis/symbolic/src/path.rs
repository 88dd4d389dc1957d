//! A path through a function, and the tree that all of them form.

use crate::machine::{State, Stop};

pub(crate) struct Path {
    pub(crate) state: State,
    pub(crate) stop: Option<Stop>,
}

impl Path {
    /// Why it was not followed to its end.
    pub(crate) fn gap(&self) -> Option<&String> {
        self.stop.as_ref()?.gap()
    }

    pub(crate) fn is_obstacle(&self) -> bool {
        self.stop.as_ref().is_some_and(Stop::is_obstacle)
    }
}

/// Paths that agree on their first `depth` decisions, divided by the next one.
pub(crate) struct Divergence<'a> {
    pub(crate) depth: usize,
    /// The paths on which that decision's condition holds, and the others.
    pub(crate) sides: [Vec<&'a Path>; 2],
}

/// The first decision, from index `from` on, at which `paths` differ. `None` for a single path. A
/// decision whose other side proved infeasible is skipped.
pub(crate) fn next_divergence<'a>(paths: &[&'a Path], from: usize) -> Option<Divergence<'a>> {
    (from..paths[0].state.decisions.len()).find_map(|depth| {
        let (holding, others): (Vec<_>, Vec<_>) =
            paths.iter().partition(|path| path.state.decisions[depth].holds);
        (!holding.is_empty() && !others.is_empty())
            .then_some(Divergence { depth, sides: [holding, others] })
    })
}
