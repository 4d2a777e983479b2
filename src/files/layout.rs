//! What the start of a CSV file tells: its delimiter, and where its header is.

use csv::ByteRecord;
use fluss_core::error::{Error, Result};

use crate::lines;
use crate::options::Options;
use crate::record::find;

/// The sniffer also tries spaces and slashes, which would split a column of names or of dates.
const DELIMITERS: [u8; 4] = *b",;\t|";
const RECORDS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) delimiter: u8,
    /// The offset of the header, or of the first row if there is none.
    pub(crate) start: usize,
    /// How many columns have no name and no value, as after a delimiter at the end of each line.
    pub(crate) unused: usize,
}

pub(crate) fn filled(record: &ByteRecord) -> usize {
    record.iter().filter(|field| !field.trim_ascii().is_empty()).count()
}

/// The start of a file.
pub(crate) struct Head<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) options: &'a Options,
    /// The delimiter that the file's extension stands for.
    pub(crate) usual: u8,
    /// Names that the header is expected to have.
    pub(crate) expected: &'a [String],
}

impl Head<'_> {
    pub(crate) fn layout(&self) -> Result<Layout> {
        let Options { delimiter, header, skip, .. } = *self.options;
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = *self.bytes {
            let rest = Head { bytes: &self.bytes[5..], ..*self };
            let delimiter = delimiter.unwrap_or(named);
            let layout = rest.starting(delimiter, &rest.records(delimiter));
            return Ok(Layout { start: layout.start + 5, ..layout });
        }
        if header && let Some(layout) = self.by_names() {
            return Ok(layout);
        }
        let delimiter = delimiter.unwrap_or_else(|| self.delimiter());
        let records = self.records(delimiter);
        let title = if header && skip.is_none() { self.title(&records, delimiter)? } else { 0 };
        Ok(self.starting(delimiter, &records[title..]))
    }

    /// The first records that are not blank.
    fn records(&self, delimiter: u8) -> Vec<ByteRecord> {
        let all = self.options.reader(delimiter).from_reader(self.bytes).into_byte_records();
        all.map_while(Result::ok).filter(|it| filled(it) > 0).take(RECORDS).collect()
    }

    fn offset(&self, record: &ByteRecord) -> usize {
        // A record's position is before the line ends that lead up to it.
        let at = record.position().map_or(0, |position| position.byte() as usize);
        at + self.bytes.iter().skip(at).take_while(|byte| b"\r\n".contains(byte)).count()
    }

    fn starting(&self, delimiter: u8, records: &[ByteRecord]) -> Layout {
        let Some(header) = records.first().filter(|_| self.options.header) else {
            return Layout { delimiter, start: 0, unused: 0 };
        };
        let is_unused = |at: &usize| {
            records.iter().all(|it| it.get(*at).is_none_or(|field| field.trim_ascii().is_empty()))
        };
        let unused = (1..header.len()).rev().take_while(is_unused).count();
        Layout { delimiter, start: self.offset(header), unused }
    }

    /// The layout whose header has most of the expected names, if that is more than a chance.
    fn by_names(&self) -> Option<Layout> {
        let known = |record: &ByteRecord| {
            let names = record.iter().map(String::from_utf8_lossy);
            names.filter(|name| find(name.trim(), self.expected).is_some()).count()
        };
        let delimiters = match self.options.delimiter {
            _ if self.expected.is_empty() => return None,
            Some(given) => vec![given],
            None => [self.usual].into_iter().chain(DELIMITERS).collect(),
        };
        let layouts = delimiters.into_iter().filter_map(|delimiter| {
            let records = self.records(delimiter);
            let at = records.iter().position(|record| known(record) > 0)?;
            let (above, header) = (&records[..at], &records[at]);
            // A line as full as the header may be a row, and is never dropped.
            let is_title = self.options.skip.is_none()
                && known(header) > 1
                && above.iter().all(|line| filled(line) < filled(header));
            (at == 0 || is_title).then(|| (known(header), self.starting(delimiter, &records[at..])))
        });
        layouts.min_by_key(|(known, _)| std::cmp::Reverse(*known)).map(|(_, layout)| layout)
    }

    fn delimiter(&self) -> u8 {
        let records = self.records(self.usual);
        let width = records.first().map_or(0, ByteRecord::len);
        // The last record may be cut off.
        let is_even = records.iter().rev().skip(1).all(|record| record.len() == width);
        if self.options.header && width > 1 && is_even {
            return self.usual;
        }
        let sniffed = csv_nose::Sniffer::new().sniff_bytes(self.bytes);
        let sniffed = sniffed.ok().map(|found| found.dialect.delimiter);
        sniffed.filter(|delimiter| DELIMITERS.contains(delimiter)).unwrap_or(self.usual)
    }

    /// How many of `records` stand above the header.
    fn title(&self, records: &[ByteRecord], delimiter: u8) -> Result<usize> {
        let widest = records.iter().take(20).map(filled).max().unwrap_or(0);
        let at = records.iter().position(|record| filled(record) * 2 > widest).unwrap_or(0);
        let is_name = |field: &[u8]| !field.trim_ascii().first().is_some_and(u8::is_ascii_digit);
        // Under its usual delimiter the file may be a header and one column.
        let may_be_header = |line: &ByteRecord| {
            line.len() == 1 && delimiter != self.usual && self.options.delimiter.is_none()
        };
        let is_title = |line: &ByteRecord| filled(line) == 1 && !may_be_header(line);
        if at == 0
            || (widest > 2 && records[..at].iter().all(is_title) && records[at].iter().all(is_name))
        {
            return Ok(at);
        }
        let above = lines::count(&self.bytes[..self.offset(&records[at])]);
        Err(Error::invalid(format!(
            "line 1 has far fewer fields than line {}, so it is not clear which is the header. Add \
             skip => {above} for the later line, or skip => 0 and delimiter => ',' for the first.",
            above + 1
        )))
    }
}
