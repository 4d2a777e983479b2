//! A result that is updated, as a table on the terminal that is redrawn in place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ::console::{Term, truncate_str};
use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{OwnedRow, RowConverter, SortField};
use arrow::util::display::FormatOptions;
use datafusion::config::FormatOptions as DisplayConfig;
use datafusion_cli::print_options::MaxRows;
use fluss_core::error::Result;
use fluss_core::source::RowKind;
use fluss_sql::Output;
use futures::StreamExt;

use crate::console::{self, Stop};
use crate::printer::{live_rows, rule};
use crate::signals::Listener;

const FRAME: Duration = Duration::from_millis(100);
/// The lines of a frame beside its rows, and one for the cursor.
const MARGIN: usize = 6;

pub(crate) struct Board {
    /// The result's columns, without `__row_kind`.
    schema: SchemaRef,
    /// The columns that rows are sorted by: those of the query's order, and then all.
    columns: Vec<usize>,
    converter: RowConverter,
    rows: BTreeMap<OwnedRow, usize>,
    count: usize,
    most: usize,
    display: DisplayConfig,
    widths: Vec<usize>,
}

impl Board {
    pub(crate) fn new(
        changes: &Schema,
        order: &[(usize, SortOptions)],
        max_rows: MaxRows,
        display: DisplayConfig,
    ) -> Result<Self> {
        let schema = Arc::new(Schema::new(&changes.fields()[..changes.fields().len() - 1]));
        let all = (0..schema.fields().len()).map(|column| (column, SortOptions::default()));
        let field = |(column, options): (usize, _)| {
            (column, SortField::new_with_options(schema.field(column).data_type().clone(), options))
        };
        let (columns, fields) = order.iter().copied().chain(all).map(field).unzip();
        let most = if let MaxRows::Limited(most) = max_rows { most } else { usize::MAX };
        Ok(Self {
            converter: RowConverter::new(fields)?,
            rows: BTreeMap::new(),
            count: 0,
            widths: Vec::new(),
            schema,
            columns,
            most,
            display,
        })
    }

    fn apply(&mut self, changes: &RecordBatch) -> Result<()> {
        let rows = self.converter.convert_columns(changes.project(&self.columns)?.columns())?;
        for (row, kind) in
            rows.iter().zip(RowKind::from_column(changes.column(changes.num_columns() - 1))?)
        {
            let row = row.owned();
            let before = self.rows.remove(&row).unwrap_or(0);
            let after = if kind.adds() { before + 1 } else { before.saturating_sub(1) };
            self.count = self.count + after - before;
            self.rows.extend((after > 0).then_some((row, after)));
        }
        Ok(())
    }

    /// The table, with as many of its first rows as fit in `height` lines.
    fn frame(&mut self, height: usize) -> Result<String> {
        let shown = self.count.min(self.most).min(height.saturating_sub(MARGIN));
        let rows = self.rows.iter().flat_map(|(row, count)| std::iter::repeat_n(row.row(), *count));
        let columns = self.converter.convert_rows(rows.take(shown))?;
        let names = self.schema.fields().iter().map(|field| field.name());
        let batch = RecordBatch::try_from_iter(
            names.zip(columns[columns.len() - self.schema.fields().len()..].iter().cloned()),
        )?;
        self.widths.clear();
        let table = live_rows(&batch, &mut self.widths, &FormatOptions::try_from(&self.display)?)?;
        let cut =
            if shown < self.count { format!(", the first {shown} shown") } else { String::new() };
        Ok(format!(
            "{}{}{}{cut}\n",
            String::from_utf8_lossy(&table),
            rule(&self.widths),
            self.summary()
        ))
    }

    fn summary(&self) -> String {
        format!("{} row{}", self.count, if self.count == 1 { "" } else { "s" })
    }

    /// Replaces the last frame, which has `lines` lines, and counts those of the new one.
    fn draw(&mut self, lines: &mut usize) -> Result<(), Stop> {
        let (height, width) = Term::stdout().size();
        let frame = self.frame(height.into())?;
        let mut text = if *lines > 0 { format!("\x1b[{lines}A") } else { String::new() };
        // A line that wraps would throw the count off.
        text.extend(frame.lines().map(|line| {
            format!("\r{}\x1b[K\n", truncate_str(line, usize::from(width).saturating_sub(1), "…"))
        }));
        *lines = frame.lines().count();
        console::print(text + "\x1b[J")
    }

    /// Keeps the table current until the query ends or is interrupted, and returns a summary.
    pub(crate) async fn show(
        mut self,
        output: &mut Output,
        interrupts: &mut Listener,
    ) -> Result<String, Stop> {
        let (mut frames, mut lines, mut has_changed) = (tokio::time::interval(FRAME), 0, true);
        frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = interrupts.next() => return Err(Stop::Interrupted),
                _ = frames.tick(), if has_changed => {
                    self.draw(&mut lines)?;
                    has_changed = false;
                }
                next = output.next() => {
                    let Some(changes) = next.transpose()? else { return self.draw(&mut lines).map(|()| self.summary()) };
                    self.apply(&changes)?;
                    has_changed = true;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int32Array, StringArray};

    use super::*;

    #[test]
    fn frame_shows_the_present_rows_in_the_querys_order() {
        let columns: [(&str, ArrayRef); 3] = [
            ("k", Arc::new(StringArray::from(vec!["a", "b", "c", "a", "a", "c"]))),
            ("n", Arc::new(Int32Array::from(vec![1, 2, 3, 1, 10, 3]))),
            ("__row_kind", Arc::new(StringArray::from(vec!["+I", "+I", "+I", "-U", "+U", "-D"]))),
        ];
        let (changes, order) =
            (RecordBatch::try_from_iter(columns).unwrap(), [(1, SortOptions::default().desc())]);
        let mut board =
            Board::new(&changes.schema(), &order, MaxRows::Unlimited, DisplayConfig::default())
                .unwrap();
        board.apply(&changes).unwrap();
        assert_eq!(
            board.frame(24).unwrap(),
            "+---+----+\n| k | n  |\n+---+----+\n| a | 10 |\n| b | 2  |\n+---+----+\n2 rows\n"
        );
        assert!(board.frame(MARGIN + 1).unwrap().ends_with("2 rows, the first 1 shown\n"));
    }
}
