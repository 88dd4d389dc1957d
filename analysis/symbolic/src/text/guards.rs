//! Names for the conditions under which a call gets to some code, so that each is written once.

use super::fields::Template;
use super::{Precedence, Printer};
use crate::expr::Expr;

/// A conjunction that has a name once it is used.
pub(super) struct Guard {
    before: Expr,
    last: Expr,
    /// The branch whose condition is `last`.
    at: u64,
    named: Option<Expr>,
}

impl Printer<'_, '_> {
    pub(crate) fn add_guard(&mut self, guards: &[Expr], at: u64) {
        if let Some((&last, before @ [_, ..])) = guards.split_last() {
            let before = Expr::all(before.iter().copied());
            self.guards.entry(before & last).or_insert(Guard { before, last, at, named: None });
        }
    }

    /// `None` if it is no guard.
    pub(super) fn name_guard(&mut self, guard: Expr) -> Option<Expr> {
        let &Guard { before, last, at, named } = self.guards.get(&guard)?;
        if named.is_some() {
            return named;
        }
        // The name is used elsewhere too, so its definition may assume nothing from here.
        let assumed = self.call.assumptions.clone();
        let outer = (
            std::mem::replace(&mut self.context.conditions, assumed),
            std::mem::take(&mut self.indices),
        );
        // Without this, a guard that repeats its last condition would be defined by itself.
        let own = self.guards.remove(&guard);
        let first = self.nested(None, |printer| {
            let before = printer.name(before);
            printer.unsigned(before).at(Precedence::And)
        });
        let both = self.nested(Some(before), |printer| printer.condition(last).after(first));
        let wanted = format!("branch_at_line_{}", self.world.program.place(at).line);
        let named = Template::plain(self.define(&wanted, both, guard)).of(guard, false);
        (self.context.conditions, self.indices) = outer;
        self.guards.extend(own.map(|own| (guard, Guard { named: Some(named), ..own })));
        Some(named)
    }
}
