//! Branches and addresses that depend on a secret.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use concord_loadgen::Error;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use super::Subject;
use super::explore::{Explorer, Goal, Path, gaps};
use super::expr::{Evaluator, Expr, Kind, Lost, Model, Op, Source, mask, to_signed};
use super::machine::{State, Stop};
use super::program::{Place, Program};
use super::solver::Answer;
use super::summary::EXACT_TURNS;
use super::world::{Variable, World};
use crate::VERSION;

/// Other secrets are tried at random before the solver is asked, which cannot invert a cipher.
const RANDOM_TRIES: usize = 8;
/// Once the answer is known, more leaks are looked for this long.
const AFTER_THE_FIRST: Duration = Duration::from_secs(3);
/// Of an object in a report.
const MAX_SHOWN_BYTES: u64 = 256;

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
}

/// Numbers, and bytes in hexadecimal, by name. What is not here can be anything.
type Inputs = BTreeMap<String, String>;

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
        let Findings { leaks, doubts } = std::mem::take(&mut explorer.findings);
        let mut leaks: Vec<_> = leaks
            .into_iter()
            .map(|((site, channel), inputs)| Leak { channel, place: program.place(site), inputs })
            .collect();
        leaks.sort_by(|one, other| (&one.place, one.channel).cmp(&(&other.place, other.channel)));
        leaks.dedup_by(|one, other| (&one.place, one.channel) == (&other.place, other.channel));
        let gaps =
            gaps(paths.iter().filter_map(Path::gap).chain(&doubts).chain(&explorer.unaligned()));
        let dear = explorer.dear.iter().filter(|(_, has_secret)| **has_secret);
        let warnings = dear.map(|((site, name), _)| format!("`{name}` at {} takes a secret, and on many processors its time depends on its operands", program.place(*site)));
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
            warnings: warnings
                .chain(
                    (!explorer.has_read_secret)
                        .then(|| "the secret is never read under that name".to_owned()),
                )
                .collect(),
            notes: [
                explorer.notes(),
                vec!["different pointers are taken to lead to separate objects".to_owned()],
            ]
            .concat(),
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
        super::write_remarks(f, &self.gaps, &self.warnings, &self.notes)
    }
}

impl Explorer<'_> {
    /// `value` has a secret in it, but may not depend on that.
    pub(super) fn look_for_leak(
        &mut self,
        state: &mut State,
        value: Expr,
        channel: Channel,
    ) -> Result<(), Stop> {
        let key = (state.site(&self.world), channel);
        if self.findings.leaks.contains_key(&key) {
            if channel == Channel::Branch {
                // Both sides have been seen, so one will do.
                let seen = value.equals(value.like(state.facts.witness.value_of(value)));
                state.facts.conditions.push(seen);
            }
            return Ok(());
        }
        let conditions = &state.facts.conditions;
        // A length of 2^63 shows nothing that anyone can try.
        let numbers = conditions.iter().flat_map(|condition| condition.nodes()).filter(|&node| {
            is_of_kind(node, Kind::Public) && node.args.is_empty() && node.width >= 32
        });
        let is_small = Expr::all(numbers.map(|number| number.below(number.like(MAX_SHOWN_BYTES))));
        let small =
            (!state.facts.witness.holds(is_small)).then(|| self.solver.find(conditions, is_small));
        let witness =
            if let Some(Answer::Yes(small)) = &small { small } else { &state.facts.witness };
        let pair = match at_random(conditions, witness, value) {
            Some(pair) => pair,
            None => match self.solve(conditions, value) {
                Answer::Yes(model) => {
                    [model.clone().with_true_turns(), second_run(model.with_true_turns())]
                }
                Answer::No => return Ok(()),
                Answer::Unsure => Default::default(),
            },
        };
        match conditions.iter().find_map(|condition| condition.lost) {
            Some(Lost::InLoop(head)) => return Err(Stop::Misfit(head)),
            None if differ(conditions, value, &pair) => {
                let read = [&conditions[..], &[value]].concat();
                self.findings.leaks.insert(key, describe(&self.world, &read, &pair));
                self.solver.deadline = self.solver.deadline.min(Instant::now() + AFTER_THE_FIRST);
            }
            _ => {
                let doubt = self.at(
                    state,
                    format_args!(
                        "{channel} may depend on the secret, but no inputs were found that show it,"
                    ),
                );
                self.findings.doubts.push(doubt);
            }
        }
        Ok(())
    }

    /// For two runs that come this far, and in which `value` differs.
    fn solve(&mut self, conditions: &[Expr], value: Expr) -> Answer {
        let twins = conditions
            .iter()
            .filter(|condition| condition.has_secret)
            .map(|&condition| twin(condition));
        let wanted = Expr::all(twins) & !value.equals(twin(value));
        let answer = self.solver.find(conditions, wanted);
        let counts = conditions
            .iter()
            .flat_map(|condition| condition.nodes())
            .filter(|node| node.op == Op::First);
        let is_short = Expr::all(counts.map(|count| count.below(Expr::word(EXACT_TURNS + 1))));
        match answer {
            Answer::Yes(_)
                if is_short.value().is_none()
                    && let short @ Answer::Yes(_) =
                        self.solver.find(conditions, wanted & is_short) =>
            {
                short
            }
            answer => answer,
        }
    }
}

fn as_kind(node: Expr, kind: Kind, args: &[Expr]) -> Expr {
    match node.op {
        Op::Read(source) => Expr::plain(Op::Read(Source { kind, ..source }), node.width, args),
        Op::Variable { source, least, most } => {
            Expr::variable(Source { kind, ..source }, node.width, least, most)
        }
        _ => node.with_args(args),
    }
}

fn is_of_kind(node: Expr, kind: Kind) -> bool {
    node.source().is_some_and(|source| source.kind == kind)
}

/// The same in a run with another secret.
fn twin(of: Expr) -> Expr {
    of.rewrite(
        |node| node.has_secret,
        |node, args| {
            if is_of_kind(node, Kind::Secret) {
                as_kind(node, Kind::Twin, args)
            } else {
                node.with_args(args)
            }
        },
    )
}

/// With the twin's secrets in place of the first run's.
fn second_run(mut model: Model) -> Model {
    let values = Vec::from_iter(model.values.extract_if(|&node, _| is_of_kind(node, Kind::Twin)));
    model
        .values
        .extend(values.into_iter().map(|(node, value)| (as_kind(node, Kind::Secret, &[]), value)));
    let bytes = Vec::from_iter(model.bytes.extract_if(|(source, _), _| source.kind == Kind::Twin));
    model.bytes.extend(
        bytes.into_iter().map(|((source, offset), byte)| {
            ((Source { kind: Kind::Secret, ..source }, offset), byte)
        }),
    );
    model
}

fn differ(conditions: &[Expr], value: Expr, pair: &[Model; 2]) -> bool {
    let [one, other] = pair.each_ref().map(|model| {
        let mut evaluator = Evaluator::new(model);
        let seen = conditions
            .iter()
            .all(|&condition| evaluator.value_of(condition) == 1)
            .then(|| evaluator.value_of(value));
        seen.filter(|_| !evaluator.has_given_up())
    });
    one.zip(other).is_some_and(|(one, other)| one != other)
}

fn at_random(conditions: &[Expr], witness: &Model, value: Expr) -> Option<[Model; 2]> {
    let (first, mut rng) =
        (witness.clone().with_true_turns(), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut evaluator = Evaluator::new(&first);
    evaluator.value_of(value);
    let variables: Vec<_> = value
        .nodes()
        .into_iter()
        .filter(|&node| is_of_kind(node, Kind::Secret) && node.args.is_empty())
        .collect();
    (0..RANDOM_TRIES).find_map(|_| {
        let mut second = first.clone();
        second.values.extend(
            variables
                .iter()
                .map(|&variable| (variable, rng.random::<u64>() & mask(variable.width))),
        );
        second.bytes.extend(
            evaluator
                .touched
                .iter()
                .filter(|(source, _)| source.kind == Kind::Secret)
                .map(|&byte| (byte, rng.random())),
        );
        Some([first.clone(), second]).filter(|pair| differ(conditions, value, pair))
    })
}

/// The inputs that go into `read`.
fn describe(world: &World<'_>, read: &[Expr], pair: &[Model; 2]) -> [Inputs; 2] {
    let mut touched = BTreeMap::<usize, Vec<u64>>::new();
    for model in pair {
        let mut evaluator = Evaluator::new(model);
        read.iter().for_each(|&expr| _ = evaluator.value_of(expr));
        evaluator
            .touched
            .iter()
            .for_each(|(source, offset)| touched.entry(source.id).or_default().push(*offset));
    }
    let variables: Vec<_> = read
        .iter()
        .flat_map(|expr| expr.nodes())
        .filter(|&node| {
            node.args.is_empty()
                && (is_of_kind(node, Kind::Public) || is_of_kind(node, Kind::Secret))
        })
        .collect();
    pair.each_ref().map(|model| {
        let number = |&variable: &Expr| match (
            &world.variables[variable.source()?.id],
            model.value_of(variable),
        ) {
            (Variable::Number { name, sign }, value) if sign.is_signed() => {
                Some((name.clone(), to_signed(value, variable.width).to_string()))
            }
            (Variable::Number { name, .. }, value) => Some((name.clone(), value.to_string())),
            (&Variable::IsNull(id), value) => {
                (value == 1).then(|| (world.describe(id).replace('`', ""), "null".to_owned()))
            }
        };
        let object = |(&id, offsets): (&usize, &Vec<u64>)| {
            let (byte, last) = (
                |offset| format!("{:02x}", model.byte(world.source(id), offset)),
                offsets.iter().max().copied().unwrap_or(0),
            );
            let bytes = if last < MAX_SHOWN_BYTES {
                format!("hex {}", String::from_iter((0..=last).map(byte)))
            } else {
                let offsets = std::collections::BTreeSet::from_iter(offsets)
                    .into_iter()
                    .take(MAX_SHOWN_BYTES as usize);
                Vec::from_iter(
                    offsets.map(|&offset| format!("[{}]={}", offset as i64, byte(offset))),
                )
                .join(" ")
            };
            (world.describe(id).replace('`', ""), bytes)
        };
        variables.iter().filter_map(number).chain(touched.iter().map(object)).collect()
    })
}
