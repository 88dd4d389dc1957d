//! A path through a function, and the tree that all of them form.

use super::machine::{State, Stop};

pub(crate) struct Path {
    pub(super) state: State,
    pub(super) stop: Option<Stop>,
}

impl Path {
    /// Why it was not followed to its end.
    pub(super) fn gap(&self) -> Option<&String> {
        if let Some(Stop::Unsupported(why) | Stop::Invented(why) | Stop::Spent(why)) = &self.stop {
            Some(why)
        } else {
            None
        }
    }
}

/// Paths that have made their first `depth` decisions alike, divided by the next one that they differ in.
pub(super) struct Parting<'a> {
    pub(super) depth: usize,
    /// Those for which its condition holds, and the others.
    pub(super) sides: [Vec<&'a Path>; 2],
}

/// `None` for one path. A decision whose other side turned out impossible is passed over.
pub(super) fn part<'a>(paths: &[&'a Path], from: usize) -> Option<Parting<'a>> {
    (from..paths[0].state.decisions.len()).find_map(|depth| {
        let (holding, others): (Vec<_>, Vec<_>) =
            paths.iter().partition(|path| path.state.decisions[depth].holds);
        (!holding.is_empty() && !others.is_empty())
            .then_some(Parting { depth, sides: [holding, others] })
    })
}
