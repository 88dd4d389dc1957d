//! Branches, addresses and divisions that depend on a secret. `search` finds them as paths are
//! explored, and `inputs` spells out the two runs that show each.

mod inputs;
mod search;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use concord_analysis_interface::VERSION;
use serde::Serialize;

use self::inputs::ShownInputs;
use crate::caveats::{gaps, write_remarks};
use crate::explore::{Explorer, Goal};
use crate::path::Path;
use crate::program::{Program, SourceLocation};
use crate::world::{Call, ObjectId, World};
use crate::{Error, Subject};

/// A search that starts when the budget is spent still gets this long.
const LEAST_TIME: Duration = Duration::from_millis(500);

/// What an attacker can observe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Channel {
    Branch,
    Address,
    /// A division's time depends on its operands.
    Division,
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Branch => "a branch",
            Self::Address => "an address",
            Self::Division => "a division",
        })
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    /// For each site and channel that leaks, two inputs that show it.
    leaks: BTreeMap<(u64, Channel), [ShownInputs; 2]>,
    unconfirmed: Vec<String>,
    pub(crate) has_read_secret: bool,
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
    /// On no path does a branch, an address or a division depend on a secret.
    Clear,
    /// A branch, an address or a division depends on a secret.
    Leak,
    /// None was found, but some path was not followed to its end.
    Undecided,
}

#[derive(Debug, Serialize)]
struct Leak {
    channel: Channel,
    #[serde(flatten)]
    place: SourceLocation,
    /// Two inputs that differ only in their secrets.
    inputs: [ShownInputs; 2],
}

impl Leaks {
    pub(crate) fn find(
        program: &Program,
        subject: &Subject,
        secrets: &[String],
    ) -> Result<Self, Error> {
        let deadline = Instant::now() + subject.budget;
        let usual = Self::with_any_overlap(program, subject, secrets, deadline)?;
        if usual.verdict != Verdict::Clear {
            return Ok(usual);
        }
        // Search again with each end pointer before its start. One search for both orders would be
        // much slower.
        for [start, end] in World::new(program, false).call(subject, secrets)?.ends {
            let reversed = Subject { reversed_end: Some(end.clone()), ..subject.clone() };
            let found = Self::with_any_overlap(program, &reversed, secrets, deadline)?;
            if found.verdict != Verdict::Clear {
                let note = format!(
                    "this is if `{end}` lies before `{start}`, which --assume '{start} <= {end}' rules out"
                );
                return Ok(Self { notes: vec![note], warnings: usual.warnings, ..found });
            }
        }
        Ok(usual)
    }

    /// Searches while allowing for objects that overlap. Treating a possibly overwritten value as
    /// untracked is enough to prove a function clear, but a leak must be shown with real inputs. So
    /// leaks are looked for with all objects separate, and then with two pointer arguments equal.
    fn with_any_overlap(
        program: &Program,
        subject: &Subject,
        secrets: &[String],
        deadline: Instant,
    ) -> Result<Self, Error> {
        let start = |subject: &Subject, ignores_overlaps| {
            let (mut explorer, call) = Explorer::new(program, subject, Goal::Leaks, secrets)?;
            explorer.ignores_overlaps = ignores_overlaps;
            explorer.solver.shorten_deadline(
                deadline.saturating_duration_since(Instant::now()).max(LEAST_TIME),
            );
            Ok::<_, Error>((explorer, call))
        };
        let (mut explorer, call) = start(subject, true)?;
        let mut separate = Self::search(&mut explorer, &call, subject, secrets)?;
        let Some(&(written, read)) = explorer.overlaps.first() else { return Ok(separate) };
        if separate.verdict == Verdict::Leak {
            let [written, read] = [written, read].map(|id| explorer.world.describe(id));
            separate
                .gaps
                .push(format!("a write to {written} that changes {read} was not followed"));
            return Ok(separate);
        }
        let again = |subject: &Subject, ignores_overlaps| {
            let (mut explorer, call) = start(subject, ignores_overlaps)?;
            Self::search(&mut explorer, &call, subject, secrets)
        };
        let overlapping = again(subject, false)?;
        let pairs = explorer.overlaps.iter().filter_map(|&pair| arguments_of(&call, pair));
        for [written, read] in
            pairs.filter(|_| overlapping.verdict == Verdict::Undecided && Instant::now() < deadline)
        {
            let mut in_place = subject.clone();
            in_place.assumptions.push(format!("{written} == {read}"));
            // An error only means that the user's assumptions rule out equal pointers.
            if let Ok(mut found) = again(&in_place, true)
                && found.verdict == Verdict::Leak
            {
                let inputs = found.leaks.iter_mut().flat_map(|leak| &mut leak.inputs);
                inputs.for_each(|input| {
                    _ = input.insert(format!("address of {read}"), format!("address of {written}"))
                });
                return Ok(Self { gaps: overlapping.gaps, ..found });
            }
        }
        Ok(overlapping)
    }

    fn search(
        explorer: &mut Explorer<'_>,
        call: &Call,
        subject: &Subject,
        secrets: &[String],
    ) -> Result<Self, Error> {
        let (paths, program) = (explorer.all_paths(call)?, explorer.world.program);
        let Findings { leaks, unconfirmed, has_read_secret } =
            std::mem::take(&mut explorer.findings);
        let mut leaks: Vec<_> = leaks
            .into_iter()
            .map(|((site, channel), inputs)| Leak { channel, place: program.place(site), inputs })
            .collect();
        leaks.sort_by(|one, other| (&one.place, one.channel).cmp(&(&other.place, other.channel)));
        leaks.dedup_by(|one, other| (&one.place, one.channel) == (&other.place, other.channel));
        let gaps = gaps(paths.iter().filter_map(Path::gap).chain(&unconfirmed));
        let unread =
            (!has_read_secret).then(|| "the secret is never read under that name".to_owned());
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
            warnings: unread.into_iter().collect(),
            notes: explorer.caveats.notes(Goal::Leaks),
        })
    }

    /// Whether there is a leak.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

/// The names of the arguments that point to those objects, if a caller can pass the same for both.
fn arguments_of(call: &Call, (one, other): (ObjectId, ObjectId)) -> Option<[&String; 2]> {
    let [one, other] = [one, other].map(|id| {
        call.arguments
            .iter()
            .find(|argument| argument.object == Some(id) && argument.pointer.is_some())
    });
    let (one, other) = one.zip(other)?;
    (one.is_secret == other.is_secret).then_some([&one.name, &other.name])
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
                "No branch, address or division depends on {secrets}, on any path (there are {}).",
                self.paths
            )?,
            Verdict::Undecided => writeln!(
                f,
                "Undecided: no leak was found, but some paths were not followed to their ends. \
                 If the budget ran out, `--assume separate` or a larger `--budget` may decide it."
            )?,
            Verdict::Leak if self.gaps.is_empty() => {}
            Verdict::Leak => {
                writeln!(f, "There may be more, as some paths were not followed to their ends.")?
            }
        }
        write_remarks(f, &self.gaps, &self.warnings, &self.notes)
    }
}
