//! Reports that need a new measurement. Each displays as a table, and serialises as JSON.

mod check;
mod explain;

pub use check::Check;
pub use explain::Explanation;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
