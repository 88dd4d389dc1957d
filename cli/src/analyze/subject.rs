//! The arguments that say which function to analyse.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use concord_analysis_symbolic::Subject;
use concord_base::Nanos;

use crate::arguments::{positive_time, usage};

pub(super) const FUNCTION: &str = "One function, for every input";

/// The exit status for a result that does not cover every input.
pub(super) const PARTIAL: u8 = 3;

const DEFAULT_BUDGET: Nanos = Nanos(Subject::DEFAULT_BUDGET.as_nanos() as u64);

#[derive(clap::Args)]
#[group(id = "subject")]
pub(super) struct SubjectArgs {
    /// C, C++, Rust or LLVM bitcode
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The function to analyse
    #[arg(long, value_name = "FUNCTION", help_heading = FUNCTION)]
    entry: Option<String>,

    /// What holds of every input: a comparison such as 'len <= 1500', 'separate(out, in)' or 'aligned(data, 16)' (repeatable)
    #[arg(long, value_name = "FACT", help_heading = FUNCTION)]
    assume: Vec<String>,

    /// How many bytes a pointer leads to, as a number or another argument (repeatable) [default: as many as are used]
    #[arg(long, value_name = "ARG=BYTES", help_heading = FUNCTION)]
    size: Vec<String>,

    /// The argument that points to an Ethernet frame [default: one called packet, pkt or frame]
    #[arg(long, value_name = "ARG", help_heading = FUNCTION)]
    packet: Option<String>,

    /// Stop following paths after this long, and give a partial result
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value_t = DEFAULT_BUDGET, help_heading = FUNCTION)]
    budget: Nanos,
}

impl SubjectArgs {
    pub(super) fn is_given(&self) -> bool {
        !self.files.is_empty() || self.entry.is_some()
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// `flags` are for the compiler.
    pub(super) fn subject(&self, flags: &[OsString]) -> anyhow::Result<Subject> {
        anyhow::ensure!(!self.files.is_empty(), usage("no source is given: name a FILE"));
        let entry = self
            .entry
            .clone()
            .ok_or_else(|| usage("no function is given: add --entry FUNCTION"))?;
        let clang =
            concord_compiler::find_clang(&crate::bundle::llvm_versions()).map_err(usage)?.program;
        let mut subject = Subject::new(self.files.clone(), entry, clang);
        (subject.flags, subject.assumptions, subject.sizes) =
            (flags.to_vec(), self.assume.clone(), self.size.clone());
        (subject.packet, subject.budget) =
            (self.packet.clone(), std::time::Duration::from_nanos(self.budget.0));
        Ok(subject)
    }
}
