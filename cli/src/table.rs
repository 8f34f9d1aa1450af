//! Aligned columns, printed a batch of rows at a time.

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use crate::output::Output;
use crate::text::escape;

/// A later batch can widen a column but never narrows it, so a long listing need not be held whole.
#[derive(Default)]
pub(crate) struct Table {
    header: Option<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    pub(crate) fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let header = header.into_iter().map(|name| name.as_ref().to_uppercase()).collect();
        Self { header: Some(header), widths: Vec::new() }
    }

    /// The header comes with the first row.
    pub(crate) fn print(
        &mut self,
        out: &mut Output,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
    ) -> Result<()> {
        let mut rows: Vec<Vec<_>> = rows
            .into_iter()
            .map(|row| row.into_iter().map(|cell| escape(&cell)).collect())
            .collect();
        if let Some(header) = self.header.take_if(|_| !rows.is_empty()) {
            rows.insert(0, header);
        }
        for row in &rows {
            self.widths.resize(row.len().max(self.widths.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        out.lines(rows.iter().map(|row| self.line(row)))
    }

    fn line(&self, row: &[String]) -> String {
        let (mut line, mut gap) = (String::new(), 0);
        for (cell, width) in row.iter().zip(&self.widths) {
            if !cell.is_empty() {
                line += &" ".repeat(std::mem::take(&mut gap));
                line += cell;
            }
            gap += width - cell.width() + 2;
        }
        line
    }
}
