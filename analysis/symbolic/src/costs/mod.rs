//! The latency interface of one function.

mod capture;
mod cycles;
mod native_run;
mod pcap;
mod tree;

use std::fmt;
use std::path::Path as FilePath;

use concord_analysis_interface::python::{comment, symbolic_body};
use concord_analysis_interface::{FUNCTION_KIND, Metric, Node, VERSION, write_resolutions};
use concord_text::text_file;
use serde::Serialize;

pub use self::capture::Capture;
use self::cycles::CycleModel;
use self::tree::TreeBuilder;
use crate::caveats::{gaps, partial_comment, write_remarks};
use crate::explore::{Explorer, Goal};
use crate::path::Path;
use crate::program::Program;
use crate::summary::TURN_LIMITS;
use crate::text::Printer;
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
    paths: usize,
    /// How many paths a native run has confirmed.
    replayed: usize,
    cycles: CycleModel,
    /// Why some inputs are not covered.
    gaps: Vec<String>,
    warnings: Vec<String>,
    notes: Vec<String>,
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
        let mut paths = explorer.all_paths(&call)?;
        let mut notes = match &traffic {
            Some((traffic, _)) => traffic.notes.clone(),
            None => explorer.caveats.notes(Goal::Costs),
        };
        let replayed =
            native_run::confirm(&mut explorer, &call, &mut paths).unwrap_or_else(|why| {
                notes.push(format!("no path could be checked against a native run: {why}"));
                0
            });
        let slow_instructions = explorer.caveats.slow_instructions().map(|instruction| {
            format!("{instruction} counts as one instruction, but takes tens of cycles")
        });
        let mut warnings: Vec<_> = slow_instructions.collect();
        warnings.dedup();
        warnings.extend(traffic.iter().filter_map(|(traffic, _)| traffic.warning.clone()));

        let mut printer = explorer.printer(&call);
        let (mut builder, all) =
            (TreeBuilder { printer: &mut printer, gaps: Vec::new() }, Vec::from_iter(&paths));
        let (decisions, gaps) = match &traffic {
            Some((traffic, level)) => (
                builder.deployed(&all, 0, traffic, &Vec::from_iter(&traffic.packets), *level),
                gaps(builder.gaps.iter().chain(&traffic.gap)),
            ),
            None => (
                builder.general(&all, 0),
                gaps(paths.iter().filter_map(Path::gap).chain(&builder.gaps)),
            ),
        };
        let costs = decisions.leaves().into_iter().map(|leaf| &leaf.costs[&Metric::Instructions]);
        let uncertainty = costs.clone().map(|cost| cost.uncertainty).max().filter(|&most| most > 0);
        let mut interface = Self {
            version: VERSION,
            kind: FUNCTION_KIND,
            entry: subject.entry.clone(),
            assumptions: subject.assumptions.clone(),
            resolution: resolution.max(uncertainty.map_or(0, |most| most.saturating_add(1))),
            resolutions: decisions.resolutions(),
            range: costs
                .map(|cost| [cost.least, cost.most])
                .reduce(|all, one| [all[0].min(one[0]), all[1].max(one[1])]),
            percentile: capture.map(|capture| capture.percentile),
            paths: paths.len(),
            replayed,
            cycles: CycleModel::calibrate(),
            gaps,
            warnings,
            notes,
            tree: decisions.merged(resolution),
            python: String::new(),
            has_named_costs: printer.has_named_costs(),
        };
        interface.python = interface.program(&mut printer, capture);
        Ok(interface)
    }

    fn program(&self, printer: &mut Printer<'_, '_>, capture: Option<&Capture>) -> String {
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
        let (CycleModel { per_instruction, per_miss }, cost) =
            (self.cycles, printer.fresh_name("cost"));
        let body = symbolic_body(&self.tree, &cost, capture.is_some());
        lines.extend(printer.prelude(&body));
        lines.push(format!(
            "def {cost}(instructions, accesses, misses): return dict(instructions=instructions, accesses=accesses, cycles=round({per_instruction}*instructions + {per_miss}*misses))"
        ));
        lines.extend(printer.function("latency", &["metric=\"instructions\""], &body));
        lines.join("\n") + "\n"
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

impl fmt::Display for FunctionInterface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Paths: {}. Confirmed by a native run: {}.", self.paths, self.replayed)?;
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
