//! Guesses a loop's state in each turn, as a function of the turn's index.

use std::collections::BTreeMap;

use super::Turn;
use crate::explore::Explorer;
use crate::expr::{Expr, Op, Untracked, mask};
use crate::machine::{Flags, LoopFrame, LoopMode, Offset, State, Write};
use crate::solver::{Answer, Facts};
use crate::world::{MAX_OBJECT_BYTES, ObjectId, STACK, World};

/// A location becomes untracked after this many wrong guesses.
const MAX_WRONG: usize = 4;
/// The solver is not asked about guesses that are deeper than this.
const MAX_DEPTH: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StorageLocation {
    Register(usize),
    Cell { object: ObjectId, offset: u64, bytes: u32 },
}

impl StorageLocation {
    fn read(self, world: &mut World<'_>, state: &State) -> Expr {
        match self {
            Self::Register(index) => state.registers[index],
            Self::Cell { object, offset, bytes } => {
                state.peek(world, object, Offset::new(Expr::word(offset)), bytes)
            }
        }
    }
}

struct Guess {
    /// The location's value, in terms of the index.
    value: Expr,
    wrong: Vec<Expr>,
    is_given_up: bool,
}

/// The range of an object that a loop writes at varying offsets.
#[derive(Clone, Copy, PartialEq)]
struct Span {
    first: u64,
    last: u64,
    is_secret: bool,
    /// If the writes move upwards: an offset, in terms of the index, that all earlier turns wrote
    /// below.
    end: Option<Expr>,
}

pub(crate) struct Guesses<'a> {
    entry: &'a State,
    /// The number of a turn.
    pub(crate) index: Expr,
    /// A location that is not listed is guessed to stay the same.
    places: BTreeMap<StorageLocation, Guess>,
    spans: BTreeMap<ObjectId, Span>,
    has_exposed_stack: bool,
    has_hidden_secret: bool,
    are_flags_secret: bool,
}

fn is_cell(write: &Write) -> bool {
    write.offset.value().is_some() && write.bytes <= 8
}

impl<'a> Guesses<'a> {
    pub(crate) fn new(entry: &'a State, index: Expr) -> Self {
        let (has_hidden_secret, are_flags_secret) =
            (entry.has_hidden_secret, entry.flags.has_secret());
        Self {
            entry,
            index,
            places: BTreeMap::new(),
            spans: BTreeMap::new(),
            has_exposed_stack: entry.has_exposed_stack,
            has_hidden_secret,
            are_flags_secret,
        }
    }

    /// The state at the loop's head after `turns` turns.
    pub(crate) fn state_at(&self, world: &mut World<'_>, turns: Expr, mode: LoopMode) -> State {
        let (mut state, head) = (self.entry.clone(), self.entry.ip);
        state.has_exposed_stack = self.has_exposed_stack;
        for (&object, &Span { first, last, is_secret, end }) in &self.spans {
            state.forget(
                world,
                Untracked::InLoop(head),
                Write {
                    object,
                    offset: Expr::word(first),
                    bytes: (last - first).saturating_add(1),
                    is_secret,
                },
                end.map(|end| end.substitute(self.index, turns)),
            );
        }
        for (&place, guess) in &self.places {
            let value = guess.value.substitute(self.index, turns);
            match place {
                StorageLocation::Register(index) => state.registers[index] = value,
                StorageLocation::Cell { object, offset, .. } => {
                    state.store(object, Offset::new(Expr::word(offset)), value)
                }
            }
        }
        state.flags = Flags::of_untracked(world.untracked(
            Untracked::InLoop(head),
            self.are_flags_secret,
            64,
        ));
        state.has_hidden_secret = self.has_hidden_secret;
        state.loops.push(LoopFrame { head, depth: state.calls.len(), mode });
        state
    }

    /// Replaces the guesses that `turns` refute. Returns whether any changed.
    pub(crate) fn weaken(&mut self, explorer: &mut Explorer<'_>, turns: &[Turn]) -> bool {
        let mut has_changed = false;
        for Turn { end, .. } in turns {
            has_changed |= end.has_hidden_secret && !self.has_hidden_secret
                || end.has_exposed_stack && !self.has_exposed_stack
                || end.flags.has_secret() && !self.are_flags_secret;
            self.has_exposed_stack |= end.has_exposed_stack;
            self.has_hidden_secret |= end.has_hidden_secret;
            self.are_flags_secret |= end.flags.has_secret();
        }
        let written = turns.iter().flat_map(|turn| &turn.end.writes).filter(|write| is_cell(write));
        let cells = written.map(|write| StorageLocation::Cell {
            object: write.object,
            offset: write.offset.least,
            bytes: write.bytes as u32,
        });
        let mut places: Vec<_> = (0..self.entry.registers.len())
            .map(StorageLocation::Register)
            .chain(cells)
            .chain(self.places.keys().copied())
            .collect();
        places.sort_unstable();
        places.dedup();
        // Settle registers and the stack first. While a counter is still guessed to be constant,
        // the element that it indexes looks like a fixed location.
        let is_local = |place: &StorageLocation| {
            matches!(
                place,
                StorageLocation::Register(_) | StorageLocation::Cell { object: STACK, .. }
            )
        };
        let (local, others): (Vec<_>, Vec<_>) = places.into_iter().partition(is_local);
        self.weaken_places(explorer, turns, &local)
            || has_changed
            || self.weaken_places(explorer, turns, &others)
    }

    /// Weakens the guess for each of `places` that needs it. Returns whether any changed.
    fn weaken_places(
        &mut self,
        explorer: &mut Explorer<'_>,
        turns: &[Turn],
        places: &[StorageLocation],
    ) -> bool {
        let mut has_changed = false;
        for &place in places {
            has_changed |= self.weaken_place(explorer, turns, place);
        }
        has_changed
    }

    fn weaken_place(
        &mut self,
        explorer: &mut Explorer<'_>,
        turns: &[Turn],
        place: StorageLocation,
    ) -> bool {
        let index = self.index;
        let first = place.read(&mut explorer.world, self.entry);
        let nexts: Vec<_> =
            turns.iter().map(|turn| place.read(&mut explorer.world, &turn.end)).collect();
        let (value, is_given_up) = self
            .places
            .get(&place)
            .map_or((first, false), |guess| (guess.value, guess.is_given_up));
        let expected = value.substitute(index, index.plus(1));
        let mut is_confirmed = |(turn, &next): (&Turn, &Expr)| {
            let claim = || next.equals(expected);
            match is_given_up {
                true => {
                    let object = |value| explorer.world.sole_object(value);
                    (value.has_secret || !next.has_secret)
                        && (object(value).is_none() || object(value) == object(next))
                }
                false => {
                    next == expected
                        || next.depth <= MAX_DEPTH
                            && claim().untracked.is_none()
                            && value != first
                            && explorer.solver.proves(&turn.end.facts, claim())
                }
            }
        };
        if turns.iter().zip(&nexts).all(&mut is_confirmed) {
            return false;
        }
        let guess =
            self.places.entry(place).or_insert(Guess { value, wrong: Vec::new(), is_given_up });
        guess.wrong.push(value);
        let may_guess = !is_given_up
            && guess.wrong.len() <= MAX_WRONG
            && nexts.iter().all(|&next| next == nexts[0]);
        let better = may_guess
            .then(|| {
                // A value that lags by a turn matters only to a loop's formula.
                let kinds = if explorer.is_joining { 3 } else { 4 };
                patterns(index, first, value, nexts[0])
                    .into_iter()
                    .take(kinds)
                    .flatten()
                    .find(|one| !guess.wrong.contains(one))
            })
            .flatten();
        guess.is_given_up = better.is_none();
        let (seen, why) =
            ([&[first, value], &nexts[..]].concat(), Untracked::InLoop(self.entry.ip));
        guess.value = better.unwrap_or_else(|| explorer.world.blur(&seen, why));
        true
    }

    /// Widens the spans to cover what `turns` write at varying offsets, in at most `limit` turns.
    /// Returns whether any changed.
    pub(crate) fn widen(
        &mut self,
        explorer: &mut Explorer<'_>,
        turns: &[Turn],
        limit: Expr,
    ) -> bool {
        let (old, index) = (self.spans.clone(), self.index);
        let early = |most: u64| {
            let most = most.min(limit.most.saturating_sub(1)).min(index.most);
            Expr::variable(index.source().expect("it is a variable"), 64, 0, most)
        };
        for Turn { end, .. } in turns {
            for write in end.writes.iter().filter(|write| !is_cell(write)) {
                let stride = (write.offset - write.offset.substitute(index, index.plus(u64::MAX)))
                    .value()
                    .filter(|stride| (1..=MAX_OBJECT_BYTES).contains(stride))
                    // An untracked part of the offset may differ from turn to turn.
                    .filter(|_| write.offset.untracked.is_none());
                let early = early(MAX_OBJECT_BYTES / stride.unwrap_or(1));
                let mut offset = Offset::new(write.offset.substitute(index, early));
                // A loose span on the stack would cover saved registers, so ask the solver for
                // tight bounds.
                if write.object == STACK
                    && let Answer::Sat(witness) =
                        explorer.solver.find(&end.facts.conditions, index.below(limit))
                {
                    let conditions = [&end.facts.conditions[..], &[index.below(limit)]].concat();
                    (offset.least, offset.most) =
                        explorer.solver.bounds(&Facts { conditions, witness }, write.offset);
                }
                let (first, last) = offset.span(write.bytes).into_inner();
                let end = stride.map(|stride| write.offset.plus(write.bytes.wrapping_sub(stride)));
                let span = self.spans.entry(write.object).or_insert(Span {
                    first,
                    last,
                    is_secret: false,
                    end,
                });
                let later = |(one, other): (Expr, Expr)| {
                    Some(if (one - other).value()? as i64 >= 0 { one } else { other })
                };
                *span = Span {
                    first: span.first.min(first),
                    last: span.last.max(last),
                    is_secret: span.is_secret || write.is_secret,
                    end: span.end.zip(end).and_then(later),
                };
            }
        }
        self.spans != old
    }
}

/// Guesses for a location's value in turn `index`. It starts as `first`, and one turn changed
/// `value` to `next`.
fn patterns(index: Expr, first: Expr, value: Expr, next: Expr) -> [Option<Expr>; 4] {
    let steps = |width: u32| {
        let step = next.extract(0, width) - value.extract(0, width);
        let is_plain = next.op != Op::Pointer
            && step.depth <= 3
            && !step.has_index
            && step.untracked.is_none()
            && !step.nodes().iter().any(|node| matches!(node.op, Op::Read(_)));
        (is_plain && first.most <= mask(width)).then(|| {
            (first.extract(0, width) + step * index.extract(0, width)).extend(first.width, false)
        })
    };
    let narrow = next.narrowest();
    let shifts = match narrow.op {
        Op::Extract(bits @ 1..)
            if first.width == 64 && next == value.shift_right(value.like(bits.into()), false) =>
        {
            Some(first.shift_right(index.times(bits.into()), false))
        }
        _ => None,
    };
    // The value may be one that the previous turn computed from its own index.
    let lags = (next.untracked.is_none() && next.depth <= MAX_DEPTH).then(|| {
        let before = next.substitute(index, index.plus(u64::MAX));
        if before.substitute(index, Expr::word(0)) == first {
            before
        } else {
            index.is_zero().choose(first, before)
        }
    });
    [shifts, steps(first.width), steps(narrow.width), lags]
}
