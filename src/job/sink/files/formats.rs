//! The formats of files, and writing one.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use fluss_core::error::{Error, Result};

use super::lines::{self, Lines, Style};
use crate::plugin::Plugin;

pub(super) type AnyResult<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone)]
pub(super) enum Format {
    Parquet(Compression),
    Arrow(Option<CompressionType>),
    Lines(Lines),
}

impl Format {
    /// The format that `plugin` asks for, and its files' extension.
    pub(super) fn new(plugin: &Plugin) -> Result<(Self, &'static str)> {
        let types = [
            ("csv", "csv"),
            ("json", "json"),
            ("text", "txt"),
            ("parquet", "parquet"),
            ("arrow", "arrow"),
        ];
        let extension = plugin.choice("file_format_type", &types)?.unwrap_or("csv");
        let format = match (
            extension,
            plugin.get("compress_codec")?.map(str::to_lowercase).as_deref(),
        ) {
            ("parquet", None | Some("zstd")) => {
                Self::Parquet(Compression::ZSTD(Default::default()))
            }
            ("parquet", Some("none")) => Self::Parquet(Compression::UNCOMPRESSED),
            ("parquet", Some("snappy")) => Self::Parquet(Compression::SNAPPY),
            ("parquet", Some("lz4")) => Self::Parquet(Compression::LZ4_RAW),
            ("parquet", Some("gzip")) => Self::Parquet(Compression::GZIP(Default::default())),
            ("arrow", None | Some("none")) => Self::Arrow(None),
            ("arrow", Some("zstd")) => Self::Arrow(Some(CompressionType::ZSTD)),
            ("arrow", Some("lz4")) => Self::Arrow(Some(CompressionType::LZ4_FRAME)),
            ("csv", None | Some("none")) => Self::Lines(Lines::new(plugin, Style::Csv)?),
            ("json", None | Some("none")) => Self::Lines(Lines::new(plugin, Style::Json)?),
            (_, None | Some("none")) => Self::Lines(Lines::new(plugin, Style::Text)?),
            (_, Some(other)) => {
                return Err(Error::invalid(format!(
                    "option 'compress_codec': '{other}' is not none; for Arrow and Parquet, zstd or lz4; or for Parquet, snappy or gzip"
                )));
            }
        };
        if !matches!(format, Self::Lines(_)) {
            plugin.ignore(lines::OPTIONS);
        }
        Ok((format, extension))
    }

    /// `rows` as an [`Encoder`] takes them. Only this step can find a row bad.
    pub(super) fn prepare(&self, rows: RecordBatch) -> Result<RecordBatch> {
        if let Self::Lines(lines) = self { lines.render(&rows) } else { Ok(rows) }
    }
}

pub(super) enum Encoder {
    Parquet(Box<ArrowWriter<File>>),
    Arrow(Box<FileWriter<BufWriter<File>>>),
    /// With what ends a line.
    Lines(BufWriter<File>, String),
}

impl Encoder {
    pub(super) fn create(path: &Path, format: &Format, schema: &SchemaRef) -> AnyResult<Self> {
        let file = File::create(path)?;
        Ok(match format {
            Format::Parquet(codec) => {
                let properties = WriterProperties::builder().set_compression(*codec).build();
                Self::Parquet(Box::new(ArrowWriter::try_new(
                    file,
                    schema.clone(),
                    Some(properties),
                )?))
            }
            Format::Arrow(codec) => {
                let options = IpcWriteOptions::default().try_with_compression(*codec)?;
                Self::Arrow(Box::new(FileWriter::try_new_with_options(
                    BufWriter::new(file),
                    schema,
                    options,
                )?))
            }
            Format::Lines(lines) => {
                let mut file = BufWriter::new(file);
                lines
                    .header(schema)?
                    .into_iter()
                    .try_for_each(|header| write!(file, "{header}{}", lines.ending))?;
                Self::Lines(file, lines.ending.clone())
            }
        })
    }

    /// It holds on to about `buffer` bytes at most.
    pub(super) fn write(&mut self, batch: &RecordBatch, buffer: usize) -> AnyResult<()> {
        match self {
            Self::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() > buffer {
                    writer.flush()?;
                }
            }
            Self::Arrow(writer) => writer.write(batch)?,
            Self::Lines(file, ending) => batch
                .column(0)
                .as_string::<i32>()
                .iter()
                .flatten()
                .try_for_each(|line| write!(file, "{line}{ending}"))?,
        }
        Ok(())
    }

    pub(super) fn finish(self) -> AnyResult<()> {
        let file = match self {
            Self::Parquet(writer) => writer.into_inner()?,
            Self::Arrow(writer) => writer.into_inner()?.into_inner()?,
            Self::Lines(file, _) => file.into_inner()?,
        };
        Ok(file.sync_all()?)
    }
}
