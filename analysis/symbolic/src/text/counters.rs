//! The keywords for counters, and the words that say what each counts.

use concord_analysis_interface::python::{INDENT, comment};
use serde::Serialize;

use super::Printer;
use crate::expr::Expr;
use crate::program::Description;
use crate::world::{Counter, CounterKind};

/// A counter that an interface takes.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct CounterKeyword {
    name: String,
    meaning: String,
    /// The instruction whose runs it counts, unless it counts something else.
    at: Option<String>,
    /// For a branch, the side that it counts.
    to: Option<String>,
    /// The calls that must be open for that.
    calls: Vec<String>,
    /// The Python for its greatest value, which it then has if it is not given.
    #[serde(skip)]
    most: Option<String>,
}

impl Printer<'_, '_> {
    pub(super) fn counter_name(&mut self, variable: Expr, counter: &Counter) -> String {
        if let Some(known) = self.counters.iter().find(|known| known.0 == variable) {
            return known.1.name.clone();
        }
        let program = self.world.program;
        // A stand-in has no source that its user knows, so it goes by the call of it.
        let mut sites = [&counter.at].into_iter().chain(counter.calls.iter().rev());
        let site = sites.find(|&&at| !program.is_stand_in(at) && program.code.contains_key(&at));
        let site = *site.unwrap_or(&counter.at);
        let Description { words, line, library_function } = match counter.kind {
            CounterKind::Turns => program.describe_loop(site),
            _ => program.describe_branch(site),
        };
        let how = if counter.is_flag { "1 if" } else { "how often" };
        let (wanted, meaning) = match &counter.kind {
            CounterKind::Turns => {
                let wanted = library_function
                    .map_or(format!("turns_at_line_{line}"), |name| format!("turns_in_{name}"));
                (wanted, format!("the turns of the loop at {words}"))
            }
            CounterKind::Calls => {
                let function = program.name_at(counter.at).unwrap_or_default();
                (format!("{function}_calls"), format!("the calls of `{function}`, with the first"))
            }
            CounterKind::Branch { leaves_loop: true, .. } => {
                (format!("exits_at_line_{line}"), format!("{how} the loop ends at {words}"))
            }
            &CounterKind::Branch { to, .. } => {
                let target = Some(program.describe(to, &[site]).words);
                let target = target.filter(|target| *target != words && !program.is_stand_in(to));
                let side = target.map_or("takes its shorter side".to_owned(), |target| {
                    format!("goes on at {target}")
                });
                (format!("jumps_at_line_{line}"), format!("{how} {words} {side}"))
            }
            CounterKind::Size(function) => (
                format!("{function}_size"),
                format!("the mean bytes of a `{function}` near {words}"),
            ),
            CounterKind::Total(name) => (
                format!("{name}_total"),
                format!("the sum of what a contract charges for near {words}"),
            ),
        };
        let is_of_code = !matches!(counter.kind, CounterKind::Size(_) | CounterKind::Total(_));
        let keyword = CounterKeyword {
            name: self.fresh_name(&wanted),
            meaning,
            at: is_of_code.then(|| program.code_place(counter.at)),
            to: if let CounterKind::Branch { to, .. } = counter.kind {
                Some(program.code_place(to))
            } else {
                None
            },
            calls: counter.calls.iter().map(|&site| program.code_place(site)).collect(),
            most: None,
        };
        self.counters.push((variable, keyword.clone()));
        keyword.name
    }

    /// Lets a counter that is in use default to its greatest value, for which `most` is the Python.
    pub(crate) fn bound_counter(&mut self, variable: Expr, most: String) {
        if let Some((_, keyword)) = self.counters.iter_mut().find(|known| known.0 == variable) {
            keyword.most.get_or_insert(most);
        }
    }

    /// The counters that `body` reads.
    pub(crate) fn counters_in(&self, body: &[String]) -> Vec<CounterKeyword> {
        let used = self.needed(body).1;
        let all = self.counters.iter().map(|counter| &counter.1);
        all.filter(|keyword| used.contains(&keyword.name[..])).cloned().collect()
    }

    /// `body`, after the lines that make sure of its counters.
    pub(crate) fn with_counters_checked(&self, body: Vec<String>) -> Vec<String> {
        let counters = self.counters_in(&body);
        let required =
            counters.iter().filter(|keyword| keyword.most.is_none() && keyword.to.is_none());
        let names = Vec::from_iter(required.map(|keyword| &keyword.name[..])).join(", ");
        let check = (!names.is_empty()).then(|| {
            format!("{INDENT}if None in [{names}]: raise TypeError(\"these counts are needed: {names}\")")
        });
        let default = |CounterKeyword { name, most, .. }| {
            Some(format!("{INDENT}if {name} is None: {name} = {}", most?))
        };
        check.into_iter().chain(counters.into_iter().filter_map(default)).chain(body).collect()
    }
}

impl CounterKeyword {
    /// Its line in a signature, where `ending` follows the parameter.
    pub(super) fn parameter(&self, ending: &str) -> String {
        let default = if self.to.is_some() { "0" } else { "None" };
        let bound =
            if self.most.is_some() { "; by default the most that there can be" } else { "" };
        format!("{}={default}{ending}  {}", self.name, comment(&format!("{}{bound}", self.meaning)))
    }
}
