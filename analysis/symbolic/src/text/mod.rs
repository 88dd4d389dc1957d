//! Expressions as Python, in the source's own names.
//!
//! Python's integers do not wrap around, so values are masked, except where the path's conditions
//! show no need.

mod counters;
mod fields;
mod guards;
mod module;
mod operators;
mod packet;

use concord_analysis_interface::Condition;
use rustc_hash::FxHashMap;

pub(crate) use self::counters::CounterKeyword;
use self::guards::Guard;
use self::module::{Definitions, Helpers};
use crate::expr::{Expr, Op, to_signed};
use crate::machine::State;
use crate::solver::{Facts, Solver};
use crate::world::{Call, InputVariable, ObjectId, World};

/// The solver is not asked whether deeper sums, or those with larger coefficients, wrap around.
const MAX_DEPTH: usize = 12;
const MAX_COEFFICIENT: u64 = 1 << 20;

/// How tightly an operator binds in Python.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Conditional,
    Or,
    And,
    Not,
    Comparison,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Atom,
}

/// How a text's Python value relates to the bits: as their unsigned value, their signed value, or
/// any integer with the same low bits.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signedness {
    Unsigned,
    Signed,
    Any,
}

#[derive(Clone)]
struct Text {
    code: String,
    precedence: Precedence,
    signedness: Signedness,
}

impl Text {
    fn new(code: String, precedence: Precedence, signedness: Signedness) -> Self {
        Self { code, precedence, signedness }
    }

    /// As an operand that must bind at least so tightly.
    fn at(&self, precedence: Precedence) -> String {
        if self.precedence < precedence { format!("({})", self.code) } else { self.code.clone() }
    }
}

pub(crate) struct Printer<'a, 'program> {
    pub(crate) world: &'a mut World<'program>,
    solver: &'a mut Solver,
    call: &'a Call,
    /// What holds wherever the text is evaluated.
    context: Facts,
    /// The indices of the loops that the text is in, with their names.
    indices: Vec<(Expr, String)>,
    index_names: Vec<String>,
    /// Caches for `name` and `show`, which are valid only in the current context.
    named: FxHashMap<Expr, Expr>,
    shown: FxHashMap<Expr, Text>,
    helpers: Helpers,
    definitions: Definitions,
    guards: FxHashMap<Expr, Guard>,
    counters: Vec<(Expr, CounterKeyword)>,
    unwritable: Option<Unwritable>,
}

/// Why a value cannot be written in Python.
enum Unwritable {
    /// This object is read in a way that its type has no name for.
    OtherType(ObjectId),
    NoInput,
}

impl<'a, 'program> Printer<'a, 'program> {
    /// The solver only simplifies the texts. They are still correct once it is out of time.
    pub(crate) fn new(
        world: &'a mut World<'program>,
        solver: &'a mut Solver,
        call: &'a Call,
    ) -> Self {
        Self {
            helpers: Helpers::new(&mut world.identifiers),
            world,
            solver,
            call,
            context: Facts::default(),
            indices: Vec::new(),
            index_names: Vec::new(),
            named: FxHashMap::default(),
            shown: FxHashMap::default(),
            definitions: Definitions::default(),
            guards: FxHashMap::default(),
            counters: Vec::new(),
            unwritable: None,
        }
    }

    /// Sets the context to the first `facts` conditions of that path.
    pub(crate) fn enter(&mut self, state: &State, facts: usize) {
        self.context = Facts {
            conditions: state.facts.conditions[..facts].to_vec(),
            witness: state.facts.witness.clone(),
        };
        (self.named, self.shown) = Default::default();
    }

    pub(crate) fn assume(&mut self, facts: &Facts) {
        self.context.clone_from(facts);
        (self.named, self.shown) = Default::default();
    }

    /// Whether every part of `value` has a name in Python.
    pub(crate) fn can_write(&mut self, state: &State, value: Expr) -> bool {
        self.enter(state, 0);
        self.name(value);
        self.unwritable.take().is_none()
    }

    /// Why something since the last call could not be written.
    pub(crate) fn failure(&mut self, site: u64) -> Option<String> {
        let why = match self.unwritable.take()? {
            Unwritable::OtherType(id) => {
                format!("{} is read as something other than its type", self.world.describe(id))
            }
            Unwritable::NoInput => {
                "a value that is not known in terms of the inputs is used".to_owned()
            }
        };
        Some(format!("{why} at {}", self.world.program.place(site)))
    }

    pub(crate) fn fresh_name(&mut self, wanted: &str) -> String {
        self.world.identifiers.fresh(wanted)
    }

    /// Whether the caller gives that variable.
    pub(crate) fn is_argument(&self, variable: usize) -> bool {
        self.call.arguments.iter().any(|argument| {
            let own = argument.number.map(|number| number.0).or(argument.length).and_then(Expr::source);
            own.is_some_and(|source| source.id == variable) || matches!(self.world.variables.get(variable), Some(&InputVariable::IsNull(id)) if Some(id) == argument.object)
        })
    }

    pub(crate) fn entails(&mut self, claim: Expr) -> bool {
        claim.depth <= 2 * MAX_DEPTH && self.solver.entails(&self.context.conditions, claim)
    }

    /// Whether the sum is proved not to wrap around.
    pub(crate) fn fits(&mut self, sum: Expr, signed: bool) -> bool {
        let Op::Sum(coefficients, _) = &sum.op else { return false };
        let is_easy = sum.depth <= MAX_DEPTH
            && coefficients
                .iter()
                .all(|&times| to_signed(times, sum.width).unsigned_abs() <= MAX_COEFFICIENT);
        is_easy && self.entails(Expr::plain(Op::Fits { signed }, 1, &[sum]))
    }

    pub(crate) fn bounds(&mut self, value: Expr) -> (u64, u64) {
        match value.op {
            _ if value.has_named_cost() => (value.least, value.most),
            Op::Total => (0, self.bounds(value.args[1]).1.saturating_mul(value.args[2].most)),
            _ => self.solver.bounds(&self.context, value),
        }
    }

    /// Writes a condition. Python short-circuits, so each part may assume the parts before it.
    pub(crate) fn condition(&mut self, condition: Expr) -> Condition {
        let has_name =
            |of: &Expr| self.world.names.contains_key(of) || self.guards.contains_key(of);
        let is_named = [condition, !condition].iter().any(has_name);
        let (parts, negated) = (condition.conjuncts(), (!condition).conjuncts());
        if !is_named && negated.len() > 1 {
            return !self.condition(!condition);
        }
        if !is_named && parts.len() > 1 {
            return self.nested(None, |printer| {
                let mut written = Vec::new();
                for (index, &part) in parts.iter().enumerate() {
                    // Leave out a part that the context implies, unless no part would be left.
                    if index + 1 == parts.len() && written.is_empty() || !printer.entails(part) {
                        written.push(printer.condition(part));
                    }
                    printer.context.conditions.push(part);
                }
                Condition::all(written)
            });
        }
        let named = self.name(condition);
        Condition::Atom {
            holds: self.unsigned(named).at(Precedence::Not),
            fails: self.unsigned(!named).at(Precedence::Not),
        }
    }

    /// Writes an unsigned number, bracketed for use in a product.
    pub(crate) fn factor(&mut self, value: Expr) -> String {
        let named = self.name(value);
        self.unsigned(named).at(Precedence::Atom)
    }

    /// Writes a number that may be negative, bracketed for use in a sum.
    pub(crate) fn offset(&mut self, value: Expr) -> String {
        let named = self.name(value);
        self.index(named).at(Precedence::Sum)
    }

    /// Calls `write` in the context of a loop over `index`, of `count` turns. Also returns the
    /// index's name.
    pub(crate) fn in_loop<T>(
        &mut self,
        index: Expr,
        count: Expr,
        write: impl FnOnce(&mut Self) -> T,
    ) -> (String, T) {
        if self.index_names.len() == self.indices.len() {
            let name = self.fresh_name(["i", "j", "k"][self.indices.len() % 3]);
            self.index_names.push(name);
        }
        let name = self.index_names[self.indices.len()].clone();
        self.indices.push((index, name.clone()));
        let written = self.nested(Some(index.below(count)), write);
        self.indices.pop();
        (name, written)
    }

    /// What `write` adds to the context is forgotten afterwards.
    fn nested<T>(&mut self, fact: Option<Expr>, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (
            self.context.conditions.len(),
            std::mem::take(&mut self.named),
            std::mem::take(&mut self.shown),
        );
        self.context.conditions.extend(fact);
        let written = write(self);
        self.context.conditions.truncate(outer.0);
        (self.named, self.shown) = (outer.1, outer.2);
        written
    }
}
