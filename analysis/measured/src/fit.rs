//! The formulas of one leaf: the fewest variables that explain the cost.

use std::collections::{BTreeMap, HashSet};

use concord_analysis_interface::{
    Cost, Growth, Input, Inputs, Leaf, Metric, Variable, is_in_runtime, percentile, rounded,
};
use concord_pass_interface::Event;

use crate::least_squares::{LeastSquares, Solution};
use crate::{Sample, relative_error};

/// A scan of LevelDB has about seven independent causes. With fewer variables, some stand in for
/// others, and the formula fails once the server's state has changed.
const MAX_VARIABLES: usize = 8;
/// The formula with the least *loss* is chosen. That is the logarithm of its error, plus a penalty
/// such as this one for each term. So a counter must cut the error by about a fifth. A field's
/// penalty is less, because a caller knows its value.
const COUNTER_LOSS: f64 = 0.2;
const CONSTANT_LOSS: f64 = 0.1;
/// Code without loops never costs this much, in any metric. A constant or a counter's coefficient
/// this large hides loops that were correlated with it in these samples, and may not be on other
/// data. So it must cut the error to a third.
const LARGE_COST: f64 = 20_000.0;
const LARGE_COST_LOSS: f64 = 1.1;
const FIELD_LOSS: f64 = 0.05;
/// A spurious square extrapolates worst of all terms, so a square must cut the error to a fifth.
const SQUARE_LOSS: f64 = 1.6;
const USED_LOSS: f64 = 0.02;
/// A formula in fields alone is preferred if its error is at most this, and at most a tenth of a
/// constant's.
const FIELDS_ERROR: f64 = 0.03;
/// Up to this share of the requests may be left out of a fit, if their errors exceed
/// `OUTLIER_FACTOR` times the median.
const MAX_OUTLIER_SHARE: f64 = 0.02;
const OUTLIER_FACTOR: f64 = 8.0;
/// A formula is scaled if the median request's cost differs from it by more than this share.
const MAX_BIAS: f64 = 0.05;
/// Within the range that was seen, no term may exceed the dearest request's cost by more than this
/// factor. Otherwise a counter that is usually 1, and rarely large, could stand in for a constant.
const MAX_OVERSHOOT: f64 = 2.0;
const REWEIGHTINGS: usize = 4;
/// A loop with the same count in every sample is credited with the constant cost, if the count is
/// at least this and was not fixed at compile time.
const LONG_LOOP: f64 = 256.0;

/// The inputs that formulas may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Candidates {
    All,
    Counters,
    Fields,
}

#[derive(Clone)]
struct Column {
    /// `None` for the constant.
    term: Option<(Input, Growth)>,
    values: Vec<f64>,
    /// Whether another metric's formula has it already.
    is_used: bool,
}

impl Column {
    fn loss(&self) -> f64 {
        match self.term {
            _ if self.is_used => USED_LOSS,
            None => CONSTANT_LOSS,
            Some((Input::Count(_), _)) => COUNTER_LOSS,
            Some((_, Growth::Linear)) => FIELD_LOSS,
            Some((_, Growth::NLogN)) => 2.0 * FIELD_LOSS,
            Some((_, Growth::Quadratic)) => SQUARE_LOSS,
        }
    }

    fn varies(&self) -> bool {
        self.values.iter().any(|&value| value != self.values[0])
    }
}

/// A formula for one metric.
pub(crate) struct Fit {
    constant: f64,
    terms: Vec<((Input, Growth), f64)>,
    pub(crate) loss: f64,
    candidates: Candidates,
}

impl Fit {
    /// At least one of `all` has a cost in `metric`. They include the held-out samples.
    pub(crate) fn new(all: &[&Sample], metric: Metric, candidates: Candidates) -> Self {
        let samples = &fitted(all, metric);
        let fields =
            if candidates == Candidates::Counters { Vec::new() } else { field_columns(samples) };
        let counters =
            if candidates == Candidates::Fields { Vec::new() } else { counter_columns(samples) };
        let (counters, steady): (Vec<_>, _) = counters.into_iter().partition(Column::varies);
        let mut fit = Self::choose(
            all,
            metric,
            fields.into_iter().filter(Column::varies).chain(counters),
            MAX_VARIABLES,
            candidates,
        );
        // In these samples, a loop whose count never varies looks like a constant. Credit it with
        // that cost, so that the formula holds for a workload in which it does vary.
        let is_long_loop = |column: &Column| {
            matches!(&column.term, Some((Input::Count(site), _)) if matches!(site.event, Event::Turn { .. }))
                && column.values[0] >= LONG_LOOP
        };
        let longest = steady
            .into_iter()
            .filter(is_long_loop)
            .min_by(|one, other| other.values[0].total_cmp(&one.values[0]));
        if let Some(Column { term: Some(term), values, .. }) = longest
            && fit.terms.len() < MAX_VARIABLES
            && samples.iter().all(|sample| sample.costs[&metric] < 2.0 * fit.constant)
        {
            fit.terms.push((term, std::mem::take(&mut fit.constant) / values[0]));
        }
        fit
    }

    /// The best formula of which no term overshoots. The columns are those of the fitted samples.
    fn choose(
        all: &[&Sample],
        metric: Metric,
        columns: impl Iterator<Item = Column>,
        most: usize,
        candidates: Candidates,
    ) -> Self {
        let (samples, mut columns) = (fitted(all, metric), Vec::from_iter(columns));
        let measured = || all.iter().filter_map(|&sample| Some((sample, sample.cost(metric)?)));
        let limit = MAX_OVERSHOOT * measured().map(|(_, cost)| cost).fold(0.0, f64::max);
        let overshoots = |((input, growth), times): &&((Input, Growth), f64)| {
            let mut values = measured().filter_map(|(sample, _)| sample.number(input));
            values.any(|value| times * growth.of(value) > limit)
        };
        loop {
            let fit = Self::solve(&samples, metric, columns.iter().cloned(), most, candidates);
            let Some((term, _)) = fit.terms.iter().find(overshoots) else { return fit };
            columns.retain(|column| column.term.as_ref() != Some(term));
        }
    }

    fn solve(
        samples: &[&Sample],
        metric: Metric,
        columns: impl Iterator<Item = Column>,
        most: usize,
        candidates: Candidates,
    ) -> Self {
        let mut columns: Vec<_> =
            [Column { term: None, values: vec![1.0; samples.len()], is_used: false }]
                .into_iter()
                .chain(columns)
                .collect();
        // Among identical columns keep the first, which has the best name.
        let mut seen = HashSet::new();
        columns.retain(|column| {
            seen.insert(Vec::from_iter(column.values.iter().map(|value| value.to_bits())))
        });
        let costs: Vec<_> = samples.iter().map(|sample| sample.costs[&metric]).collect();
        let noise = noise(metric, &costs);
        let solve = |weights: &[f64]| {
            let problem =
                LeastSquares::new(columns.iter().map(|column| &column.values[..]), &costs, weights);
            let (solution, loss) = best_solution(&problem, &columns, noise, most);
            let terms = || solution.chosen.iter().zip(&solution.coefficients);
            let predicted = |row: usize| {
                terms().map(|(&column, factor)| factor * columns[column].values[row]).sum()
            };
            let errors: Vec<_> =
                (0..costs.len()).map(|row| relative_error(predicted(row), costs[row])).collect();
            (errors, solution, loss)
        };

        let (mut errors, mut solution, mut loss) = solve(&vec![1.0; costs.len()]);
        let level =
            |level| percentile(errors.iter().map(|&error| (error, 1.0)), level).unwrap_or_default();
        let limit =
            level(100.0 * (1.0 - MAX_OUTLIER_SHARE)).max(OUTLIER_FACTOR * level(50.0).max(noise));
        if metric.is_timed() || candidates == Candidates::Fields {
            // Caches and the kernel give times a long tail, and so does the server's state to a cost
            // in fields. Reweighting by the errors moves the fit from the mean towards the median.
            for _ in 0..REWEIGHTINGS {
                (errors, solution, _) =
                    solve(&Vec::from_iter(errors.iter().map(|error| error.max(noise).powf(-0.5))));
            }
        } else if errors.iter().any(|&error| error > limit) {
            (_, solution, loss) =
                solve(&Vec::from_iter(errors.iter().map(|&error| f64::from(error <= limit))));
        }

        let mut fit = Self { constant: 0.0, terms: Vec::new(), loss, candidates };
        for (&column, coefficient) in solution.chosen.iter().zip(solution.coefficients) {
            match &columns[column].term {
                Some(term) => fit.terms.push((term.clone(), coefficient)),
                None => fit.constant = coefficient,
            }
        }
        fit.terms.sort_by(|one, other| one.0.0.cmp(&other.0.0));
        // Relative errors favour a low value where costs differ widely.
        let ratio = |(sample, cost): (&&Sample, &f64)| {
            let term = |((input, growth), times): &((Input, Growth), f64)| {
                Some(times * growth.of(sample.number(input)?))
            };
            Some((cost / (fit.constant + fit.terms.iter().map(term).sum::<Option<f64>>()?), 1.0))
        };
        let median = percentile(samples.iter().zip(&costs).filter_map(ratio), 50.0);
        if let Some(median) =
            median.filter(|median| median.is_finite() && (median - 1.0).abs() > MAX_BIAS)
        {
            fit.constant *= median;
            fit.terms.iter_mut().for_each(|term| term.1 *= median);
        }
        fit
    }

    /// Fits the other metrics with the same variables. Time also depends on cache misses, so it may
    /// add variables up to the limit. `samples` include the held-out ones.
    pub(crate) fn into_leaf(mut self, samples: &[&Sample], own_metric: Metric) -> Leaf {
        let mut fits = BTreeMap::new();
        for metric in Metric::MEASURED.into_iter().filter(|&metric| metric != own_metric) {
            let room = MAX_VARIABLES - self.terms.len();
            // If the request's fields alone explain the cost, only waits may add a variable.
            let has_counters =
                self.terms.iter().any(|((input, _), _)| matches!(input, Input::Count(_)));
            if samples.iter().any(|sample| sample.cost(metric).is_some()) {
                fits.insert(
                    metric,
                    self.for_another(
                        samples,
                        metric,
                        if metric == Metric::Time && has_counters || metric == Metric::Latency {
                            room
                        } else {
                            0
                        },
                    ),
                );
            }
        }
        for (term, _) in fits.values().flat_map(|fit| &fit.terms) {
            if self.terms.iter().all(|(own, _)| own != term) {
                self.terms.push((term.clone(), 0.0));
            }
        }
        let variable = |((input, growth), _): &((Input, Growth), f64)| {
            let values: Vec<_> = samples.iter().filter_map(|sample| sample.number(input)).collect();
            let (least, most) = (
                values.iter().min().copied().unwrap_or(0),
                values.iter().max().copied().unwrap_or(0),
            );
            let mean =
                values.iter().map(|&value| growth.of(value)).sum::<f64>() / values.len() as f64;
            Variable { input: input.clone(), growth: *growth, least, most, mean: rounded(mean, 6) }
        };
        let cost = |metric| {
            let fit = if metric == own_metric { &self } else { fits.get(&metric)? };
            let coefficient = |(term, _): &(_, f64)| {
                fit.terms.iter().find(|own| own.0 == *term).map_or(0.0, |own| rounded(own.1, 4))
            };
            let costs = samples.iter().filter_map(|sample| sample.cost(metric));
            let (least, most) = (costs.clone().fold(f64::MAX, f64::min), costs.fold(0.0, f64::max));
            let coefficients = self.terms.iter().map(coefficient).collect();
            Some((
                metric,
                Cost {
                    constant: fit.constant.round(),
                    coefficients,
                    least,
                    most,
                    error: None,
                    spread: None,
                    uncertainty: 0,
                },
            ))
        };
        Leaf {
            samples: samples.iter().filter(|sample| sample.cost(own_metric).is_some()).count(),
            variables: self.terms.iter().map(variable).collect(),
            costs: Metric::MEASURED.into_iter().filter_map(cost).collect(),
            waits: Vec::new(),
        }
    }

    fn for_another(&self, all: &[&Sample], metric: Metric, room: usize) -> Self {
        let samples = &fitted(all, metric);
        let used = self.terms.iter().filter_map(|(term, _)| {
            Some(Column { is_used: true, ..column(samples, term.clone())? })
        });
        let (varying, steady): (Vec<_>, Vec<_>) = used.partition(Column::varies);
        let mut new = if metric == Metric::Latency && self.candidates != Candidates::Counters {
            field_columns(samples)
        } else {
            Vec::new()
        };
        if room > 0 && self.candidates != Candidates::Fields {
            new.extend(counter_columns(samples));
        }
        let mut fit = Self::choose(
            all,
            metric,
            varying.into_iter().chain(new.into_iter().filter(Column::varies)),
            room,
            self.candidates,
        );
        if let Some(Column { term: Some(term), values, .. }) =
            steady.into_iter().find(|column| column.values[0] >= LONG_LOOP)
        {
            fit.terms.push((term, std::mem::take(&mut fit.constant) / values[0]));
        }
        fit
    }
}

/// The samples that a formula for `metric` is fitted on. If all happen to be held out, they serve anyway.
pub(crate) fn fitted<'a>(samples: &[&'a Sample], metric: Metric) -> Vec<&'a Sample> {
    let measured = samples.iter().copied().filter(|sample| sample.cost(metric).is_some());
    let (held_out, others): (Vec<_>, Vec<_>) = measured.partition(|sample| sample.is_held_out);
    if others.is_empty() { held_out } else { others }
}

/// An error below this is not worth another variable.
fn noise(metric: Metric, costs: &[f64]) -> f64 {
    let least = costs.iter().copied().fold(f64::MAX, f64::min);
    // Allow for about 50 instructions, a branch or two, which matter less in an expensive request.
    if metric.is_timed() { 0.02 } else { (50.0 / least).clamp(0.001, 0.012) }
}

/// The solution with the least loss, and that loss. The first column is the constant. At most
/// `most` of the chosen columns may be ones that no other metric uses yet.
fn best_solution(
    problem: &LeastSquares,
    columns: &[Column],
    noise: f64,
    most: usize,
) -> (Solution, f64) {
    let is_allowed = |chosen: &[usize]| {
        let terms = || chosen.iter().filter_map(|&column| columns[column].term.as_ref());
        let is_new = |&&column: &&usize| column > 0 && !columns[column].is_used;
        // Two non-linear terms in one input could fit almost any samples, and would extrapolate
        // badly.
        let curves = |input: &Input| {
            terms().filter(|term| term.0 == *input && term.1 != Growth::Linear).count()
        };
        chosen.iter().filter(is_new).count() <= most
            && terms().all(|term| term.1 == Growth::Linear || curves(&term.0) == 1)
    };
    let best = |candidates: &[usize], noise: f64| {
        let loss = |solution: &Solution| {
            let is_large = |(&column, &factor): (&usize, &f64)| {
                factor > LARGE_COST
                    && matches!(columns[column].term, None | Some((Input::Count(_), _)))
            };
            let hides_loops = solution.chosen.iter().zip(&solution.coefficients).any(is_large);
            solution.error.max(noise).ln()
                + f64::from(hides_loops) * LARGE_COST_LOSS
                + solution.chosen.iter().map(|&column| columns[column].loss()).sum::<f64>()
        };
        let solutions = [&[0][..], &[]]
            .into_iter()
            .flat_map(|given| problem.subsets(given, candidates, MAX_VARIABLES, &is_allowed));
        let best = solutions
            .min_by(|one, other| loss(one).total_cmp(&loss(other)))
            .expect("a constant always fits");
        let loss = loss(&best);
        (best, loss)
    };
    let all = Vec::from_iter(1..columns.len());
    let fields: Vec<_> = all
        .iter()
        .copied()
        .filter(|&column| !matches!(columns[column].term, Some((Input::Count(_), _))))
        .collect();
    let ((constant, _), (of_fields, _)) = (best(&[], noise), best(&fields, noise));
    if of_fields.error <= FIELDS_ERROR && of_fields.error <= constant.error / 10.0 {
        return (of_fields, noise.ln() + CONSTANT_LOSS + FIELD_LOSS);
    }
    best(&all, noise)
}

fn column(samples: &[&Sample], (input, growth): (Input, Growth)) -> Option<Column> {
    let values = samples
        .iter()
        .map(|sample| Some(growth.of(sample.number(&input)?)))
        .collect::<Option<_>>()?;
    Some(Column { term: Some((input, growth)), values, is_used: false })
}

fn field_columns(samples: &[&Sample]) -> Vec<Column> {
    let terms = |(input, _): &(Input, _)| {
        [Growth::Linear, Growth::NLogN, Growth::Quadratic].map(|growth| (input.clone(), growth))
    };
    samples[0].fields.iter().flat_map(terms).filter_map(|term| column(samples, term)).collect()
}

/// A column for each site, with loops before functions. The samples come from one run, so they
/// number their sites alike. The runtime's own sites would mean nothing to the reader.
fn counter_columns(samples: &[&Sample]) -> Vec<Column> {
    let mut columns = BTreeMap::new();
    for (row, sample) in samples.iter().enumerate() {
        for &(site, count) in &sample.counts {
            columns.entry(site).or_insert_with(|| vec![0.0; samples.len()])[row] = count as f64;
        }
    }
    let term = |site: usize| Some((Input::Count(samples[0].sites[site].clone()), Growth::Linear));
    columns
        .into_iter()
        .filter(|&(site, _)| !is_in_runtime(&samples[0].sites[site]))
        .map(|(site, values)| Column { term: term(site), values, is_used: false })
        .collect()
}

#[cfg(test)]
mod tests {
    use concord_pass_interface::Site;

    use super::*;

    #[test]
    fn a_large_constant_is_replaced_by_the_loop_that_causes_it() {
        let counter = |name: &str, values: Vec<f64>| {
            let site = Site {
                event: Event::Entry,
                function: name.to_owned(),
                file: String::new(),
                line: 0,
            };
            Column { term: Some((Input::Count(site), Growth::Linear)), values, is_used: false }
        };
        let (steady, varying): (Vec<_>, Vec<_>) =
            (0..40).map(|row| (f64::from(15_000 + row % 3), f64::from(500 * row))).unzip();
        let costs: Vec<_> = steady
            .iter()
            .zip(&varying)
            .map(|(steady, varying)| 60.0 * steady + 100.0 * varying)
            .collect();
        let columns = [
            Column { term: None, values: vec![1.0; 40], is_used: false },
            counter("steady", steady),
            counter("varying", varying),
        ];
        let problem =
            LeastSquares::new(columns.iter().map(|column| &column.values[..]), &costs, &[1.0; 40]);
        let mut chosen = best_solution(&problem, &columns, 0.003, MAX_VARIABLES).0.chosen;
        chosen.sort_unstable();
        assert_eq!(chosen, [1, 2]);
    }

    #[test]
    fn a_counter_that_is_rarely_large_does_not_stand_in_for_a_constant() {
        let site =
            Site { event: Event::Entry, function: "add".to_owned(), file: String::new(), line: 0 };
        let sites: std::rc::Rc<[Site]> = [site].into();
        let sample = |count: u64, time: f64, is_held_out| Sample {
            class: 0,
            weight: 1.0,
            is_held_out,
            costs: [(Metric::Time, time)].into(),
            waits: Vec::new(),
            fields: Vec::new(),
            counts: vec![(0, count)],
            sites: sites.clone(),
        };
        let mut samples = Vec::from_iter(
            (0..60).map(|row| sample(1 + row % 2, 1_000.0 * (1 + row % 2) as f64, false)),
        );
        let terms = |samples: &[Sample]| {
            Fit::new(&Vec::from_iter(samples), Metric::Time, Candidates::All).terms.len()
        };
        assert_eq!(terms(&samples), 1);
        samples.push(sample(200, 9_000.0, true));
        assert_eq!(terms(&samples), 0);
    }
}
