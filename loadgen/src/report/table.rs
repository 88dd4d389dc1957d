//! The look that all tables share.

use std::fmt;
use std::ops::Range;

use comfy_table::{CellAlignment, Table, presets};

use super::{Percentiles, Run, Unit, Verdict};

/// Writes a table whose `numeric` columns are aligned to the right.
pub(super) fn write(
    f: &mut fmt::Formatter<'_>,
    header: &[&str],
    numeric: Range<usize>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> fmt::Result {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(f, "{}", table.trim_fmt())
}

pub(super) fn percentile_cells(percentiles: Option<Percentiles>, unit: Unit) -> [String; 5] {
    match percentiles {
        Some(percentiles) => percentiles.figures().map(|figure| unit.show(figure)),
        None => ["-"; 5].map(str::to_owned),
    }
}

/// How `class` fared against its objectives, one a line.
pub(super) fn objective_cell(run: &Run, class: &str) -> String {
    let describe = |verdict: &Verdict| {
        let word = if verdict.met { "met" } else { "MISSED" };
        format!("{} {word} ({})", verdict.objective, verdict.unit.show(verdict.measured))
    };
    let verdicts = run.objectives.iter().filter(|verdict| verdict.class == class);
    verdicts.map(describe).collect::<Vec<_>>().join("\n")
}
