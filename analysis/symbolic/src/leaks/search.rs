//! Looks for two runs that differ in their secrets alone, and in what can be observed.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Channel;
use super::inputs::{MAX_SHOWN_BYTES, describe, is_of_kind};
use crate::explore::Explorer;
use crate::expr::{Assignment, Evaluator, Expr, Op, Source, SourceKind, Untracked, mask};
use crate::machine::{State, Stop};
use crate::solver::Answer;
use crate::summary::EXACT_TURNS;
use crate::world::USUAL_ADDRESSES;

/// This many random secrets are tried before the solver is asked, because it cannot invert a
/// cipher.
const RANDOM_TRIES: usize = 8;
/// The first leak settles the verdict, so the search for more gets only this long.
const TIME_AFTER_FIRST_LEAK: Duration = Duration::from_secs(3);

impl Explorer<'_> {
    /// Records a leak if two secrets give `value` different values. Containing a secret is not
    /// enough, as it may cancel out.
    pub(crate) fn look_for_leak(
        &mut self,
        state: &mut State,
        value: Expr,
        channel: Channel,
    ) -> Result<(), Stop> {
        let key = (state.site(&self.world), channel);
        if self.findings.leaks.contains_key(&key) {
            if channel == Channel::Branch {
                // This branch is already reported, so follow only the witness's side of it.
                let seen = value.equals(value.like(state.facts.witness.value_of(value)));
                state.facts.conditions.push(seen);
            }
            return Ok(());
        }
        let conditions = &state.facts.conditions;
        // Prefer small numbers and ordinary addresses: nobody can try an input with a length of
        // 2^63.
        let numbers = conditions.iter().flat_map(|condition| condition.nodes()).filter(|&node| {
            is_of_kind(node, SourceKind::Public) && node.args.is_empty() && node.width >= 32
        });
        let slides = conditions.iter().flat_map(|condition| condition.slides());
        let is_small = Expr::all(numbers.map(|number| number.below(number.like(MAX_SHOWN_BYTES))))
            & Expr::all(slides.map(|slide| slide.below(Expr::word(USUAL_ADDRESSES / 2))));
        let small =
            (!state.facts.witness.holds(is_small)).then(|| self.solver.find(conditions, is_small));
        let witness =
            if let Some(Answer::Sat(small)) = &small { small } else { &state.facts.witness };
        let pair = match at_random(conditions, witness, value) {
            Some(pair) => pair,
            None => match self.solve(conditions, value) {
                Answer::Sat(assignment) => {
                    [assignment.clone().with_true_turns(), second_run(assignment.with_true_turns())]
                }
                Answer::Unsat => return Ok(()),
                Answer::Unknown => Default::default(),
            },
        };
        match conditions.iter().find_map(|condition| condition.untracked) {
            Some(Untracked::InLoop(head)) => return Err(Stop::CannotSummarise(head)),
            None if differ(conditions, value, &pair) => {
                let read = [&conditions[..], &[value]].concat();
                self.findings.leaks.insert(key, describe(&self.world, &read, &pair));
                self.solver.shorten_deadline(TIME_AFTER_FIRST_LEAK);
            }
            _ => {
                let reason = self.at(
                    state,
                    format_args!(
                        "{channel} may depend on the secret, but no inputs were found that show it,"
                    ),
                );
                self.findings.unconfirmed.push(reason);
            }
        }
        Ok(())
    }

    /// Asks the solver for two runs that both meet `conditions`, and in which `value` differs.
    fn solve(&mut self, conditions: &[Expr], value: Expr) -> Answer {
        let second_conditions = conditions
            .iter()
            .filter(|condition| condition.has_secret)
            .map(|&condition| in_second_run(condition));
        let wanted = Expr::all(second_conditions) & !value.equals(in_second_run(value));
        let answer = self.solver.find(conditions, wanted);
        let counts = conditions
            .iter()
            .flat_map(|condition| condition.nodes())
            .filter(|node| node.op == Op::First);
        let is_short = Expr::all(counts.map(|count| count.below(Expr::word(EXACT_TURNS + 1))));
        match answer {
            Answer::Sat(_)
                if is_short.value().is_none()
                    && let short @ Answer::Sat(_) =
                        self.solver.find(conditions, wanted & is_short) =>
            {
                short
            }
            answer => answer,
        }
    }
}

fn as_kind(node: Expr, kind: SourceKind, args: &[Expr]) -> Expr {
    match node.op {
        Op::Read(source) => Expr::plain(Op::Read(Source { kind, ..source }), node.width, args),
        Op::Variable { source, least, most } => {
            Expr::variable(Source { kind, ..source }, node.width, least, most)
        }
        _ => node.with_args(args),
    }
}

/// The expression with the second run's secrets in place of the first's.
fn in_second_run(of: Expr) -> Expr {
    of.rewrite(
        |node| node.has_secret,
        |node, args| {
            if is_of_kind(node, SourceKind::Secret) {
                as_kind(node, SourceKind::SecondSecret, args)
            } else {
                node.with_args(args)
            }
        },
    )
}

/// The second run's input, from the solver's answer for both runs.
fn second_run(mut assignment: Assignment) -> Assignment {
    let values = Vec::from_iter(
        assignment.values.extract_if(|&node, _| is_of_kind(node, SourceKind::SecondSecret)),
    );
    assignment.values.extend(
        values.into_iter().map(|(node, value)| (as_kind(node, SourceKind::Secret, &[]), value)),
    );
    let bytes = Vec::from_iter(
        assignment.bytes.extract_if(|(source, _), _| source.kind == SourceKind::SecondSecret),
    );
    assignment.bytes.extend(bytes.into_iter().map(|((source, offset), byte)| {
        ((Source { kind: SourceKind::Secret, ..source }, offset), byte)
    }));
    assignment
}

fn differ(conditions: &[Expr], value: Expr, pair: &[Assignment; 2]) -> bool {
    let [one, other] = pair.each_ref().map(|assignment| {
        let mut evaluator = Evaluator::new(assignment);
        let seen = conditions
            .iter()
            .all(|&condition| evaluator.value_of(condition) == 1)
            .then(|| evaluator.value_of(value));
        seen.filter(|_| !evaluator.has_given_up())
    });
    one.zip(other).is_some_and(|(one, other)| one != other)
}

fn at_random(conditions: &[Expr], witness: &Assignment, value: Expr) -> Option<[Assignment; 2]> {
    let (first, mut rng) =
        (witness.clone().with_true_turns(), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut evaluator = Evaluator::new(&first);
    evaluator.value_of(value);
    let variables: Vec<_> = value
        .nodes()
        .into_iter()
        .filter(|&node| is_of_kind(node, SourceKind::Secret) && node.args.is_empty())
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
                .filter(|(source, _)| source.kind == SourceKind::Secret)
                .map(|&byte| (byte, rng.random())),
        );
        Some([first.clone(), second]).filter(|pair| differ(conditions, value, pair))
    })
}
