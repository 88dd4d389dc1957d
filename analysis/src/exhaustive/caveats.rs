//! What a result leaves out: its gaps, warnings and notes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::program::Program;
use crate::interface::{comment, printable};

const MAX_SHOWN_GAPS: usize = 10;

/// What was met on any path, and is not modelled as it really runs.
pub(crate) struct Caveats<'program> {
    program: &'program Program,
    /// Dear instructions by site and mnemonic, with whether a secret goes into them.
    dear: BTreeMap<(u64, String), bool>,
    /// The functions for which a model was followed.
    modelled: BTreeSet<String>,
    stand_ins: BTreeSet<u64>,
    /// Where the lowest bits of a pointer that is an input were looked at.
    alignment_tests: BTreeSet<u64>,
    on_arguments: Vec<String>,
}

impl<'program> Caveats<'program> {
    pub(super) fn new(program: &'program Program, on_arguments: Vec<String>) -> Self {
        Self {
            program,
            dear: BTreeMap::new(),
            modelled: BTreeSet::new(),
            stand_ins: BTreeSet::new(),
            alignment_tests: BTreeSet::new(),
            on_arguments,
        }
    }

    pub(super) fn note_instruction(&mut self, address: u64) {
        if self.program.is_stand_in(address) {
            self.stand_ins.insert(address);
        }
    }

    pub(super) fn note_dear(&mut self, site: u64, mnemonic: String, has_secret: bool) {
        *self.dear.entry((site, mnemonic)).or_default() |= has_secret;
    }

    pub(super) fn note_model(&mut self, function: String) {
        self.modelled.insert(function);
    }

    pub(super) fn note_alignment_test(&mut self, site: u64) {
        self.alignment_tests.insert(site);
    }

    /// Each dear instruction with its place, and whether a secret goes into it.
    pub(super) fn dear(&self) -> impl Iterator<Item = (String, bool)> {
        self.dear.iter().map(|((site, mnemonic), &has_secret)| {
            (format!("`{mnemonic}` at {}", self.program.place(*site)), has_secret)
        })
    }

    /// What was left out because objects are taken to be aligned.
    pub(super) fn unaligned(&self) -> Vec<String> {
        let what = "a pointer's alignment is tested, and only an aligned one was followed";
        let places = self.alignment_tests.iter().map(|&site| self.program.place(site));
        BTreeSet::from_iter(places).iter().map(|place| format!("{what}, at {place}")).collect()
    }

    /// What makes the counts differ from those of a real build.
    pub(super) fn notes(&self) -> Vec<String> {
        let note = |names: BTreeSet<String>, what| {
            (!names.is_empty()).then(|| format!("{}: {what}", Vec::from_iter(names).join(", ")))
        };
        let stand_ins = self.stand_ins.iter().filter_map(|&address| self.program.name_at(address));
        let (helpers, contracts) =
            self.modelled.iter().cloned().partition(|name| name.starts_with("bpf_"));
        let notes = [
            note(
                stand_ins.collect(),
                "a stand-in was analysed, and the C library's own code will differ",
            ),
            note(helpers, "the kernel's work is left out"),
            note(contracts, "a contract was used"),
        ];
        notes.into_iter().flatten().chain(self.on_arguments.iter().cloned()).collect()
    }
}

/// Each reason once, the commonest first.
pub(super) fn gaps<'a>(reasons: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    reasons.into_iter().for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter().map(|(reason, _)| reason.clone()).collect()
}

pub(super) fn write_remarks(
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

/// For the head of a program.
pub(super) fn partial_comment(gaps: &[String]) -> Option<String> {
    gaps.first()
        .map(|gap| comment(&format!("PARTIAL: some inputs raise Unknown, most often as {gap}.")))
}
