//! Makes one state of two paths that have come to the same instruction.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::memory::Differences;
use super::{Flags, Offset, State};
use crate::expr::{Expr, Op, Untracked};
use crate::world::{ObjectId, World};

/// A deeper value, such as a hash, is too long to be written in a condition, and slows the solver.
const MAX_DEPTH: usize = 24;

impl State {
    /// Widens this state to cover `other` too. `is_own` says when a run is on this path, and not on
    /// the other, if that is known. The costs are left alone.
    pub(crate) fn join(&mut self, other: &Self, world: &mut World<'_>, is_own: Option<Expr>) {
        let why = Untracked::Joined(self.ip);
        let is_own = is_own.unwrap_or_else(|| world.untracked(why, false, 1));
        let either = |world: &mut World<'_>, [own, theirs]: [Expr; 2]| {
            // Most untracked values are dead, and a choice among many of them says nothing.
            let most = if own.untracked.or(theirs.untracked).is_some() {
                MAX_DEPTH / 3
            } else {
                MAX_DEPTH
            };
            match own == theirs || own.depth.max(theirs.depth) <= most {
                true => is_own.choose(own, theirs),
                false => world.blur(&[own, theirs], why),
            }
        };
        for (own, &theirs) in self.registers.iter_mut().zip(&other.registers) {
            *own = either(world, [*own, theirs]);
        }
        if self.flags != other.flags {
            self.flags = Flags::of_untracked(world.untracked(why, false, 64));
        }
        // An object stays touched only if both paths have touched it, or one has written to it.
        let mut objects = Vec::from_iter(self.memory.keys().chain(other.memory.keys()).copied());
        objects.sort_unstable();
        objects.dedup();
        objects.into_iter().for_each(|object| self.join_object(other, object, world, &either));
        if self.scrambled != other.scrambled {
            self.scrambled = Some(world.untracked_source(why, false));
        }
        self.join_history(other, is_own);
    }

    pub(crate) fn blur_deep_registers(&mut self, world: &mut World<'_>) {
        // Indices are blurred well before what is read with them, which may be the target of a jump.
        let is_read = |node: &Expr| matches!(node.op, Op::ConstantTable(_));
        let is_near = |node: Expr| matches!(node.op, Op::Sum(..) | Op::Extend { signed: true });
        let is_deep = |value: &&mut Expr| {
            value.depth > 3 * MAX_DEPTH
                || value.depth > 2 * MAX_DEPTH && !value.nodes_within(&is_near).iter().any(is_read)
        };
        for value in self.registers.iter_mut().filter(is_deep) {
            *value = world.blur(&[*value], Untracked::Joined(self.ip));
        }
    }

    fn join_object(
        &mut self,
        other: &Self,
        object: ObjectId,
        world: &mut World<'_>,
        either: &dyn Fn(&mut World<'_>, [Expr; 2]) -> Expr,
    ) {
        let [own, theirs] = [&*self, other].map(|state| state.memory.get(&object).cloned());
        let is_touched = own.is_some() && theirs.is_some();
        let (own, theirs) = (own.unwrap_or_default(), theirs.unwrap_or_default());
        if Rc::ptr_eq(&own, &theirs) {
            return;
        }
        let Differences { common: mut joined, cells, spans } = own.differences(&theirs);
        if !is_touched && cells.is_empty() && spans.is_empty() {
            self.memory.remove(&object);
            return;
        }
        let cell = |(at, bytes)| {
            let offset = Offset::new(Expr::word(at));
            let values = [&*self, other].map(|state| state.peek(world, object, offset, bytes));
            (offset, either(world, values))
        };
        let cells = Vec::from_iter(cells.into_iter().map(cell));
        for span in spans {
            joined.forget(span, world.untracked_source(Untracked::Joined(self.ip), false), None);
        }
        cells.into_iter().for_each(|(offset, value)| joined.write(offset, value));
        self.memory.insert(object, joined.into());
    }

    fn join_history(&mut self, other: &Self, is_own: Expr) {
        for (&object, theirs) in &other.written {
            let own = self.written.entry(object).or_default();
            own.time = own.time.max(theirs.time);
        }
        for (&object, &theirs) in &other.lent {
            let own = self.lent.entry(object).or_insert(theirs);
            *own = theirs.min(*own);
        }
        let shared = self.unknowns.iter().zip(&other.unknowns).take_while(|(a, b)| a == b).count();
        self.unknowns[shared..].iter_mut().for_each(|unknown| unknown.1 = is_own & unknown.1);
        let theirs = other.unknowns[shared..].iter();
        self.unknowns.extend(theirs.map(|(name, is_named)| (name.clone(), !is_own & *is_named)));

        let known = FxHashSet::from_iter(&other.facts.conditions);
        self.facts.conditions.retain(|condition| known.contains(condition));
        let mut writes = FxHashSet::from_iter(self.writes.iter().copied());
        self.writes.extend(other.writes.iter().filter(|&&write| writes.insert(write)));
        self.missed.retain(|place| other.missed.contains(place));
        self.streams.extend(&other.streams);
        self.has_exposed_stack |= other.has_exposed_stack;
        self.uncertainty = self.uncertainty.max(other.uncertainty);
        self.steps = self.steps.max(other.steps);
    }
}
