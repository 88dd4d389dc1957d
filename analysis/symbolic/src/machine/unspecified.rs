//! Keeps unspecified addresses and overlaps from deciding a result.

use rustc_hash::FxHashSet;

use super::{Offset, Step};
use crate::explore::Goal;
use crate::expr::{Expr, Untracked};
use crate::solver::Answer;
use crate::world::ObjectId;

impl Step<'_, '_> {
    /// Removes the unspecified values from `value`, if the solver proves that it does not depend on
    /// them.
    pub(super) fn without_unspecified(&mut self, value: Expr) -> Expr {
        if !value.has_unspecified {
            return value;
        }
        let (nominal, explorer) = (value.at_nominal_layout(), &mut *self.explorer);
        let known = explorer.world.known_places(value, |id| self.state.memory.contains_key(&id));
        match explorer.solver.find(&self.state.facts.conditions, known & !value.equals(nominal)) {
            Answer::Unsat => nominal,
            _ => value,
        }
    }

    /// Like `without_unspecified`, for a value that is to be written in Python, where no nominal
    /// address may be left in it.
    pub(super) fn without_addresses(&mut self, value: Expr) -> Expr {
        let nominal = self.without_unspecified(value);
        if nominal == value || nominal.value().is_some() || self.explorer.goal == Goal::Leaks {
            return nominal;
        }
        // An address that is left would make a number that `value` does not have.
        let own = FxHashSet::from_iter(value.nodes());
        if nominal.nodes().iter().all(|node| node.width == 1 || own.contains(node)) {
            return nominal;
        }
        let at_zero = self.explorer.world.at_address_zero(value);
        let is_same = at_zero.equals(nominal);
        if self.explorer.solver.entails(&self.state.facts.conditions, is_same) {
            at_zero
        } else {
            value
        }
    }

    /// The result of a read that found `value`. It is untracked if a write through another pointer
    /// may have changed it.
    pub(super) fn unless_overwritten(&mut self, id: ObjectId, offset: Offset, value: Expr) -> Expr {
        if self.explorer.goal == Goal::ConcreteRun {
            return value;
        }
        let world = &mut self.explorer.world;
        // The read gives a lower bound on the object's size, unless its offset is negative.
        let bytes = (offset.least as i64).saturating_add((value.width / 8).into()).max(0) as u64;
        let lent_at = self.state.lent.get(&id).copied().unwrap_or(0);
        let writers = self.state.written.iter().filter(|&(&other, written)| {
            written.time >= lent_at && world.may_overlap(other, id, bytes)
        });
        let Some((&writer, written)) = writers.max_by_key(|(_, written)| written.is_secret) else {
            return value;
        };
        self.explorer.overlaps.insert((writer, id));
        if self.explorer.ignores_overlaps {
            return value;
        }
        world.untracked(
            Untracked::Overlap(writer, id),
            written.is_secret || value.has_secret,
            value.width,
        )
    }
}
