//! Which way a path goes when that depends on the input.

use rustc_hash::FxHashSet;

use super::{Decision, LoopMode, Step, Stop};
use crate::explore::Goal;
use crate::expr::{Expr, Op, SourceKind, Sum, Untracked};
use crate::leaks::Channel;
use crate::path::Path;
use crate::solver::Answer;
use crate::world::{ObjectId, STACK};

/// A path may fork this often at one instruction, which limits how far a loop without a formula is
/// followed.
const MAX_UNROLLED: usize = 64;
/// A number below this is not taken for an address.
const LEAST_ADDRESS: u64 = 1 << 16;
const MAX_TABLE_ENTRIES: u64 = 4096;

impl Step<'_, '_> {
    /// Whether `condition` holds from now on. If it need not, a copy of the path takes the other
    /// side.
    pub(super) fn decide(&mut self, condition: Expr) -> Result<bool, Stop> {
        // `memmove` compares addresses only to choose a direction, and both give the same result.
        let condition = if condition.has_unspecified && self.is_in_memmove() {
            condition.at_nominal_layout()
        } else {
            self.without_addresses(condition)
        };
        let known = &self.state.facts.conditions;
        match condition.value() {
            Some(holds) => return Ok(holds == 1),
            None if self
                .state
                .loops
                .iter()
                .any(|frame| matches!(frame.mode, LoopMode::Concrete { .. })) =>
            {
                return Err(Stop::NeedsSummary);
            }
            None if known.contains(&condition) => return Ok(true),
            None if known.contains(&!condition) => return Ok(false),
            None => {
                self.explorer.has_compared_objects |= condition.slides().nth(1).is_some();
                self.check_known(condition, "the path")?
            }
        }
        let facts = &self.state.facts;
        let (holds, at) = (facts.witness.holds(condition), self.state.site(&self.explorer.world));
        let own = Decision {
            condition,
            holds,
            at,
            facts: facts.conditions.len(),
            events: self.state.trace.len(),
        };
        let answer =
            match self.explorer.is_joining && is_unconstrained(condition, &facts.conditions) {
                true => Answer::Unknown,
                false => self.explorer.solver.find(&facts.conditions, !own.outcome()),
            };
        let stop = match answer {
            Answer::Unsat => {
                self.state.facts.conditions.push(own.outcome());
                return Ok(holds);
            }
            // A side that no input takes only adds a term that is always zero.
            Answer::Unknown if self.explorer.is_joining => Ok(facts.witness.clone()),
            Answer::Unknown if self.explorer.solver.is_out_of_time() => {
                Err(Stop::LimitReached(self.here("the budget ran out")))
            }
            Answer::Unknown => {
                Err(Stop::LimitReached(self.here("the solver cannot decide a branch in time")))
            }
            Answer::Sat(witness) => Ok(witness),
        };
        let earlier = self.state.decisions.iter().filter(|earlier| earlier.at == at);
        if !self.explorer.is_joining && earlier.count() >= MAX_UNROLLED {
            return Err(Stop::LimitReached(self.here(format_args!(
                "a loop or recursion that fits no formula goes on for over {MAX_UNROLLED} turns"
            ))));
        }
        let mut other = Path { state: self.state.clone(), stop: None };
        match stop {
            Ok(witness) => other.state.facts.witness = witness,
            Err(stop) => other.stop = Some(stop),
        }
        for (state, decision) in
            [(&mut other.state, Decision { holds: !holds, ..own }), (&mut *self.state, own)]
        {
            state.facts.conditions.push(decision.outcome());
            state.decisions.push(decision);
        }
        self.forks.push(other);
        Ok(holds)
    }

    fn is_in_memmove(&self) -> bool {
        let (program, ip) = (self.explorer.world.program, self.state.ip);
        program.is_stand_in(ip) && program.name_at(ip).is_some_and(|name| name == "memmove")
    }

    /// Returns `value` in terms of the inputs alone, or stops the path. The search for leaks also
    /// accepts an untracked value that is not secret, and while paths are joined, any will do.
    pub(super) fn require_known(&mut self, value: Expr, what: &str) -> Result<Expr, Stop> {
        let value = self.without_addresses(value);
        self.check_known(value, what).map(|()| value)
    }

    /// Whether a condition on `value` could be written in terms of the inputs. While paths are
    /// joined, no formula is found for a loop, so nothing in one or from its index can be.
    pub(super) fn is_known(&mut self, value: Expr) -> bool {
        let is_repeated = value.has_index || self.state.summarised_loop().is_some();
        value.value().is_some()
            || value.untracked.is_none()
                && !(self.explorer.is_joining && is_repeated)
                && !self.without_addresses(value).has_unspecified
    }

    fn check_known(&self, value: Expr, what: &str) -> Result<(), Stop> {
        let is_for_leaks = self.explorer.goal == Goal::Leaks;
        match value.untracked {
            _ if self.explorer.is_joining => Ok(()),
            Some(_) if is_for_leaks && !value.has_secret => Ok(()),
            Some(untracked) => Err(self.stop_for(untracked, what)),
            None if value.has_unspecified && !is_for_leaks => {
                let cause = self.explorer.world.describe_unspecified(value);
                let advice = if value.slides().count() > 1 {
                    " (for buffers that never overlap, try --assume separate)"
                } else {
                    ""
                };
                Err(Stop::Unspecified(self.here(format_args!("{what} depends on {cause}{advice}"))))
            }
            None => Ok(()),
        }
    }

    pub(super) fn stop_for(&self, untracked: Untracked, what: &str) -> Stop {
        let program = self.explorer.world.program;
        let cause = match untracked {
            Untracked::InLoop(head) => return Stop::CannotSummarise(head),
            Untracked::Overlap(written, read) => {
                let world = &self.explorer.world;
                return Stop::Unsupported(self.here(format_args!(
                    "{what} depends on whether a write to {} changes {}, which `restrict` or --assume '{}' rules out,",
                    world.describe(written),
                    world.describe(read),
                    world.separation(written, read)
                )));
            }
            Untracked::Elsewhere(address) | Untracked::Joined(address) => {
                format!("what the code at {} reads or writes", program.place(address))
            }
            Untracked::Float => "floating point".to_owned(),
            Untracked::At(address) => {
                format!("`{:?}`", program.code[&address].instruction.mnemonic()).to_lowercase()
            }
        };
        Stop::Unsupported(
            self.here(format_args!("{what} depends on {cause}, which is not modelled,")),
        )
    }

    /// Looks for a leak, if `value` is something that an attacker can see.
    pub(super) fn check_for_leak(&mut self, value: Expr, channel: Channel) -> Result<(), Stop> {
        if !value.has_secret {
            return Ok(());
        }
        if let Some(frame) = self
            .state
            .loops
            .iter()
            .rfind(|frame| matches!(frame.mode, LoopMode::AnyTurn | LoopMode::LastTurn { .. }))
        {
            // A leak must be shown with concrete inputs, which needs the loop to be unrolled.
            return Err(Stop::CannotSummarise(frame.head));
        }
        self.check_known(value, &channel.to_string())?;
        self.explorer.look_for_leak(self.state, value, channel)
    }

    /// Forks the path on a choice between places in one object, so that each has a name. Bytes need
    /// none, as Python can index them by any expression.
    pub(super) fn resolve_member(&mut self, id: ObjectId, mut address: Expr) -> Result<Expr, Stop> {
        let object = &self.explorer.world.objects[id];
        let is_bytes = self.explorer.world.program.types.bytes(object.ty) == 1;
        if object.is_in_image() || is_bytes && !object.is_packet && id != STACK {
            return Ok(address);
        }
        let is_choice = |&(term, times): &(Expr, u64)| {
            term.op == Op::Choose && times == 1 && term.untracked.is_none() && !term.has_index
        };
        while let Some((choice, _)) = Sum::of(address).terms.into_iter().find(is_choice) {
            let side = if self.decide(choice.args[0])? { 1 } else { 2 };
            address = address - choice + choice.args[side];
        }
        Ok(address)
    }

    /// Forks the path on each choice between addresses within `address`, and returns the address
    /// for this side.
    pub(super) fn resolve_choices(&mut self, mut address: Expr) -> Result<Expr, Stop> {
        let is_choice = |node: &Expr| {
            let is_lost = |side: &Expr| side.untracked.is_some() && !side.has_unspecified;
            node.most >= LEAST_ADDRESS
                && match node.op {
                    Op::Choose => !node.args[1..].iter().all(is_lost),
                    _ => matches!(node.op, Op::ConstantTable(_)),
                }
        };
        let is_open =
            |node: Expr| matches!(node.op, Op::Sum(..) | Op::Extend { .. } | Op::Extract(_));
        while let Some(choice) = address.nodes_within(&is_open).into_iter().rfind(is_choice) {
            let chosen = match choice.args[..] {
                [condition, then, otherwise] => {
                    if self.decide(condition)? {
                        then
                    } else {
                        otherwise
                    }
                }
                _ => self.entry(choice)?,
            };
            address = address.rewrite(
                |node| node == choice || is_open(node),
                |node, args| if node == choice { chosen } else { node.with_args(args) },
            );
        }
        Ok(address)
    }

    /// Forks the path on the value of a read from a table. The conditions are on the index, like
    /// the cases of the source's `switch`.
    fn entry(&mut self, read: Expr) -> Result<Expr, Stop> {
        let (Op::ConstantTable(bytes), offset) = (&read.op, read.args[0]) else {
            unreachable!("it is no other choice")
        };
        let offsets = (0..bytes.len() as u64).step_by(1 << offset.zeros.min(16));
        if offsets.clone().count() as u64 > MAX_TABLE_ENTRIES {
            return Err(Stop::LimitReached(self.here(format_args!(
                "an address comes from a table of over {MAX_TABLE_ENTRIES} entries"
            ))));
        }
        let mut entries: Vec<(Expr, Vec<u64>)> = Vec::new();
        for at in offsets {
            let value = read.with_args(&[Expr::word(at)]);
            match entries.iter_mut().find(|entry| entry.0 == value) {
                Some(entry) => entry.1.push(at),
                None => entries.push((value, vec![at])),
            }
        }
        // The commonest comes last, and needs no condition.
        entries.sort_by_key(|entry| entry.1.len());
        let (last, _) = entries.pop().expect("a table has an entry");
        for (value, offsets) in entries {
            if self
                .decide(Expr::any(offsets.into_iter().map(|at| offset.equals(Expr::word(at)))))?
            {
                return Ok(value);
            }
        }
        Ok(last)
    }
}

/// Whether `condition` has an untracked value that none of `facts` has, so that they hardly decide it.
fn is_unconstrained(condition: Expr, facts: &[Expr]) -> bool {
    let untracked = |of: Expr| of.nodes_within(&|node| node.untracked.is_some());
    let is_source = |node: &Expr| {
        node.source().is_some_and(|source| matches!(source.kind, SourceKind::Untracked { .. }))
    };
    let known =
        FxHashSet::from_iter(facts.iter().flat_map(|&fact| untracked(fact)).filter(is_source));
    untracked(condition).iter().any(|node| is_source(node) && !known.contains(node))
}
