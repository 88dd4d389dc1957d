//! Choosing the few columns whose sum best gives the costs, with no negative coefficient.
//!
//! Errors are relative, so that cheap requests count as much as expensive ones.

use std::cell::OnceCell;

/// A column counts as linearly dependent on others if its residual is less than this share of it.
const INDEPENDENCE: f64 = 1e-9;
const MAX_SWAP_ROUNDS: usize = 6;
/// A greedy search can get stuck in a local optimum, so this many subsets of each size are kept.
const BEAM_WIDTH: usize = 6;

pub(crate) struct LeastSquares {
    /// Each row is divided by its cost and multiplied by its weight, so the vector to fit is that
    /// of the weights.
    columns: Vec<Vec<f64>>,
    sums: Vec<f64>,
    squares: Vec<f64>,
    /// Each column's dot products with all columns, computed on first use.
    products: Vec<OnceCell<Vec<f64>>>,
    /// The squared length of the vector to fit.
    total: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Solution {
    pub(crate) chosen: Vec<usize>,
    pub(crate) coefficients: Vec<f64>,
    /// The root mean square of the relative errors.
    pub(crate) error: f64,
}

impl LeastSquares {
    /// `weights` multiply the rows' errors.
    pub(crate) fn new<'a>(
        columns: impl Iterator<Item = &'a [f64]>,
        costs: &[f64],
        weights: &[f64],
    ) -> Self {
        let scaled = |column: &[f64]| {
            (0..costs.len()).map(|row| column[row] / costs[row] * weights[row]).collect()
        };
        let columns: Vec<Vec<_>> = columns.map(scaled).collect();
        Self {
            sums: columns.iter().map(|column| dot(column, weights)).collect(),
            squares: columns.iter().map(|column| dot(column, column)).collect(),
            products: vec![OnceCell::new(); columns.len()],
            total: dot(weights, weights),
            columns,
        }
    }

    /// The best few subsets of each size, by beam search. Each has all of `given`, and up to `most`
    /// of `candidates`.
    pub(crate) fn subsets(
        &self,
        given: &[usize],
        candidates: &[usize],
        most: usize,
        is_allowed: &dyn Fn(&[usize]) -> bool,
    ) -> Vec<Solution> {
        let extended = |base: &[usize]| -> Vec<Solution> {
            let new = candidates.iter().filter(|column| !base.contains(column));
            let subsets =
                new.map(|&column| [base, &[column]].concat()).filter(|chosen| is_allowed(chosen));
            subsets.filter_map(|chosen| self.solve(chosen)).collect()
        };
        let by_error = |one: &Solution, other: &Solution| one.error.total_cmp(&other.error);
        let (mut found, mut bases) =
            (Vec::from_iter(self.solve(given.to_vec())), vec![given.to_vec()]);
        for _ in 0..most {
            let mut beam: Vec<_> = bases.iter().flat_map(|base| extended(base)).collect();
            beam.sort_by(by_error);
            beam.dedup_by(|one, other| {
                one.chosen.iter().all(|column| other.chosen.contains(column))
            });
            beam.truncate(BEAM_WIDTH);
            let Some(best) = beam.first_mut() else { break };
            for _ in 0..MAX_SWAP_ROUNDS {
                let without = |index| [&best.chosen[..index], &best.chosen[index + 1..]].concat();
                let swapped = (given.len()..best.chosen.len())
                    .flat_map(|index| extended(&without(index)))
                    .min_by(by_error);
                let Some(better) = swapped.filter(|swapped| swapped.error < 0.999 * best.error)
                else {
                    break;
                };
                *best = better;
            }
            bases = beam.iter().map(|solution| solution.chosen.clone()).collect();
            found.extend(beam);
        }
        found
    }

    /// Solves the normal equations by Gauss-Jordan elimination. Products are taken from the earlier
    /// column, so trying a new last column computes none.
    fn solve(&self, chosen: Vec<usize>) -> Option<Solution> {
        let size = chosen.len();
        let product = |one: usize, other: usize| {
            let (earlier, later) = (chosen[one.min(other)], chosen[one.max(other)]);
            if one == other {
                return self.squares[earlier];
            }
            self.products[earlier].get_or_init(|| {
                self.columns.iter().map(|column| dot(column, &self.columns[earlier])).collect()
            })[later]
        };
        let equation = |row| {
            (0..size).map(|column| product(row, column)).chain([self.sums[chosen[row]]]).collect()
        };
        let mut equations: Vec<Vec<f64>> = (0..size).map(equation).collect();
        for pivot in 0..size {
            let known = equations[pivot].clone();
            if known[pivot] <= INDEPENDENCE * self.squares[chosen[pivot]] {
                return None;
            }
            for (_, equation) in equations.iter_mut().enumerate().filter(|&(row, _)| row != pivot) {
                let factor = equation[pivot] / known[pivot];
                equation.iter_mut().zip(&known).for_each(|(value, known)| *value -= factor * known);
            }
        }
        let coefficients: Vec<_> =
            (0..size).map(|row| equations[row][size] / equations[row][row]).collect();
        let explained: f64 = chosen
            .iter()
            .zip(&coefficients)
            .map(|(&column, coefficient)| coefficient * self.sums[column])
            .sum();
        let error = (1.0 - explained / self.total).max(0.0).sqrt();
        (size > 0 && coefficients.iter().all(|&coefficient| coefficient > 0.0))
            .then_some(Solution { chosen, coefficients, error })
    }
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}
