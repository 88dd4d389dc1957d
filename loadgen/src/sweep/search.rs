//! Which rate to try next. It knows nothing of servers, so tests drive it with a function.

use crate::Rate;
use crate::report::Phase;

/// Bisection stops when the lowest failing rate is within this factor of the highest passing one.
const RESOLUTION: f64 = 1.02;
/// How much lower the next rate is after a failed confirmation. It doubles each time.
const FIRST_STEP_DOWN: f64 = 0.03;
/// A long step down overshoots, so confirmations bisect back up: to within this factor, but at most
/// `MAX_STEPS_UP` times, since each is long.
const CONFIRMED_RESOLUTION: f64 = 1.04;
const MAX_STEPS_UP: usize = 2;
/// The shares of the found rate that are measured too, since a search spends its runs near the knee.
const CURVE: [f64; 3] = [0.15, 0.45, 0.8];

/// How a run went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grade {
    Pass,
    /// A failure that one stall of the machine could explain.
    NarrowFail,
    Fail,
}

/// The rates that a search may try.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bracket {
    pub(super) lowest: Rate,
    /// Where the server should saturate. It is only an estimate, so the search may pass it.
    pub(super) capacity: Rate,
    pub(super) highest: Rate,
}

/// The trial that follows those with these `grades`, or `None` if the search is over. The search is
/// rerun from its start each time, and stops at the first trial that has no grade yet.
pub(super) fn next_trial(
    bracket: Bracket,
    grades: impl IntoIterator<Item = Grade>,
) -> Option<(Rate, Phase)> {
    let mut grades = grades.into_iter();
    highest_passing(bracket, |rate, phase| grades.next().ok_or((rate, phase))).err()
}

/// The highest rate in `bracket` that `trial` passes in [`Phase::Confirm`], if any does.
fn highest_passing<E>(
    bracket: Bracket,
    mut trial: impl FnMut(Rate, Phase) -> Result<Grade, E>,
) -> Result<Option<Rate>, E> {
    let Some(rate) = bisect(bracket, &mut trial)? else { return Ok(None) };
    for lower in
        CURVE.map(|share| share * rate).into_iter().filter(|&lower| lower >= bracket.lowest.0)
    {
        trial(Rate(lower), Phase::Curve)?;
    }
    let holds = |rate| Ok(trial(Rate(rate), Phase::Confirm)? == Grade::Pass);
    Ok(confirm(rate, bracket.lowest.0, holds)?.map(Rate))
}

/// The highest rate up to `rate` that `holds`. One that has failed gets no second chance, nor does any above it.
fn confirm<E>(
    mut rate: f64,
    lowest: f64,
    mut holds: impl FnMut(f64) -> Result<bool, E>,
) -> Result<Option<f64>, E> {
    let (mut step, mut failed) = (FIRST_STEP_DOWN, rate);
    while !holds(rate)? {
        if rate <= lowest {
            return Ok(None);
        }
        failed = rate;
        rate = (rate * (1.0 - step)).max(lowest);
        step = (2.0 * step).min(0.5);
    }
    for _ in 0..MAX_STEPS_UP {
        if failed <= rate * CONFIRMED_RESOLUTION {
            break;
        }
        let middle = f64::sqrt(rate * failed);
        if holds(middle)? { rate = middle } else { failed = middle }
    }
    Ok(Some(rate))
}

fn bisect<E>(
    bracket: Bracket,
    trial: &mut impl FnMut(Rate, Phase) -> Result<Grade, E>,
) -> Result<Option<f64>, E> {
    let [lowest, capacity, highest] = [bracket.lowest.0, bracket.capacity.0, bracket.highest.0];
    let (mut passed, mut failed) = (None, None);
    loop {
        let rate = match (passed, failed) {
            (None, None) => capacity / 2.0,
            (None, Some(high)) if high > lowest => high / 2.0,
            (Some(low), None) if low >= highest => return Ok(passed),
            (Some(low), None) if low < capacity * 0.9 => low + capacity / 4.0,
            (Some(low), None) => low * 2.0,
            (Some(low), Some(high)) if high > low * RESOLUTION => f64::sqrt(low * high),
            _ => return Ok(passed),
        };
        let rate = rate.clamp(lowest, highest);
        let grade = match trial(Rate(rate), Phase::Search)? {
            Grade::NarrowFail => trial(Rate(rate), Phase::Repeat)?,
            grade => grade,
        };
        *(if grade == Grade::Pass { &mut passed } else { &mut failed }) = Some(rate);
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BRACKET: Bracket =
        Bracket { lowest: Rate(10.0), capacity: Rate(1_000.0), highest: Rate(9_000.0) };

    /// The result, and every trial made.
    fn search(mut grade: impl FnMut(f64, Phase) -> Grade) -> (Option<f64>, Vec<(f64, Phase)>) {
        let mut trials = Vec::new();
        let Ok(found) = highest_passing::<Infallible>(BRACKET, |rate, phase| {
            trials.push((rate.0, phase));
            Ok(grade(rate.0, phase))
        });
        (found.map(Rate::per_second), trials)
    }

    fn up_to(knee: f64, rate: f64) -> Grade {
        if rate <= knee { Grade::Pass } else { Grade::Fail }
    }

    #[test]
    fn one_stall_does_not_decide_the_result() {
        let (found, trials) = search(|rate, phase| match (rate, phase) {
            (500.0, Phase::Search) => Grade::NarrowFail,
            _ => up_to(800.0, rate),
        });
        assert_eq!(trials[..2], [(500.0, Phase::Search), (500.0, Phase::Repeat)]);
        assert!(found.unwrap() > 780.0);
    }

    #[test]
    fn a_rate_that_holds_only_briefly_is_stepped_down_and_then_back_up() {
        for (lasting, most_confirmations) in [(780.0, 2), (760.0, 4), (710.0, 6), (655.0, 6)] {
            let (found, trials) = search(|rate, phase| {
                up_to(if phase == Phase::Confirm { lasting } else { 800.0 }, rate)
            });
            assert!(
                (lasting / CONFIRMED_RESOLUTION..=lasting).contains(&found.unwrap()),
                "{trials:?}"
            );
            let confirmations = trials.iter().filter(|(_, phase)| *phase == Phase::Confirm);
            assert!(confirmations.count() <= most_confirmations, "{trials:?}");
        }
    }

    #[test]
    fn the_search_ends_at_the_edges_of_the_bracket() {
        assert_eq!(search(|_, _| Grade::Pass).0, Some(9_000.0));
        assert_eq!(search(|_, _| Grade::NarrowFail).0, None);
        let never_for_long =
            |rate, phase| up_to(if phase == Phase::Confirm { 0.0 } else { 800.0 }, rate);
        assert_eq!(search(never_for_long).0, None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_knee_is_found_in_few_trials(knee in prop_oneof![10.0..1_000.0, 1_000.0..9_000.0]) {
            let (found, trials) = search(|rate, _| up_to(knee, rate));
            prop_assert!((knee / RESOLUTION..=knee).contains(&found.unwrap()));
            let usual = (250.0..1_000.0).contains(&knee);
            let most = CURVE.len() + if usual { 9 } else { 14 };
            prop_assert!(trials.len() <= most, "{:?}", trials);
        }

        #[test]
        fn whatever_the_noise_only_a_confirmed_rate_is_given(
            grades in prop::collection::vec(0..3_usize, 80),
        ) {
            let mut grades =
                grades.into_iter().map(|n| [Grade::Pass, Grade::NarrowFail, Grade::Fail][n]);
            let (mut held, mut failed) = (None, f64::INFINITY);
            let (found, trials) = search(|rate, phase| {
                let grade = grades.next().expect("a search ends");
                match (phase, grade) {
                    (Phase::Confirm, Grade::Pass) => held = Some(rate),
                    (Phase::Confirm, _) => failed = failed.min(rate),
                    _ => {}
                }
                grade
            });
            prop_assert!(trials.iter().all(|(rate, _)| (10.0..=9_000.0).contains(rate)));
            prop_assert_eq!(found, held);
            prop_assert!(found.is_none_or(|rate| rate < failed));
        }
    }
}
