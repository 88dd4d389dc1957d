//! How a function uses caches, after CFAR (R. Iyer, K. Argyraki and G. Candea, OSDI 2024).
//!
//! `distillate` writes a program that gives a call's accesses. `footprint` and `simulation` answer
//! questions about the same traces; the paper calls such tools projectors.

mod distillate;
mod footprint;
mod simulation;

use std::fmt;

use concord_analysis_interface::{Condition, VERSION, printable};
use concord_text::Table;
use serde::Serialize;

use self::footprint::Footprint;
use self::simulation::Forecast;
pub use self::simulation::Simulation;
use crate::caveats::{gaps, write_remarks};
use crate::explore::{Explorer, Goal};
use crate::expr::to_signed;
use crate::line_range::LINE_BYTES;
use crate::machine::{Decision, RAX, State, Stop};
use crate::path::Path;
use crate::program::{Program, Sign, TypeKind};
use crate::text::Printer;
use crate::world::{ObjectId, STACK};
use crate::{Error, Subject};

/// Further classes appear only in the JSON, and get no forecast.
const MAX_SHOWN_CLASSES: usize = 16;
const MAX_SHOWN_CONDITION_BYTES: usize = 300;

/// The cache lines that a function touches. It displays as a report.
#[derive(Debug, Serialize)]
pub struct CacheUse {
    version: u32,
    kind: &'static str,
    entry: String,
    simulation: Simulation,
    classes: Vec<PathClass>,
    gaps: Vec<String>,
    warnings: Vec<String>,
    notes: Vec<String>,
    #[serde(skip)]
    distillate: String,
}

/// Paths with the same result and footprint.
#[derive(Debug, Serialize)]
struct PathClass {
    paths: usize,
    /// The conditions of the first path.
    example: String,
    /// The function's result, if it is a constant.
    returns: Option<i128>,
    #[serde(flatten)]
    footprint: Footprint,
    forecast: Option<Forecast>,
}

impl CacheUse {
    pub(crate) fn find(
        program: &Program,
        subject: &Subject,
        simulation: &Simulation,
    ) -> Result<Self, Error> {
        let (mut explorer, call) = Explorer::new(program, subject, Goal::Cache, &[])?;
        simulation.check(&call)?;
        let paths = explorer.all_paths(&call)?;
        let (mut notes, mut warnings) = (explorer.caveats.notes(Goal::Cache), Vec::new());
        let is_input = |&id: &ObjectId| id != STACK && !explorer.world.objects[id].is_in_image();
        if paths.iter().flat_map(|path| path.state.memory.keys()).any(is_input) {
            notes.push("lines are counted from where each pointer leads, and can be one more if that is within a line".to_owned());
        }
        let mut printer = explorer.printer(&call);
        let mut reasons: Vec<_> = paths.iter().filter_map(Path::gap).cloned().collect();
        let distillate = distillate::write(&mut printer, &subject.entry, &paths, &mut reasons);

        let mut classes = Vec::<(PathClass, &State)>::new();
        for Path { state, .. } in paths.iter().filter(|path| path.stop == Some(Stop::Returned)) {
            let (returns, footprint) = (result(program, state), Footprint::of(&mut printer, state));
            for (site, object, bytes) in footprint::cleared_pages(state) {
                let ending = returns.filter(|&result| result < 0).map(|error| {
                    format!(", on a path that returns {error}: is that needed for an error?")
                });
                let (place, object, lines) =
                    (program.place(site), printer.world.describe(object), bytes / LINE_BYTES);
                let warning = format!(
                    "{place} clears {bytes} bytes of {object}, which evicts {lines} lines{}",
                    ending.unwrap_or_default()
                );
                warnings.extend((!warnings.contains(&warning)).then_some(warning));
            }
            match classes
                .iter_mut()
                .find(|(class, _)| (class.returns, &class.footprint) == (returns, &footprint))
            {
                Some((class, _)) => class.paths += 1,
                None => classes.push((
                    PathClass {
                        paths: 1,
                        example: conditions(&mut printer, state),
                        returns,
                        footprint,
                        forecast: None,
                    },
                    state,
                )),
            }
        }
        classes.sort_by_key(|(class, _)| std::cmp::Reverse(class.footprint.data_lines));
        for (class, state) in classes.iter_mut().take(MAX_SHOWN_CLASSES) {
            class.forecast = simulation.forecast(
                printer.world,
                &call,
                state,
                subject.budget / MAX_SHOWN_CLASSES as u32,
            );
        }
        Ok(Self {
            version: VERSION,
            kind: "cache",
            entry: subject.entry.clone(),
            simulation: simulation.clone(),
            classes: classes.into_iter().map(|class| class.0).collect(),
            gaps: gaps(&reasons),
            warnings,
            notes,
            distillate,
        })
    }

    /// Whether it covers every input.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty()
    }

    /// A Python program that defines `data` and `code`.
    pub fn distillate(&self) -> &str {
        &self.distillate
    }
}

fn result(program: &Program, state: &State) -> Option<i128> {
    let ty = program.types.get(program.signature.result?);
    let (TypeKind::Integer(sign), width @ 8..=64) = (&ty.form, 8 * ty.bytes as u32) else {
        return None;
    };
    let value = state.registers[RAX].extract(0, width).value()?;
    Some(if *sign == Sign::Signed { to_signed(value, width).into() } else { value.into() })
}

fn conditions(printer: &mut Printer<'_, '_>, state: &State) -> String {
    let condition = |decision: &Decision| {
        printer.enter(state, decision.facts);
        printer.condition(decision.outcome())
    };
    if state.decisions.is_empty() {
        "always".to_owned()
    } else {
        let all = Condition::all(state.decisions.iter().map(condition).collect());
        printer.explained(all.to_string())
    }
}

impl fmt::Display for CacheUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = || (1..).zip(self.classes.iter().take(MAX_SHOWN_CLASSES));
        let row = |(number, class): (usize, &PathClass)| {
            let Footprint { data_lines, written_lines, stack_lines, code_lines, .. } =
                class.footprint;
            let returns = class.returns.map(|result| result.to_string()).unwrap_or_default();
            let lines =
                [data_lines, written_lines, stack_lines, code_lines].map(|lines| lines.to_string());
            [[number.to_string(), class.paths.to_string(), returns].to_vec(), lines.to_vec()]
                .concat()
        };
        let header = [
            "class",
            "paths",
            "returns",
            "data lines",
            "of them written",
            "stack lines",
            "code lines",
        ];
        write!(f, "{}", Table::new(&header, 1..header.len(), shown().map(row)))?;
        for (number, class) in shown() {
            let example =
                &class.example[..class.example.floor_char_boundary(MAX_SHOWN_CONDITION_BYTES)];
            let (start, end) = (
                if class.paths > 1 { "for example " } else { "" },
                if example.len() < class.example.len() { " ..." } else { "" },
            );
            writeln!(f, "\nClass {number}: {start}{}{end}", printable(example))?;
            write!(f, "{}", class.footprint)?;
            class.forecast.iter().try_for_each(|forecast| forecast.write(f, &self.simulation))?;
        }
        if self.classes.len() > MAX_SHOWN_CLASSES {
            writeln!(f, "\n--json has {} more classes.", self.classes.len() - MAX_SHOWN_CLASSES)?;
        }
        write_remarks(f, &self.gaps, &self.warnings, &self.notes)
    }
}
