//! Percentiles and rounding, for the figures in an interface.

/// The percentile of pairs of a value and a weight. `level` is from 0 to 100.
pub fn percentile(values: impl IntoIterator<Item = (f64, f64)>, level: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut left = values.iter().map(|(_, weight)| weight).sum::<f64>() * level / 100.0;
    let reaches = |&&(_, weight): &&(f64, f64)| {
        left -= weight;
        left <= 0.0
    };
    values.iter().find(reaches).or(values.last()).map(|&(value, _)| value)
}

/// Rounds to `digits` significant digits.
pub fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().expect("a number reads back")
}
