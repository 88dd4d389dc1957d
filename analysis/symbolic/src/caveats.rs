//! What a result leaves out: its gaps, warnings and notes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use concord_analysis_interface::printable;
use concord_analysis_interface::python::comment;

use crate::explore::Goal;
use crate::program::Program;
use crate::stand_ins::{is_allocator, takes_size};

const MAX_SHOWN_GAPS: usize = 10;

/// What the paths ran into that is not modelled as it really runs.
pub(crate) struct Caveats<'program> {
    program: &'program Program,
    /// The site and mnemonic of each instruction that takes tens of cycles.
    slow_instructions: BTreeSet<(u64, String)>,
    /// The functions for which a contract was followed.
    modelled: BTreeSet<String>,
    stand_ins: BTreeSet<String>,
    /// The functions without source, and the pointers to functions, that were called.
    unknown_functions: BTreeSet<String>,
    has_repeated_uncertainty: bool,
    on_arguments: Vec<String>,
}

impl<'program> Caveats<'program> {
    pub(crate) fn new(program: &'program Program, on_arguments: Vec<String>) -> Self {
        Self {
            program,
            slow_instructions: BTreeSet::new(),
            modelled: BTreeSet::new(),
            stand_ins: BTreeSet::new(),
            unknown_functions: BTreeSet::new(),
            has_repeated_uncertainty: false,
            on_arguments,
        }
    }

    pub(crate) fn note_stand_in(&mut self, function: String) {
        self.stand_ins.insert(function);
    }

    pub(crate) fn note_slow_instruction(&mut self, site: u64, mnemonic: String) {
        self.slow_instructions.insert((site, mnemonic));
    }

    pub(crate) fn note_unknown_function(&mut self, function: String) {
        self.unknown_functions.insert(function);
    }

    pub(crate) fn note_repeated_uncertainty(&mut self) {
        self.has_repeated_uncertainty = true;
    }

    pub(crate) fn note_model(&mut self, function: String) {
        self.modelled.insert(function);
    }

    /// Each slow instruction with its source location.
    pub(crate) fn slow_instructions(&self) -> impl Iterator<Item = String> {
        self.slow_instructions
            .iter()
            .map(|(site, mnemonic)| format!("`{mnemonic}` at {}", self.program.place(*site)))
    }

    /// The notes on what a result for `goal` took from stand-ins, contracts and guesses about
    /// arguments.
    pub(crate) fn notes(&self, goal: Goal) -> Vec<String> {
        let note = |names: BTreeSet<String>, what| {
            (!names.is_empty()).then(|| format!("{}: {what}", Vec::from_iter(names).join(", ")))
        };
        let (libc, others): (_, BTreeSet<_>) =
            self.stand_ins.iter().cloned().partition(|name| takes_size(name));
        let (allocator, helpers) = others.into_iter().partition(|name| is_allocator(name));
        let (of_libc, of_helpers) = match goal {
            Goal::Costs | Goal::ConcreteRun => (
                "the C library's cost is a keyword, which by default is an estimate for glibc with AVX2",
                "the kernel's cost is a keyword, which is 0 unless it is given",
            ),
            Goal::Cache => (
                "the data that it touches is counted, but not the C library's code or stack",
                "the kernel's own lines are left out",
            ),
            Goal::Leaks => ("a stand-in was analysed", "a stand-in was analysed"),
        };
        let notes = [
            note(libc, of_libc),
            note(helpers, of_helpers),
            note(
                allocator,
                "the allocator is taken to succeed. Its cost is a keyword, which by default is that of glibc's quickest case",
            ),
            note(
                self.unknown_functions.clone(),
                "the code is not known, so its cost is a keyword, which is 0 unless it is given",
            ),
            self.has_repeated_uncertainty.then(|| {
                "a contract is used in a loop, and its error adds up over the turns".to_owned()
            }),
            note(self.modelled.clone(), "a contract was used"),
        ];
        notes.into_iter().flatten().chain(self.on_arguments.iter().cloned()).collect()
    }
}

/// Each reason once, the commonest first.
pub(crate) fn gaps<'a>(reasons: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    reasons.into_iter().for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter().map(|(reason, _)| reason.clone()).collect()
}

pub(crate) fn write_remarks(
    f: &mut fmt::Formatter<'_>,
    gaps: &[String],
    warnings: &[String],
    notes: &[String],
) -> fmt::Result {
    let more = (gaps.len() > MAX_SHOWN_GAPS).then(|| {
        format!("and for {} more reasons, which --json lists", gaps.len() - MAX_SHOWN_GAPS)
    });
    let gaps = gaps.iter().take(MAX_SHOWN_GAPS).chain(&more).map(|gap| ("partial", gap));
    let remarks = gaps
        .chain(warnings.iter().map(|warning| ("warning", warning)))
        .chain(notes.iter().map(|note| ("note", note)));
    remarks.into_iter().try_for_each(|(label, text)| writeln!(f, "{label}: {}", printable(text)))
}

/// The comment that marks a Python program as partial, if there are gaps.
pub(crate) fn partial_comment(gaps: &[String]) -> Option<String> {
    gaps.first()
        .map(|gap| comment(&format!("PARTIAL: some inputs raise Unknown, most often as {gap}.")))
}
