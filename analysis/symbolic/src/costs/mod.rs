//! The latency interface of one function.

mod analyses;
mod capture;
mod cycles;
mod joined;
mod native_run;
mod pcap;
mod tree;

use std::fmt;
use std::path::Path as FilePath;

use concord_analysis_interface::python::{INDENT, comment, symbolic_body};
use concord_analysis_interface::{
    Case, DecisionTree, FUNCTION_KIND, Input, Metric, Node, Test, VERSION, write_resolutions,
};
use concord_text::text_file;
use serde::Serialize;

use self::analyses::{Analyses, Analysis};
pub use self::capture::Capture;
use self::cycles::CycleModel;
use self::tree::TreeBuilder;
use crate::caveats::{gaps, partial_comment, write_remarks};
use crate::explore::{Explorer, Goal};
use crate::program::Program;
use crate::summary::TURN_LIMITS;
use crate::text::{CounterKeyword, Printer};
use crate::{Error, Subject};

/// What a function costs for every input. It displays as a summary.
#[derive(Debug, Serialize)]
pub struct FunctionInterface {
    version: u32,
    kind: &'static str,
    entry: String,
    assumptions: Vec<String>,
    /// The requested resolution, or a coarser one if the contracts' uncertainty needs that.
    resolution: u64,
    /// The resolutions at which the tree changes.
    resolutions: Vec<u64>,
    /// The least and the most instructions, at the finest resolution and without the named costs.
    range: Option<[f64; 2]>,
    /// Present only with a capture.
    percentile: Option<f64>,
    /// How many paths were followed one by one. Those that were joined are not counted.
    paths: usize,
    /// How many paths a native run has confirmed.
    replayed: usize,
    cycles: CycleModel,
    /// Why some inputs are not covered.
    gaps: Vec<String>,
    warnings: Vec<String>,
    notes: Vec<String>,
    /// The counts that `latency` takes, as the inputs do not give them.
    counters: Vec<CounterKeyword>,
    tree: Node,
    python: String,
    #[serde(skip)]
    has_named_costs: bool,
}

impl FunctionInterface {
    pub(crate) fn new(
        program: &Program,
        subject: &Subject,
        resolution: u64,
        capture: Option<&Capture>,
    ) -> Result<Self, Error> {
        let traffic = capture
            .map(|capture| {
                capture.run(program, subject).map(|traffic| (traffic, capture.percentile))
            })
            .transpose()?;
        let (mut explorer, call) = Explorer::new(program, subject, Goal::Costs, &[])?;
        let Analyses { general, separate } = match traffic {
            Some(_) => {
                Analyses { general: Analysis::Paths(explorer.all_paths(&call)?), separate: None }
            }
            None => {
                let first = explorer.first_state(&call)?;
                Analyses::new(&mut explorer, &call, &first)
            }
        };
        let mut analyses = Vec::from_iter(separate.into_iter().chain([general]));
        let mut notes = match &traffic {
            Some((traffic, _)) => traffic.notes.clone(),
            None => explorer.caveats.notes(Goal::Costs),
        };
        let (mut path_count, mut replayed) = (0, 0);
        for analysis in &mut analyses {
            let Analysis::Paths(paths) = analysis else { continue };
            path_count += paths.len();
            match native_run::confirm(&mut explorer, &call, paths) {
                Ok(confirmed) => replayed += confirmed,
                Err(why) => {
                    notes.push(format!("no path could be checked against a native run: {why}"))
                }
            }
        }
        let slow_instructions = explorer.caveats.slow_instructions().map(|instruction| {
            format!("{instruction} counts as one instruction, but takes tens of cycles")
        });
        let mut warnings: Vec<_> = slow_instructions.collect();
        warnings.dedup();
        warnings.extend(traffic.iter().filter_map(|(traffic, _)| traffic.warning.clone()));

        let mut printer = explorer.printer(&call);
        let mut builder = TreeBuilder { printer: &mut printer, gaps: Vec::new() };
        let write = |analysis: &Analysis| match (analysis, &traffic) {
            (Analysis::Paths(paths), Some((traffic, level))) => {
                builder.gaps.extend(traffic.gap.clone());
                builder.deployed(
                    &Vec::from_iter(paths),
                    0,
                    traffic,
                    &Vec::from_iter(&traffic.packets),
                    *level,
                )
            }
            _ => analysis.write(&mut builder),
        };
        let decisions = Vec::from_iter(analyses.iter().map(write));
        let gaps = gaps(&builder.gaps);
        let leaves = decisions.iter().flat_map(DecisionTree::leaves);
        let costs = leaves.map(|leaf| &leaf.costs[&Metric::Instructions]);
        let uncertainty = costs.clone().map(|cost| cost.uncertainty).max().filter(|&most| most > 0);
        let resolutions = std::collections::BTreeSet::from_iter(
            decisions.iter().flat_map(DecisionTree::resolutions),
        );
        let cost = printer.fresh_name("cost");
        let trees = Vec::from_iter(decisions.iter().map(|tree| tree.merged(resolution)));
        let (tree, body, overlap) = body(&mut printer, trees, &cost, capture.is_some());
        let counters = printer.counters_in(&body);
        let mut interface = Self {
            version: VERSION,
            kind: FUNCTION_KIND,
            entry: subject.entry.clone(),
            assumptions: subject.assumptions.clone(),
            resolution: resolution.max(uncertainty.map_or(0, |most| most.saturating_add(1))),
            resolutions: resolutions.into_iter().collect(),
            range: costs
                .map(|cost| [cost.least, cost.most])
                .reduce(|all, one| [all[0].min(one[0]), all[1].max(one[1])]),
            percentile: capture.map(|capture| capture.percentile),
            paths: path_count,
            replayed,
            cycles: CycleModel::calibrate(),
            gaps,
            warnings,
            notes,
            counters,
            tree,
            python: String::new(),
            has_named_costs: printer.has_named_costs(),
        };
        let mut lines = interface.heading(capture);
        let CycleModel { per_instruction, per_miss } = interface.cycles;
        lines.extend(printer.prelude(&body));
        lines.push(format!(
            "def {cost}(instructions, accesses, misses): return dict(instructions=instructions, accesses=accesses, cycles=round({per_instruction}*instructions + {per_miss}*misses))"
        ));
        let options =
            Vec::from_iter(["metric=\"instructions\""].into_iter().chain(overlap.as_deref()));
        lines.extend(printer.function("latency", &options, &body));
        interface.python = lines.join("\n") + "\n";
        Ok(interface)
    }

    fn heading(&self, capture: Option<&Capture>) -> Vec<String> {
        let form = match capture {
            Some(capture) => format!("p{} under {}", capture.percentile, capture.path.display()),
            None if self.assumptions.is_empty() => "every input".to_owned(),
            None => format!("every input with {}", self.assumptions.join(" and ")),
        };
        let resolution = if self.resolution > 1 {
            format!(", at a resolution of {}", self.resolution)
        } else {
            String::new()
        };
        let mut lines = vec![comment(&format!(
            "Latency interface of {}: {form}{resolution}. Cycles are an estimate.",
            self.entry
        ))];
        lines.extend(partial_comment(&self.gaps));
        lines
    }

    /// Whether it covers every input.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty()
    }

    /// The interface as a Python program that defines `latency`.
    pub fn python(&self) -> &str {
        &self.python
    }

    /// The interface as JSON, which includes the Python.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has only numbers and text") + "\n"
    }

    /// Whether the file at `path` holds the JSON of a function's interface.
    pub fn is_in(path: &FilePath) -> bool {
        let text = text_file::read(path).unwrap_or_default();
        serde_json::from_str::<serde_json::Value>(&text)
            .is_ok_and(|document| document["kind"] == FUNCTION_KIND)
    }
}

/// The whole tree, and the body of `latency`. With two `trees`, the first is for objects that do not
/// overlap, and this also gives the keyword that chooses between them.
fn body(
    printer: &mut Printer<'_, '_>,
    mut trees: Vec<Node>,
    cost: &str,
    counts_packets: bool,
) -> (Node, Vec<String>, Option<String>) {
    let lines = |printer: &Printer<'_, '_>, tree| {
        printer.with_counters_checked(symbolic_body(tree, cost, counts_packets))
    };
    let general = trees.pop().expect("there is an analysis");
    let rest = lines(printer, &general);
    let Some(separate) = trees.pop() else { return (general, rest, None) };
    let overlap = printer.fresh_name("overlap");
    let meaning = comment(
        "no two pointers lead to the same bytes, if those are written or the pointers compared",
    );
    let mut body = vec![format!("{INDENT}if not {overlap}:  {meaning}")];
    body.extend(lines(printer, &separate).into_iter().map(|line| format!("{INDENT}{line}")));
    body.extend(rest);
    let cases = vec![Case { test: Test::Holds(format!("not {overlap}")), then: separate }];
    (
        Node::Branch { input: Input::Arguments, cases, otherwise: general.into() },
        body,
        Some(overlap),
    )
}

impl fmt::Display for FunctionInterface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.paths {
            0 => write!(f, "The paths were joined.")?,
            paths => write!(f, "Paths: {paths}. Confirmed by a native run: {}.", self.replayed)?,
        }
        match self.range {
            Some([least, most]) if least == most => write!(f, " Each takes {least} instructions.")?,
            Some([least, most]) if most < TURN_LIMITS[0] as f64 => {
                write!(f, " They take {least} to {most} instructions.")?
            }
            Some([least, _]) => write!(f, " They take {least} instructions or more.")?,
            None => {}
        }
        writeln!(f, "{}", if self.has_named_costs { " The named costs come on top." } else { "" })?;
        write_resolutions(f, &self.resolutions, Metric::Instructions)?;
        write_remarks(f, &self.gaps, &self.warnings, &self.notes)
    }
}
