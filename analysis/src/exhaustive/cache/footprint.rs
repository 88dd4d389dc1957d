//! The lines that one path touches, and how their number grows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::super::expr::{Expr, Kind, Op, Sum};
use super::super::machine::{Access, Event, State};
use super::super::text::Printer;
use super::super::world::{ObjectId, Origin, STACK, Variable, World};
use super::LINE_BYTES;

const PAGE_BYTES: u64 = 4096;

/// The counts are the most for any alignment, beside the turns of loops that have a formula.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct Footprint {
    /// Beside the stack.
    pub(super) data_lines: u64,
    pub(super) written_lines: u64,
    pub(super) stack_lines: u64,
    pub(super) code_lines: u64,
    /// How many of the data lines are others when an input is another, by its name.
    lines_by_input: BTreeMap<String, u64>,
    /// What each turn of a loop adds, by the number of turns.
    lines_by_turns: BTreeMap<String, f64>,
}

/// Accesses whose distances from each other are known.
#[derive(Default)]
struct Groups(Vec<(Key, Vec<(u64, Access)>)>);

/// The object and the part of the offset that varies, or `None` for all fixed addresses.
type Key = Option<(ObjectId, Expr)>;

impl Groups {
    fn add(&mut self, world: &World<'_>, access: Access) {
        let (sum, object) = (Sum::of(access.offset), &world.objects[access.object]);
        let is_fixed = sum.terms.is_empty()
            && !matches!(object.origin, Origin::Behind(..))
            && access.object != STACK;
        let (key, member) = (
            (!is_fixed).then(|| (access.object, sum.variable_part())),
            (object.address.wrapping_add(sum.constant), access),
        );
        match self.0.iter_mut().find(|group| group.0 == key) {
            Some(group) => group.1.push(member),
            None => self.0.push((key, vec![member])),
        }
    }

    /// For each group, of the accesses that `counts`.
    fn lines(&self, counts: impl Fn(&Access) -> bool) -> impl Iterator<Item = (Key, u64)> {
        self.0.iter().map(move |(key, members)| {
            let alignment =
                key.map_or(LINE_BYTES, |(_, varying)| 1 << varying.zeros.min(LINE_BYTES.ilog2()));
            let at = |shift: u64| {
                let counted = members.iter().filter(|member| counts(&member.1));
                BTreeSet::from_iter(counted.flat_map(|(address, access)| {
                    lines_of(address.wrapping_add(shift), access.bytes.into())
                }))
                .len()
            };
            (*key, (0..LINE_BYTES).step_by(alignment as usize).map(at).max().unwrap_or(0) as u64)
        })
    }
}

pub(super) fn lines_of(address: u64, bytes: u64) -> std::ops::RangeInclusive<u64> {
    address / LINE_BYTES..=address.saturating_add(bytes - 1) / LINE_BYTES
}

impl Footprint {
    pub(super) fn of(printer: &mut Printer<'_, '_>, state: &State) -> Self {
        let (mut footprint, mut groups, mut code) =
            (Self::default(), Groups::default(), BTreeSet::new());
        printer.enter(state, state.facts.conditions.len());
        let mut once = Vec::new();
        footprint.gather(printer, &state.trace, "", &mut once, &mut code);
        once.into_iter().for_each(|access| groups.add(printer.world, access));
        let is_data = |access: &Access| access.object != STACK;
        let total =
            |counts: &dyn Fn(&Access) -> bool| groups.lines(counts).map(|group| group.1).sum();
        (footprint.data_lines, footprint.stack_lines) =
            (total(&is_data), total(&|access| !is_data(access)));
        (footprint.written_lines, footprint.code_lines) =
            (total(&|access| is_data(access) && access.writes), code.len() as u64);
        for ((object, varying), lines) in groups
            .lines(is_data)
            .filter(|group| group.1 > 0)
            .filter_map(|(key, lines)| Some((key?, lines)))
        {
            inputs_of(printer.world, object, varying)
                .into_iter()
                .for_each(|input| *footprint.lines_by_input.entry(input).or_default() += lines);
        }
        footprint
    }

    /// `once` gets the accesses that no loop in `events` moves. `outer` says how often those happen.
    fn gather(
        &mut self,
        printer: &mut Printer<'_, '_>,
        events: &[Event],
        outer: &str,
        once: &mut Vec<Access>,
        code: &mut BTreeSet<u64>,
    ) {
        for event in events {
            match event {
                Event::Code(run) => code.extend(lines_of(run.start, run.end - run.start)),
                Event::Data(access) => once.push(*access),
                Event::Loop { index, count, turns } => {
                    let (count_text, mut inner, mut moving) =
                        (printer.factor(*count), Vec::new(), Groups::default());
                    printer.in_loop(*index, *count, |printer| {
                        let outer = format!("{outer}{count_text} × ");
                        turns.iter().for_each(|turn| {
                            self.gather(printer, &turn.1, &outer, &mut inner, code)
                        });
                    });
                    for access in inner {
                        if access.offset.depends_on(*index) {
                            moving.add(printer.world, access)
                        } else {
                            once.push(access)
                        }
                    }
                    let each_turn = |(key, lines): (Key, u64)| {
                        let stride = key.and_then(|(_, varying)| {
                            (varying.substitute(*index, index.plus(1)) - varying).value()
                        });
                        stride
                            .map_or(f64::MAX, |stride| {
                                (stride as i64).unsigned_abs() as f64 / LINE_BYTES as f64
                            })
                            .min(lines as f64)
                    };
                    let lines: f64 = moving.lines(|_| true).map(each_turn).sum();
                    if lines > 0.0 {
                        *self.lines_by_turns.entry(format!("{outer}{count_text}")).or_default() +=
                            lines;
                    }
                }
            }
        }
    }
}

/// The names of what an address depends on.
pub(super) fn inputs_of(world: &World<'_>, object: ObjectId, offset: Expr) -> BTreeSet<String> {
    let name = |node: Expr| match node.op {
        Op::Read(source) if source.kind == Kind::Public => {
            Some(world.describe(world.root(source.id)).replace('`', ""))
        }
        Op::Variable { source, .. }
            if source.kind == Kind::Public
                && let Variable::Number { name, .. } = &world.variables[source.id] =>
        {
            Some(name.clone())
        }
        _ => None,
    };
    let mut names: BTreeSet<_> = offset.nodes().into_iter().filter_map(name).collect();
    if let Origin::Behind(parent, offset) = world.objects[object].origin {
        names.extend(inputs_of(world, parent, offset));
    }
    names
}

/// The sites that write a page of zeros or more to one object, with how many bytes.
pub(super) fn cleared_pages(state: &State) -> Vec<(u64, ObjectId, u64)> {
    fn add(
        events: &[Event],
        times: u64,
        cleared: &mut BTreeMap<(u64, ObjectId), u64>,
        last: &mut Option<Access>,
    ) {
        for event in events {
            match event {
                Event::Data(access) if access.writes_zero && *last != Some(*access) => {
                    let times = if access.offset.has_index { times } else { 1 };
                    *cleared.entry((access.at, access.object)).or_default() +=
                        times.saturating_mul(access.bytes.into());
                    *last = Some(*access);
                }
                Event::Loop { count, turns, .. } if let [(_, only)] = &turns[..] => {
                    add(only, times.saturating_mul(count.least), cleared, last)
                }
                _ => {}
            }
        }
    }
    let mut cleared = BTreeMap::new();
    add(&state.trace, 1, &mut cleared, &mut None);
    cleared
        .into_iter()
        .filter(|&(_, bytes)| bytes >= PAGE_BYTES)
        .map(|((site, object), bytes)| (site, object, bytes))
        .collect()
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (input, lines) in &self.lines_by_input {
            writeln!(f, "    Data lines that move with {input}: {lines}")?;
        }
        self.lines_by_turns.iter().try_for_each(|(turns, lines)| {
            writeln!(f, "    A loop adds up to {lines} × {turns} lines")
        })
    }
}
