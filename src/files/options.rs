//! The options of a read, which the functions and `COPY … FROM` share.

use std::path::PathBuf;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::{Encoding, UTF_8};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::{parse_bool, parse_count};
use fluss_core::types::{RowField, TypeParser};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Csv,
    Json,
    Parquet,
    Arrow,
}

const CSV_OPTIONS: [&str; 16] = [
    "columns",
    "compression",
    "date_format",
    "encoding",
    "rejects",
    "timestamp_format",
    "comment",
    "decimal_separator",
    "delimiter",
    "escape",
    "header",
    "null",
    "quote",
    "skip",
    "thousands_separator",
    "trim",
];

impl Format {
    /// The format with this name or extension.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" | "nd-json" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "arrow" => Some(Self::Arrow),
            _ => None,
        }
    }

    pub(crate) fn of_file(name: &str) -> Option<Self> {
        Self::named(&extensions(name).0)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
        }
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }

    pub(crate) fn options(self) -> &'static [&'static str] {
        match self {
            Self::Csv => &CSV_OPTIONS,
            Self::Json => &CSV_OPTIONS[..6],
            Self::Parquet | Self::Arrow => &[],
        }
    }
}

/// The extension of a file's format in lower case, and the compression that a further one names.
pub(crate) fn extensions(name: &str) -> (String, FileCompressionType) {
    let name = name.to_ascii_lowercase();
    let mut parts = name.rsplit('.');
    let last = parts.next().unwrap_or_default();
    match last.parse::<FileCompressionType>() {
        Ok(compression) if compression.is_compressed() => {
            (parts.next().unwrap_or_default().to_owned(), compression)
        }
        _ => (last.to_owned(), FileCompressionType::UNCOMPRESSED),
    }
}

/// An option that is `None` is told by the file, or has no effect.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(crate) columns: Vec<RowField>,
    pub(crate) compression: Option<FileCompressionType>,
    /// `None` is UTF-8, or what a byte-order mark says.
    pub(crate) encoding: Option<&'static Encoding>,
    /// Both patterns are in chrono's notation.
    pub(crate) date_format: Option<String>,
    pub(crate) timestamp_format: Option<String>,
    pub(crate) rejects: Option<PathBuf>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) quote: Option<u8>,
    pub(crate) escape: Option<u8>,
    pub(crate) comment: Option<u8>,
    pub(crate) header: bool,
    pub(crate) skip: Option<usize>,
    pub(crate) null: Option<String>,
    pub(crate) trim: Option<bool>,
    pub(crate) decimal_separator: char,
    pub(crate) thousands_separator: Option<char>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            columns: Vec::new(),
            compression: None,
            encoding: None,
            date_format: None,
            timestamp_format: None,
            rejects: None,
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            comment: None,
            header: true,
            skip: None,
            null: None,
            trim: None,
            decimal_separator: '.',
            thousands_separator: None,
        }
    }
}

impl Options {
    pub(crate) fn parse<'a>(
        format: Format,
        given: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            if !format.options().contains(&name.as_str()) {
                return Err(unknown(format, name));
            }
            options.set(name, value).map_err(|error| error.context(name))?;
        }
        let marks = [options.delimiter, options.quote, options.comment];
        if (1..3).any(|at| marks[at].is_some() && marks[..at].contains(&marks[at])) {
            return Err(Error::invalid(
                "delimiter, quote and comment must be different characters",
            ));
        }
        if options.thousands_separator == Some(options.decimal_separator) {
            return Err(Error::invalid(
                "decimal_separator, which is '.' unless it is given, and thousands_separator must differ",
            ));
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let optional = || (!value.is_empty()).then(|| character(value)).transpose();
        match name {
            "columns" => self.columns = TypeParser::FLUSS.parse_columns(value)?,
            "compression" => self.compression = Some(compression(value)?),
            "encoding" => self.encoding = Some(encoding(value)?).filter(|it| *it != UTF_8),
            "date_format" => self.date_format = Some(fluss_functions::strftime(value)?),
            "timestamp_format" => self.timestamp_format = Some(fluss_functions::strftime(value)?),
            "rejects" => self.rejects = Some(value.into()),
            "delimiter" => self.delimiter = Some(character(value)?),
            "quote" => self.quote = optional()?,
            "escape" => self.escape = optional()?,
            "comment" => self.comment = optional()?,
            "header" => self.header = parse_bool(value)?,
            "skip" => self.skip = Some(parse_count(value)?),
            "null" => self.null = Some(value.to_owned()),
            "trim" => self.trim = Some(parse_bool(value)?),
            "decimal_separator" => self.decimal_separator = separator(value, ".,")?,
            _ => self.thousands_separator = Some(separator(value, ".,'_ ")?),
        }
        Ok(())
    }

    /// A reader of records of any width, in this dialect.
    pub(crate) fn reader(&self, delimiter: u8) -> csv::ReaderBuilder {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter).comment(self.comment);
        builder.quoting(self.quote.is_some()).quote(self.quote.unwrap_or(b'"'));
        builder.escape(self.escape.filter(|escape| Some(*escape) != self.quote));
        builder
    }
}

fn unknown(format: Format, name: &str) -> Error {
    let (known, format) = (format.options(), format.name());
    Error::invalid(match known {
        [] => format!("a {format} file describes itself, and takes no option '{name}'"),
        _ => format!(
            "a {format} file takes no option '{name}'. It takes {}.{}",
            known.join(", "),
            did_you_mean(name, known.iter().copied())
        ),
    })
}

fn character(text: &str) -> Result<u8> {
    match text.as_bytes() {
        br"\t" => Ok(b'\t'),
        [byte] if !b"\r\n".contains(byte) => Ok(*byte),
        _ => {
            Err(Error::invalid(format!(r"'{text}' is not one ASCII character, or '\t' for a tab")))
        }
    }
}

fn separator(text: &str, allowed: &str) -> Result<char> {
    let found = text.parse().ok().filter(|it: &char| allowed.contains(*it));
    found.ok_or_else(|| {
        Error::invalid(format!("'{text}' is not one of the characters \"{allowed}\""))
    })
}

fn compression(text: &str) -> Result<FileCompressionType> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(FileCompressionType::UNCOMPRESSED);
    }
    text.parse()
        .map_err(|_| Error::invalid(format!("'{text}' is not gzip, bzip2, xz, zstd or none")))
}

fn encoding(text: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(text.as_bytes()).ok_or_else(|| {
        Error::invalid(format!(
            "'{text}' is no known encoding. Examples are utf-8, utf-16le, windows-1252, gbk and shift_jis."
        ))
    })
}
