//! Branches and addresses that depend on a secret. `search` finds them as paths are explored, and `inputs` spells out
//! the two runs that show each.

mod inputs;
mod search;

use std::collections::BTreeMap;
use std::fmt;

use concord_loadgen::Error;
use serde::Serialize;

use self::inputs::Inputs;
use super::Subject;
use super::caveats::{gaps, write_remarks};
use super::explore::{Explorer, Goal};
use super::path::Path;
use super::program::{Place, Program};
use crate::VERSION;

/// What an attacker can observe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Channel {
    Branch,
    Address,
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Branch { "a branch" } else { "an address" })
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    /// By site.
    leaks: BTreeMap<(u64, Channel), [Inputs; 2]>,
    doubts: Vec<String>,
    pub(super) has_read_secret: bool,
}

/// Whether a function's timing can depend on its secrets. It displays as a report.
#[derive(Debug, Serialize)]
pub struct Leaks {
    version: u32,
    kind: &'static str,
    entry: String,
    secrets: Vec<String>,
    verdict: Verdict,
    paths: usize,
    leaks: Vec<Leak>,
    gaps: Vec<String>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

/// The answer of [`Leaks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// On no path does a branch or an address depend on a secret.
    Clear,
    /// One does.
    Leak,
    /// None was found, but some path was not followed to its end.
    Undecided,
}

#[derive(Debug, Serialize)]
struct Leak {
    channel: Channel,
    #[serde(flatten)]
    place: Place,
    /// They differ in their secrets alone.
    inputs: [Inputs; 2],
}

impl Leaks {
    pub(super) fn find(
        program: &Program,
        subject: &Subject,
        secrets: &[String],
    ) -> Result<Self, Error> {
        let (mut explorer, call) = Explorer::new(program, subject, Goal::Leaks, secrets)?;
        let paths = explorer.all_paths(&call)?;
        let Findings { leaks, doubts, has_read_secret } = explorer.findings;
        let mut leaks: Vec<_> = leaks
            .into_iter()
            .map(|((site, channel), inputs)| Leak { channel, place: program.place(site), inputs })
            .collect();
        leaks.sort_by(|one, other| (&one.place, one.channel).cmp(&(&other.place, other.channel)));
        leaks.dedup_by(|one, other| (&one.place, one.channel) == (&other.place, other.channel));
        let unaligned = explorer.caveats.unaligned();
        let gaps = gaps(paths.iter().filter_map(Path::gap).chain(&doubts).chain(&unaligned));
        let dear = explorer.caveats.dear().filter(|&(_, has_secret)| has_secret).map(|(instruction, _)| {
            format!("{instruction} takes a secret, and on many processors its time depends on its operands")
        });
        let unread =
            (!has_read_secret).then(|| "the secret is never read under that name".to_owned());
        let mut notes = explorer.caveats.notes();
        notes.push("different pointers are taken to lead to separate objects".to_owned());
        Ok(Self {
            version: VERSION,
            kind: "leaks",
            entry: subject.entry.clone(),
            secrets: secrets.to_vec(),
            verdict: match (&leaks[..], &gaps[..]) {
                ([], []) => Verdict::Clear,
                ([], _) => Verdict::Undecided,
                _ => Verdict::Leak,
            },
            paths: paths.len(),
            leaks,
            gaps,
            warnings: dear.chain(unread).collect(),
            notes,
        })
    }

    /// What it comes to.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl fmt::Display for Leaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secrets = self.secrets.join(" or ");
        for Leak { channel, place, inputs } in &self.leaks {
            writeln!(
                f,
                "{place}: {channel} depends on {secrets}. It differs between these inputs:"
            )?;
            for input in inputs {
                writeln!(
                    f,
                    "    {}",
                    Vec::from_iter(input.iter().map(|(name, value)| format!("{name} = {value}")))
                        .join(", ")
                )?;
            }
        }
        match self.verdict {
            Verdict::Clear => writeln!(
                f,
                "No branch or address depends on {secrets}, on any path (there are {}).",
                self.paths
            )?,
            Verdict::Undecided => writeln!(
                f,
                "Undecided: no leak was found, but some paths were not followed to their ends."
            )?,
            Verdict::Leak if self.gaps.is_empty() => {}
            Verdict::Leak => {
                writeln!(f, "There may be more, as some paths were not followed to their ends.")?
            }
        }
        write_remarks(f, &self.gaps, &self.warnings, &self.notes)
    }
}
