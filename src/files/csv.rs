//! The records of a CSV file.

use std::borrow::Cow;
use std::io::{BufReader, Cursor, Read};

use csv::ByteRecord;
use fluss_core::error::{Error, Result};

use crate::inputs::{Input, unreadable};
use crate::layout::{Head, Layout, filled};
use crate::lines::{self, Lines};
use crate::options::{Options, extensions};
use crate::record::{Content, Flaw, Partition, Record, Visit, column_name, find, text_of};

const HEAD_BYTES: u64 = 256 << 10;

/// A last line. If it arrives inside a field, then a quote was left open, which the parser allows.
const END: &str = "\n\u{10ffff}";

/// The layout of a file, its first bytes after the lines to skip, and the rest.
pub(crate) fn start(
    input: &Input,
    options: &Options,
    expected: &[String],
) -> Result<(Layout, Vec<u8>, impl Read + use<>)> {
    let (mut text, mut head) = (BufReader::new(input.open(options)?), Vec::new());
    lines::skip(&mut text, options.skip.unwrap_or(0)).map_err(unreadable)?;
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    let usual = if extensions(&input.name).0 == "tsv" { b'\t' } else { b',' };
    Ok((Head { bytes: &head, options, usual, expected }.layout()?, head, text))
}

/// Without a header, the columns are the `expected` ones, if any are.
pub(crate) fn read(
    input: &Input,
    options: &Options,
    expected: &[String],
    partition: &Partition,
    visit: Visit,
) -> Result<()> {
    let keys: Vec<_> = partition.iter().map(|(key, _)| key).collect();
    let expected: &[_] =
        &expected.iter().filter(|name| find(name, &keys).is_none()).cloned().collect::<Vec<_>>();
    let (layout, mut head, rest) = start(input, options, expected)?;
    let above = options.skip.unwrap_or(0) as u64 + lines::count(&head[..layout.start]);
    head.drain(..layout.start);
    let (text, lines) = Lines::count(Cursor::new(head).chain(rest).chain(END.as_bytes()));
    let mut reader = options.reader(layout.delimiter).from_reader(text);
    let (mut record, mut columns) = (ByteRecord::new(), None::<Columns>);
    while reader.read_byte_record(&mut record).map_err(unreadable)? {
        let line = above + lines.before(reader.position().byte()) - lines::count(record.as_slice());
        if record.as_slice().ends_with(END.as_bytes()) {
            return Err(Error::invalid(format!(
                "line {line}: a quote is not closed. If quotes are ordinary characters in this file, add quote => ''."
            )));
        }
        if record.as_slice() == &END.as_bytes()[1..] {
            break;
        }
        let is_header = columns.is_none() && options.header;
        let columns = match &columns {
            Some(columns) => columns,
            None if is_header && filled(&record) == 0 => continue,
            None => {
                let first = Columns::of(&record, options, layout, expected);
                let first = first.map_err(|e| e.context(format_args!("line {line}")))?;
                columns.insert(first.with(partition))
            }
        };
        // A line of spaces is as blank as an empty one.
        if record.len() == 1 && columns.width > 1 && filled(&record) == 0 {
            continue;
        }
        let content = if is_header { Content::Header } else { columns.content(&record) };
        let text = || spelled(&record, layout.delimiter);
        if !visit(Record { names: &columns.names, line, content, text: &text })? {
            return Ok(());
        }
    }
    match columns {
        None if options.header => Err(Error::invalid(match above {
            0 => "the file is empty, and has not even a header",
            _ => "no header is left after the lines that are skipped",
        })),
        _ => Ok(()),
    }
}

struct Columns<'a> {
    options: &'a Options,
    layout: Layout,
    /// The file's own `width` columns, and then those that have `constants` from its folders.
    names: Vec<String>,
    width: usize,
    constants: Vec<Option<String>>,
    trims: bool,
}

impl<'a> Columns<'a> {
    fn of(
        first: &ByteRecord,
        options: &'a Options,
        layout: Layout,
        expected: &[String],
    ) -> Result<Self> {
        let mut names = Vec::new();
        for (at, field) in first.iter().enumerate().take(first.len().saturating_sub(layout.unused))
        {
            let text = if options.header { field } else { b"" };
            let name =
                column_name(at, text_of(text, options.encoding.is_some()).map_err(Error::invalid)?);
            if names.contains(&name) {
                return Err(Error::invalid(format!(
                    "the header names '{name}' twice. If this line is no header, add header => false."
                )));
            }
            names.push(name);
        }
        if !options.header && !expected.is_empty() {
            names = expected.to_vec();
        }
        // A header with a space after each delimiter shows that such spaces are no part of the values.
        let is_padded = options.header
            && names.len() > 1
            && first.iter().take(names.len()).skip(1).all(|name| name.starts_with(b" "));
        let (width, trims) = (names.len(), options.trim.unwrap_or(is_padded));
        Ok(Self { options, layout, names, width, constants: Vec::new(), trims })
    }

    fn with(mut self, partition: &Partition) -> Self {
        for (name, value) in partition {
            if find(name, &self.names).is_none() {
                self.names.push(name.clone());
                self.constants.push(value.clone());
            }
        }
        self
    }

    fn content<'r>(&'r self, record: &'r ByteRecord) -> Content<'r> {
        let (width, unused) = (self.width, self.layout.unused);
        if width > 1 && self.constants.is_empty() && filled(record) == 0 {
            return Content::Blank;
        }
        let has_unused = record.len() == width + unused
            && record.iter().skip(width).all(|field| field.trim_ascii().is_empty());
        if record.len() != width && !has_unused {
            let advice = match record.len() > width {
                true => "A field that holds the delimiter needs quotes, with no space before them",
                false => "Is the line part of the table, and is that its delimiter?",
            };
            let delimiter = self.layout.delimiter.escape_ascii();
            return Content::Flawed(Flaw::of_row(format!(
                "expected {width} fields separated by '{delimiter}', found {}. {advice}",
                record.len()
            )));
        }
        let field = |(bytes, name): (&'r [u8], &String)| {
            self.field(bytes).map_err(|reason| Flaw::of_column(name, reason))
        };
        let constants = self.constants.iter().map(|value| Ok(value.as_deref().map(Cow::Borrowed)));
        match record.iter().take(width).zip(&self.names).map(field).chain(constants).collect() {
            Ok(fields) => Content::Fields(fields),
            Err(flaw) => Content::Flawed(flaw),
        }
    }

    fn field<'r>(&self, bytes: &'r [u8]) -> Result<Option<Cow<'r, str>>, &'static str> {
        let whole = text_of(bytes, self.options.encoding.is_some())?;
        let text = if self.trims { whole.trim() } else { whole };
        if whole.starts_with(' ')
            && text.bytes().next().is_some_and(|it| Some(it) == self.options.quote)
        {
            return Err(
                "a space stands before its quote, so the quotes would become part of the value",
            );
        }
        Ok((text != self.options.null.as_deref().unwrap_or("")).then_some(text.into()))
    }
}

fn spelled(record: &ByteRecord, delimiter: u8) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    let bytes = writer.write_byte_record(record).ok().and_then(|()| writer.into_inner().ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).trim_end_matches('\n').to_owned()
}
