//! Turns a result into text, batch by batch, in each output format.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::json::writer::{EncoderOptions, LineDelimited, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::config::FormatOptions as DisplayConfig;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use fluss_core::error::Result;

use crate::display::Display;

/// The text of one result. Only a table of a bounded result holds rows back.
pub(crate) struct Printer {
    schema: SchemaRef,
    layout: Layout,
    display: DisplayConfig,
    live: bool,
    rows: usize,
}

enum Layout {
    Separated {
        delimiter: u8,
        header_due: bool,
    },
    Json,
    JsonLines,
    Table {
        limit: usize,
        kept: Vec<RecordBatch>,
    },
    LiveTable {
        widths: Vec<usize>,
    },
    /// A line for each value. The text of a bounded result is held back for the pager.
    Records {
        limit: usize,
        kept: Vec<u8>,
    },
}

impl Printer {
    /// A `live` result may never end, so each row must be whole on the screen when it arrives.
    pub(crate) fn new(
        shell: &Display,
        schema: SchemaRef,
        live: bool,
        max_rows: MaxRows,
        display: DisplayConfig,
    ) -> Self {
        let layout = match (shell.format, max_rows) {
            (PrintFormat::Csv, _) => Layout::Separated { delimiter: b',', header_due: true },
            (PrintFormat::Tsv, _) => Layout::Separated { delimiter: b'\t', header_due: true },
            (PrintFormat::Json, _) => Layout::Json,
            (PrintFormat::NdJson, _) => Layout::JsonLines,
            (_, MaxRows::Limited(limit)) if shell.is_expanded && !live => {
                Layout::Records { limit, kept: Vec::new() }
            }
            _ if shell.is_expanded => Layout::Records { limit: usize::MAX, kept: Vec::new() },
            _ if live => Layout::LiveTable { widths: Vec::new() },
            (_, MaxRows::Limited(limit)) => Layout::Table { limit, kept: Vec::new() },
            (_, MaxRows::Unlimited) => Layout::Table { limit: usize::MAX, kept: Vec::new() },
        };
        Self { schema, layout, display, live, rows: 0 }
    }

    /// How many rows have arrived.
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// How many rows are shown, if that is not all of them.
    pub(crate) fn cut_at(&self) -> Option<usize> {
        match self.layout {
            Layout::Table { limit, .. } | Layout::Records { limit, .. } if self.rows > limit => {
                Some(limit)
            }
            _ => None,
        }
    }

    /// The text before any row: none for a bounded result, so that an early failure prints nothing.
    pub(crate) fn begin(&mut self) -> Result<Vec<u8>> {
        if self.live { self.header() } else { Ok(Vec::new()) }
    }

    /// The text for one more batch.
    pub(crate) fn push(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let before = self.rows;
        self.rows += batch.num_rows();
        if batch.num_rows() == 0 || batch.num_columns() == 0 {
            return Ok(Vec::new());
        }
        match &mut self.layout {
            Layout::Separated { delimiter, header_due } => {
                separated(batch, *delimiter, std::mem::take(header_due))
            }
            Layout::JsonLines => json_lines(batch),
            Layout::Json => {
                let lines = json_lines(batch)?;
                let mut text = Vec::with_capacity(lines.len() + batch.num_rows());
                let objects = lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
                for (index, object) in objects.enumerate() {
                    text.push(if before + index == 0 { b'[' } else { b',' });
                    text.extend_from_slice(object);
                    text.extend(self.live.then_some(b'\n'));
                }
                Ok(text)
            }
            Layout::Table { limit, kept } => {
                // One row past the limit makes the table end in dots.
                if before <= *limit {
                    kept.push(batch.clone());
                }
                Ok(Vec::new())
            }
            Layout::Records { limit, kept } => {
                let shown = batch.slice(0, batch.num_rows().min(limit.saturating_sub(before)));
                kept.extend(
                    records(&shown, before, &FormatOptions::try_from(&self.display)?)?.bytes(),
                );
                Ok(if self.live { std::mem::take(kept) } else { Vec::new() })
            }
            Layout::LiveTable { widths } => {
                live_rows(batch, widths, &FormatOptions::try_from(&self.display)?)
            }
        }
    }

    /// The text that closes the result.
    pub(crate) fn end(&mut self) -> Result<Vec<u8>> {
        if self.schema.fields().is_empty() {
            return Ok(Vec::new());
        }
        let mut text = self.header()?;
        match &self.layout {
            Layout::Json if self.rows == 0 => text.extend_from_slice(b"[]\n"),
            Layout::Json => text.extend_from_slice(b"]\n"),
            Layout::Table { limit, kept } => {
                let (schema, limit) = (Arc::clone(&self.schema), MaxRows::Limited(*limit));
                let table = PrintFormat::Table;
                table.print_batches(&mut text, schema, kept, limit, true, &self.display)?;
            }
            Layout::Records { kept, .. } => text.clone_from(kept),
            Layout::LiveTable { widths } if !widths.is_empty() => text = rule(widths).into_bytes(),
            _ => {}
        }
        Ok(text)
    }

    /// The text that closes a result that was cancelled. Rows held back are dropped.
    pub(crate) fn cancel(&mut self) -> Result<Vec<u8>> {
        if matches!(self.layout, Layout::Table { .. } | Layout::Records { .. }) {
            Ok(Vec::new())
        } else {
            self.end()
        }
    }

    /// The header line of CSV or TSV, unless it has been given out.
    fn header(&mut self) -> Result<Vec<u8>> {
        match &mut self.layout {
            Layout::Separated { delimiter, header_due } if *header_due => {
                *header_due = false;
                separated(&RecordBatch::new_empty(Arc::clone(&self.schema)), *delimiter, true)
            }
            _ => Ok(Vec::new()),
        }
    }
}

fn separated(batch: &RecordBatch, delimiter: u8, header: bool) -> Result<Vec<u8>> {
    let batch = with_text(batch, |field, _| field.data_type().is_nested())?;
    let mut text = Vec::new();
    let builder = arrow::csv::WriterBuilder::new().with_delimiter(delimiter).with_header(header);
    builder.build(&mut text).write(&batch)?;
    Ok(text)
}

fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    // JSON has no form for some values, such as a map whose keys are numbers.
    let options = EncoderOptions::default();
    let batch = with_text(batch, |field, array| make_encoder(field, array, &options).is_err())?;
    let builder = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(&batch)?;
    Ok(writer.into_inner())
}

/// The batch, with each column that `needs_text` picks turned into text.
fn with_text(
    batch: &RecordBatch,
    needs_text: impl Fn(&FieldRef, &dyn Array) -> bool,
) -> Result<RecordBatch> {
    let options = FormatOptions::default().with_null("NULL");
    let mut fields = batch.schema().fields().to_vec();
    let mut columns = batch.columns().to_vec();
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if needs_text(field, column.as_ref()) {
            let cells = cells(column.as_ref(), &options)?.into_iter().enumerate();
            let text: StringArray =
                cells.map(|(row, cell)| column.is_valid(row).then_some(cell)).collect();
            *field = Arc::new(Field::new(field.name().clone(), DataType::Utf8, true));
            *column = Arc::new(text) as ArrayRef;
        }
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

fn cells(array: &dyn Array, options: &FormatOptions<'_>) -> Result<Vec<String>> {
    let formatter = ArrayFormatter::try_new(array, options)?;
    (0..array.len()).map(|row| Ok(formatter.value(row).try_to_string()?)).collect()
}

/// Each row as a heading with its number, and a line for each column.
fn records(batch: &RecordBatch, before: usize, options: &FormatOptions<'_>) -> Result<String> {
    let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name()).collect();
    let width = names.iter().map(|name| console::measure_text_width(name)).max().unwrap_or(0);
    let columns = batch.columns().iter().map(|column| cells(column.as_ref(), options));
    let (columns, mut text) = (columns.collect::<Result<Vec<_>>>()?, String::new());
    for row in 0..batch.num_rows() {
        text += &format!("-[ RECORD {} ]-\n", before + row + 1);
        for (name, cells) in names.iter().zip(&columns) {
            let labels = [name.as_str()].into_iter().chain(std::iter::repeat(""));
            for (label, line) in labels.zip(cells[row].split('\n')) {
                text.extend([
                    &console::pad_str(label, width, console::Alignment::Left, None),
                    " | ",
                    line,
                    "\n",
                ]);
            }
        }
    }
    Ok(text)
}

/// Rows of a table that has no end. The first batch brings the header; columns only ever widen.
pub(crate) fn live_rows(
    batch: &RecordBatch,
    widths: &mut Vec<usize>,
    options: &FormatOptions<'_>,
) -> Result<Vec<u8>> {
    let first = widths.is_empty();
    widths.resize(batch.num_columns(), 0);
    let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
    let mut rows: Vec<Vec<String>> = vec![names.collect()];
    rows.resize(batch.num_rows() + 1, Vec::new());
    for column in batch.columns() {
        for (row, cell) in rows.iter_mut().skip(1).zip(cells(column.as_ref(), options)?) {
            row.push(cell.replace('\n', "\\n").replace('\r', "\\r"));
        }
    }
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    let mut text = if first { rule(widths) } else { String::new() };
    for (index, row) in rows.iter().enumerate().skip(usize::from(!first)) {
        for (width, cell) in widths.iter().zip(row) {
            // `format!` cannot pad to more than 65,535 characters.
            text.extend([
                "| ",
                cell.as_str(),
                " ".repeat(width - cell.chars().count() + 1).as_str(),
            ]);
        }
        text.push_str("|\n");
        if index == 0 {
            text.push_str(&rule(widths));
        }
    }
    Ok(text.into_bytes())
}

pub(crate) fn rule(widths: &[usize]) -> String {
    let dashes: Vec<String> = widths.iter().map(|width| "-".repeat(width + 2)).collect();
    format!("+{}+\n", dashes.join("+"))
}
