//! The lines that one path touches, and how their number grows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::LINE_BYTES;
use crate::expr::{Expr, Op, SourceKind, Sum};
use crate::line_range::{LineRange, merge_overlapping};
use crate::machine::{Access, State, TraceEvent};
use crate::text::Printer;
use crate::world::{InputVariable, ObjectId, ObjectOrigin, STACK, World};

const PAGE_BYTES: u64 = 4096;

/// Each count is the greatest for any alignment. What grows with a summarised loop is in
/// `lines_by_turns` instead.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct Footprint {
    /// Not counting the stack.
    pub(super) data_lines: u64,
    pub(super) written_lines: u64,
    pub(super) stack_lines: u64,
    pub(super) code_lines: u64,
    /// For each input's name, how many data lines change when that input does.
    lines_by_input: BTreeMap<String, u64>,
    /// For each loop's count, as text, the lines that one turn adds.
    lines_by_turns: BTreeMap<String, f64>,
}

/// Accesses whose distances from each other are known.
struct Group {
    key: Key,
    /// Each access with the constant part of its address.
    members: Vec<(u64, Access)>,
    /// At how many different addresses a loop may repeat the group.
    places: u64,
}

#[derive(Default)]
struct Groups(Vec<Group>);

/// The object and the part of the offset that varies, or `None` for all fixed addresses.
type Key = Option<(ObjectId, Expr)>;

impl Groups {
    fn add(&mut self, world: &World<'_>, access: Access, places: u64) {
        let (sum, object) = (Sum::of(access.offset), &world.objects[access.object]);
        let is_fixed = sum.terms.is_empty()
            && !matches!(object.origin, ObjectOrigin::BehindPointer(..))
            && access.object != STACK;
        let (key, member) = (
            (!is_fixed).then(|| (access.object, sum.variable_part())),
            (object.address.wrapping_add(sum.constant), access),
        );
        match self.0.iter_mut().find(|group| group.key == key) {
            Some(group) => {
                group.members.push(member);
                group.places = group.places.max(places);
            }
            None => self.0.push(Group { key, members: vec![member], places }),
        }
    }
}

impl Group {
    /// The lines of the accesses that `counts` selects, at the alignment that gives the most.
    fn lines(&self, counts: impl Fn(&Access) -> bool) -> BTreeSet<u64> {
        let alignment =
            self.key.map_or(LINE_BYTES, |(_, varying)| 1 << varying.zeros.min(LINE_BYTES.ilog2()));
        let at = |shift: u64| {
            let counted = self.members.iter().filter(|member| counts(&member.1));
            BTreeSet::from_iter(counted.flat_map(|(address, access)| {
                lines_of(address.wrapping_add(shift), access.bytes.into())
            }))
        };
        (0..LINE_BYTES)
            .step_by(alignment as usize)
            .map(at)
            .max_by_key(BTreeSet::len)
            .unwrap_or_default()
    }

    fn line_range(&self) -> Option<LineRange> {
        self.members
            .iter()
            .map(|member| member.1.line_range)
            .reduce(|one, other| Some(one?.with(other?)))?
    }

    /// By how many bytes it moves from one turn to the next, if that is always the same.
    fn stride(&self, index: Expr) -> Option<u64> {
        let (_, varying) = self.key?;
        Some(((varying.substitute(index, index.plus(1)) - varying).value()? as i64).unsigned_abs())
    }
}

/// Assumes that groups share no line, except that those in one table count for at most the table's
/// lines.
fn total_lines<'a>(
    groups: impl IntoIterator<Item = &'a Group>,
    counts: impl Fn(&Access) -> bool,
) -> u64 {
    let (mut anywhere, mut in_tables) = (0, Vec::new());
    for group in groups {
        let lines = group.lines(&counts);
        let count = group.places.saturating_mul(lines.len() as u64);
        match (group.key, group.line_range()) {
            (None, _) => {
                in_tables.extend(lines.into_iter().map(|line| (LineRange::of_line(line), 1)))
            }
            (_, Some(line_range)) => in_tables.push((line_range, count.min(line_range.lines()))),
            (_, None) => anywhere += count,
        }
    }
    let tables = merge_overlapping(in_tables)
        .into_iter()
        .map(|(line_range, count)| count.min(line_range.lines()));
    anywhere + tables.sum::<u64>()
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
        once.into_iter().for_each(|(access, places)| groups.add(printer.world, access, places));
        let is_data = |access: &Access| access.object != STACK;
        let total = |counts: &dyn Fn(&Access) -> bool| total_lines(&groups.0, counts);
        (footprint.data_lines, footprint.stack_lines) =
            (total(&is_data), total(&|access| !is_data(access)));
        (footprint.written_lines, footprint.code_lines) =
            (total(&|access| is_data(access) && access.writes), code.len() as u64);
        let mut by_input = BTreeMap::<_, Vec<_>>::new();
        for group in &groups.0 {
            let data = group.key.filter(|key| key.0 != STACK);
            for input in data.into_iter().flat_map(|key| inputs_of(printer.world, key.0, key.1)) {
                by_input.entry(input).or_default().push(group);
            }
        }
        footprint.lines_by_input = by_input
            .into_iter()
            .map(|(input, groups)| (input, total_lines(groups, is_data)))
            .collect();
        footprint
    }

    /// Adds `events` to the footprint. Accesses whose lines do not grow with a loop go to `once`,
    /// each with the number of addresses that it may have. `outer` is the text of the enclosing
    /// loops' counts.
    fn gather(
        &mut self,
        printer: &mut Printer<'_, '_>,
        events: &[TraceEvent],
        outer: &str,
        once: &mut Vec<(Access, u64)>,
        code: &mut BTreeSet<u64>,
    ) {
        for event in events {
            match event {
                TraceEvent::Code(run) => code.extend(lines_of(run.start, run.end - run.start)),
                TraceEvent::Data(access) => once.push((*access, 1)),
                TraceEvent::Loop { index, count, turns } => {
                    let (count_text, mut inner, mut moving) =
                        (printer.factor(*count), Vec::new(), Groups::default());
                    printer.in_loop(*index, *count, |printer| {
                        let outer = format!("{outer}{count_text} × ");
                        turns.iter().for_each(|turn| {
                            self.gather(printer, &turn.1, &outer, &mut inner, code)
                        });
                    });
                    for (access, places) in inner {
                        if access.offset.depends_on(*index) {
                            moving.add(printer.world, access, places)
                        } else {
                            once.push((access, places))
                        }
                    }
                    let turns = format!("{outer}{count_text}");
                    self.add_moving(printer, moving, [*index, *count], turns, once);
                }
            }
        }
    }

    /// Adds the groups whose addresses depend on a loop's index. `turns` is the text of the loop's
    /// count.
    fn add_moving(
        &mut self,
        printer: &mut Printer<'_, '_>,
        moving: Groups,
        [index, count]: [Expr; 2],
        turns: String,
        once: &mut Vec<(Access, u64)>,
    ) {
        let mut in_tables = Vec::new();
        for group in moving.0 {
            let lines = group.lines(|_| true).len() as f64 * group.places as f64;
            let growth = match (group.stride(index), group.line_range()) {
                (Some(stride), _) if group.places == 1 => {
                    lines.min(stride as f64 / LINE_BYTES as f64)
                }
                // A few turns touch all of a small table, so count it once, not for each turn.
                (_, Some(line_range)) if line_range.is_resident() => {
                    let places = group.places.saturating_mul(printer.bounds(count).1);
                    once.extend(group.members.iter().map(|member| (member.1, places)));
                    continue;
                }
                (_, Some(line_range)) => {
                    in_tables.push((line_range, lines));
                    continue;
                }
                (_, None) => lines,
            };
            *self.lines_by_turns.entry(turns.clone()).or_default() += growth;
        }
        for (line_range, lines) in merge_overlapping(in_tables) {
            let limited = format!("min({lines} × {turns}, {})", line_range.lines());
            *self.lines_by_turns.entry(limited).or_default() += 1.0;
        }
    }
}

/// The names of the inputs that an address depends on.
pub(super) fn inputs_of(world: &World<'_>, object: ObjectId, offset: Expr) -> BTreeSet<String> {
    let name = |node: Expr| match node.op {
        Op::Read(source) if source.kind == SourceKind::Public => {
            Some(world.describe(world.root(source.id)).replace('`', ""))
        }
        Op::Variable { source, .. }
            if source.kind == SourceKind::Public
                && let InputVariable::Number { name, .. } = &world.variables[source.id] =>
        {
            Some(name.clone())
        }
        _ => None,
    };
    let mut names: BTreeSet<_> = offset.nodes().into_iter().filter_map(name).collect();
    if let ObjectOrigin::BehindPointer(parent, offset) = world.objects[object].origin {
        names.extend(inputs_of(world, parent, offset));
    }
    names
}

/// The sites that write a page of zeros or more to one object, with how many bytes.
pub(super) fn cleared_pages(state: &State) -> Vec<(u64, ObjectId, u64)> {
    fn add(
        events: &[TraceEvent],
        times: u64,
        cleared: &mut BTreeMap<(u64, ObjectId), u64>,
        last: &mut Option<Access>,
    ) {
        for event in events {
            match event {
                TraceEvent::Data(access) if access.writes_zero && *last != Some(*access) => {
                    let times = if access.offset.has_index { times } else { 1 };
                    *cleared.entry((access.at, access.object)).or_default() +=
                        times.saturating_mul(access.bytes.into());
                    *last = Some(*access);
                }
                TraceEvent::Loop { count, turns, .. } if let [(_, only)] = &turns[..] => {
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
