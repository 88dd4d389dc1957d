//! Questions that are asked of interfaces. Each answer displays as a table, and is also JSON.

mod check;
mod explain;

pub use check::Check;
pub use explain::Explanation;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
