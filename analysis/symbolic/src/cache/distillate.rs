//! A Python program that gives the accesses and the instructions of any one call, in order.

use std::collections::BTreeSet;

use concord_analysis_interface::python::{INDENT, comment, literal};

use crate::caveats::{self, partial_comment};
use crate::expr::Expr;
use crate::machine::{Access, TraceEvent};
use crate::path::{Path, next_divergence};
use crate::text::Printer;
use crate::world::{ObjectId, ObjectOrigin};

/// A sequence of up to this many events that repeats with a constant stride is written as a loop.
const MAX_PERIOD: usize = 8;
const LEAST_REPEATS: usize = 4;

/// Writes the program, and adds to `gaps` the reason for each part that cannot be written.
pub(super) fn write(
    printer: &mut Printer<'_, '_>,
    entry: &str,
    paths: &[Path],
    gaps: &mut Vec<String>,
) -> String {
    let [at, range, turn] = ["at", "span", "turn"].map(|name| printer.fresh_name(name));
    let mut writer = DistillateWriter {
        printer,
        gaps,
        names: [&at, &range, &turn],
        is_code: false,
        lines: Vec::new(),
        objects: BTreeSet::new(),
    };
    let [data, code] = [false, true].map(|is_code| {
        writer.is_code = is_code;
        writer.paths(&Vec::from_iter(paths), 0, 0, 1);
        // Without a `yield`, the function would not be a generator.
        writer.line(1, "yield from ()".to_owned());
        std::mem::take(&mut writer.lines)
    });
    let objects = std::mem::take(&mut writer.objects);
    let fixed: Vec<_> = objects
        .into_iter()
        .filter(|&id| !matches!(printer.world.objects[id].origin, ObjectOrigin::BehindPointer(..)))
        .collect();
    let places: Vec<_> = fixed
        .into_iter()
        .map(|id| format!("({},): {:#x}", printer.key(id), printer.world.objects[id].address))
        .collect();

    let mut lines = vec![comment(&format!(
        "Distillates of {entry}. `data` yields (\"r\", \"w\" or \"rmw\", address, bytes), and `code` (address, bytes)."
    ))];
    lines.extend(partial_comment(&caveats::gaps(&*gaps)));
    lines.extend(printer.prelude(&[&data[..], &code].concat()));
    lines.push(format!("{range} = range"));
    lines.push(format!(
        "def {at}(*key, places={{{}}}): return places.setdefault(key, 2**48 + 2**32 * len(places))",
        places.join(", ")
    ));
    lines.extend(printer.function("data", &[], &data));
    lines.extend(printer.function("code", &[], &code));
    lines.join("\n") + "\n"
}

struct DistillateWriter<'a, 'b, 'program> {
    printer: &'a mut Printer<'b, 'program>,
    gaps: &'a mut Vec<String>,
    /// The Python names of the function that gives an object's address, of `range`, and of a
    /// repetition's index.
    names: [&'a String; 3],
    is_code: bool,
    lines: Vec<String>,
    objects: BTreeSet<ObjectId>,
}

impl DistillateWriter<'_, '_, '_> {
    fn line(&mut self, depth: usize, text: String) {
        self.lines.push(INDENT.repeat(depth) + &text);
    }

    /// Writes `paths`, which share their first `from` decisions. Their first `done` events are
    /// already written.
    fn paths(&mut self, paths: &[&Path], from: usize, done: usize, depth: usize) {
        let (state, divergence, start) =
            (&paths[0].state, next_divergence(paths, from), self.lines.len());
        let decision = divergence.as_ref().map(|divergence| state.decisions[divergence.depth]);
        let (facts, events) = decision
            .map_or((state.facts.conditions.len(), state.trace.len()), |decision| {
                (decision.facts, decision.events)
            });
        self.printer.enter(state, facts);
        self.events(&state.trace[done..events], depth);
        let condition = decision.map(|decision| self.printer.condition(decision.condition));
        if let Some(why) = self.printer.failure(decision.map_or(state.ip, |decision| decision.at)) {
            self.lines.truncate(start);
            self.line(depth, format!("raise Unknown({})", literal(&why)));
            return self.gaps.push(why);
        }
        match (divergence.zip(condition), &paths[0].stop) {
            (Some((mut divergence, mut condition)), _) => {
                // Nest the smaller side, because Python limits the depth of indentation.
                if divergence.sides[0].len() > divergence.sides[1].len() {
                    divergence.sides.reverse();
                    condition = !condition;
                }
                self.line(depth, format!("if {condition}:"));
                self.paths(&divergence.sides[0], divergence.depth + 1, events, depth + 1);
                self.paths(&divergence.sides[1], divergence.depth + 1, events, depth);
            }
            (None, Some(stop)) if let Some(why) = stop.reason() => {
                self.line(depth, format!("raise Unknown({})", literal(why)))
            }
            (None, _) if depth > 1 => self.line(depth, "return".to_owned()),
            (None, _) => {}
        }
    }

    fn events(&mut self, events: &[TraceEvent], depth: usize) {
        let is_other_kind = |event: &&TraceEvent| {
            matches!(
                (event, self.is_code),
                (TraceEvent::Data(_), true) | (TraceEvent::Code(_), false)
            )
        };
        let events: Vec<_> = events.iter().filter(|event| !is_other_kind(event)).collect();
        let ([_, range, turn], mut rest) = (self.names, &events[..]);
        while let Some(first) = rest.first() {
            let Some((period, stride, repeats)) =
                (1..=MAX_PERIOD).find_map(|period| repetition(rest, period))
            else {
                self.event(first, "", depth);
                rest = &rest[1..];
                continue;
            };
            self.line(depth, format!("for {turn} in {range}({repeats}):"));
            let step = if stride == 0 { String::new() } else { format!(" + {stride}*{turn}") };
            rest[..period].iter().for_each(|event| self.event(event, &step, depth + 1));
            rest = &rest[period * repeats..];
        }
    }

    fn event(&mut self, event: &TraceEvent, step: &str, depth: usize) {
        match event {
            TraceEvent::Code(run) => {
                self.line(depth, format!("yield {:#x}, {}", run.start, run.end - run.start))
            }
            &TraceEvent::Data(Access { object, offset, bytes, reads, writes, .. }) => {
                let kind = if reads && writes {
                    "rmw"
                } else if reads {
                    "r"
                } else {
                    "w"
                };
                let (key, offset) = (self.printer.key(object), self.printer.offset(offset));
                self.objects.insert(object);
                self.line(
                    depth,
                    format!("yield \"{kind}\", {}({key}) + {offset}{step}, {bytes}", self.names[0]),
                );
            }
            TraceEvent::Loop { index, count, turns } => self.in_loop(*index, *count, turns, depth),
        }
    }

    fn in_loop(
        &mut self,
        index: Expr,
        count: Expr,
        turns: &[(Expr, Vec<TraceEvent>)],
        depth: usize,
    ) {
        let count_text = self.printer.factor(count);
        let Self { printer, gaps, names, is_code, objects, .. } = self;
        let (name, body) = printer.in_loop(index, count, |printer| {
            let mut inner = DistillateWriter {
                printer,
                gaps,
                names: *names,
                is_code: *is_code,
                lines: Vec::new(),
                objects: BTreeSet::new(),
            };
            for (condition, events) in turns {
                if turns.len() > 1 {
                    let condition = inner.printer.condition(*condition);
                    inner.line(depth + 1, format!("if {condition}:"));
                }
                let depth = depth + 1 + usize::from(turns.len() > 1);
                inner.events(events, depth);
                inner.line(depth, "continue".to_owned());
            }
            objects.extend(inner.objects);
            inner.lines
        });
        if !body.is_empty() {
            self.line(depth, format!("for {name} in {}({count_text}):", self.names[1]));
            self.lines.extend(body);
        }
    }
}

/// If the first `period` events repeat often enough for a loop: the period, the stride and the
/// number of repetitions.
fn repetition(events: &[&TraceEvent], period: usize) -> Option<(usize, i64, usize)> {
    let distance = |(one, other): (&&TraceEvent, &&TraceEvent)| match (one, other) {
        (TraceEvent::Data(one), TraceEvent::Data(other))
            if *one
                == Access {
                    offset: one.offset,
                    line_range: one.line_range,
                    writes_zero: one.writes_zero,
                    ..*other
                } =>
        {
            (other.offset - one.offset).value()
        }
        (TraceEvent::Code(one), TraceEvent::Code(other)) if one == other => Some(0),
        _ => None,
    };
    let mut distances = events.iter().zip(events.get(period..)?).map(distance).peekable();
    let stride = (*distances.peek()?)?;
    let repeats = 1 + distances.take_while(|&distance| distance == Some(stride)).count() / period;
    (repeats >= LEAST_REPEATS).then_some((period, stride as i64, repeats))
}
