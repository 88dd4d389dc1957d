//! Tables for a terminal.

use std::fmt;
use std::ops::Range;

use comfy_table::{CellAlignment, presets};

/// Rows of cells under a header, which display as aligned text.
pub struct Table {
    /// The title of each column.
    pub header: Vec<&'static str>,
    /// The columns that are aligned to the right.
    pub numeric: Range<usize>,
    /// The cells of each row.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// The `numeric` columns are aligned to the right.
    pub fn new(
        header: &[&'static str],
        numeric: Range<usize>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self { header: header.to_vec(), numeric, rows: rows.into_iter().collect() }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(&self.header).add_rows(&self.rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.numeric.contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(f, "{}", table.trim_fmt())
    }
}
