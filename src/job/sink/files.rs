//! The `LocalFile` and `S3File` sinks: Parquet or Arrow IPC files, exactly once.
//!
//! A file is written as a hidden draft on the local disk, and synced. Once a checkpoint lists it,
//! it is renamed or uploaded. The draft is removed last, so a listed draft that is missing has
//! been published.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use async_trait::async_trait;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use fluss_core::error::{Error, Result};
use fluss_core::options::{either, parse_positive};
use futures::future::{BoxFuture, FutureExt};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path as ObjectPath;
use tokio::io::AsyncWriteExt;

use crate::plugin::{INPUT, Plugin};
use fluss_core::runtime::blocking;
use fluss_live::Changes;
use fluss_live::durable::{create_dir, sync_dir};
use fluss_live::sink::{Appender, Sink, SinkContext, Staged, foreign_state};

const OPTIONS: &[&str] =
    &["path", "file_format_type", "compress_codec", "batch_size", "row_kind_column"];
const S3_OPTIONS: &[&str] = &[
    "bucket",
    "fs.s3a.endpoint",
    "fs.s3a.endpoint.region",
    "access_key",
    "secret_key",
    "fs.s3a.aws.credentials.provider",
];
const IGNORED: &[&str] = &["tmp_path", "is_enable_transaction", "multi_table_sink_replica"];

const DEFAULT_FILE_ROWS: usize = 1_000_000;
const ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(super) struct FileSinkSpec {
    destination: Destination,
    format: Format,
    file_rows: usize,
    kind_column: Option<String>,
}

#[derive(Clone)]
enum Destination {
    Local(PathBuf),
    S3(Arc<dyn ObjectStore>, ObjectPath),
}

#[derive(Clone, Copy)]
enum Format {
    Parquet(Compression),
    Arrow(Option<CompressionType>),
}

impl FileSinkSpec {
    pub(super) fn new(plugin: &Plugin, s3: bool) -> Result<Self> {
        let own: &[&str] = if s3 { S3_OPTIONS } else { &[] };
        plugin.allow(&[OPTIONS, own, IGNORED, INPUT])?;
        plugin.ignore(IGNORED);
        let path = plugin.require("path")?;
        let destination = match s3 {
            true => Destination::S3(
                s3_store(plugin)?,
                ObjectPath::parse(path)
                    .map_err(|e| Error::invalid(format!("option 'path': {e}")))?,
            ),
            false => Destination::Local(path.strip_prefix("file://").unwrap_or(path).into()),
        };
        let arrow = either(plugin.require("file_format_type")?, "parquet", "arrow")
            .map_err(|e| e.context("option 'file_format_type'"))?;
        let format = match (arrow, plugin.get("compress_codec")?.map(str::to_lowercase).as_deref())
        {
            (false, None | Some("zstd")) => Format::Parquet(Compression::ZSTD(Default::default())),
            (false, Some("none")) => Format::Parquet(Compression::UNCOMPRESSED),
            (false, Some("snappy")) => Format::Parquet(Compression::SNAPPY),
            (false, Some("lz4")) => Format::Parquet(Compression::LZ4_RAW),
            (false, Some("gzip")) => Format::Parquet(Compression::GZIP(Default::default())),
            (true, None | Some("none")) => Format::Arrow(None),
            (true, Some("zstd")) => Format::Arrow(Some(CompressionType::ZSTD)),
            (true, Some("lz4")) => Format::Arrow(Some(CompressionType::LZ4_FRAME)),
            (_, Some(other)) => {
                return Err(Error::invalid(format!(
                    "option 'compress_codec': '{other}' is not none, zstd, lz4 or, for Parquet, snappy or gzip"
                )));
            }
        };
        let file_rows = plugin.parse("batch_size", parse_positive)?.unwrap_or(DEFAULT_FILE_ROWS);
        Ok(Self {
            destination,
            format,
            file_rows,
            kind_column: plugin.get("row_kind_column")?.map(str::to_owned),
        })
    }

    pub(super) fn open(&self, context: SinkContext<'_>) -> Result<FileSink> {
        let (id, next) = match context.stored {
            None => (uuid::Uuid::new_v4().simple().to_string(), 0),
            Some(Staged::Files { series, to, .. })
                if series.chars().all(|c| c.is_ascii_alphanumeric()) =>
            {
                (series.clone(), *to)
            }
            Some(_) => return Err(foreign_state()),
        };
        let drafts = match &self.destination {
            Destination::Local(dir) => dir.clone(),
            Destination::S3(..) => context.checkpoint_dir.to_owned(),
        };
        Ok(FileSink {
            series: Arc::new(Series { spec: self.clone(), drafts, id }),
            appender: Appender::new(&context.schema, self.kind_column.as_deref())?,
            staged: next,
            progress: Drafts { next, open: None },
        })
    }
}

/// A client with keys of its own, so that it never asks an instance-metadata service.
fn s3_store(plugin: &Plugin) -> Result<Arc<dyn ObjectStore>> {
    let key = |option: &str, variable: &str| -> Result<String> {
        let value = plugin.get(option)?.map(str::to_owned).or_else(|| std::env::var(variable).ok());
        value.ok_or_else(|| {
            Error::invalid(format!("option '{option}' is missing, and {variable} is not set"))
        })
    };
    let (bucket, endpoint) = (plugin.require("bucket")?, plugin.require("fs.s3a.endpoint")?);
    let endpoint =
        if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") };
    url::Url::parse(&endpoint)
        .map_err(|e| Error::invalid(format!("option 'fs.s3a.endpoint': {e}")))?;
    let named_region = endpoint
        .strip_prefix("https://s3.")
        .and_then(|host| host.split_once(".amazonaws."))
        .map(|(region, _)| region);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(
            bucket.split_once("://").map_or(bucket, |(_, name)| name).trim_end_matches('/'),
        )
        .with_region(plugin.get("fs.s3a.endpoint.region")?.or(named_region).unwrap_or("us-east-1"))
        .with_allow_http(endpoint.starts_with("http://"))
        .with_endpoint(endpoint.as_str())
        .with_access_key_id(key("access_key", "AWS_ACCESS_KEY_ID")?)
        .with_secret_access_key(key("secret_key", "AWS_SECRET_ACCESS_KEY")?);
    if let (None, Ok(token)) = (plugin.get("access_key")?, std::env::var("AWS_SESSION_TOKEN")) {
        builder = builder.with_token(token);
    }
    Ok(Arc::new(builder.build().map_err(Error::invalid)?))
}

/// The numbered files of one sink. The id keeps them apart from other sinks' files in the same
/// directory.
struct Series {
    spec: FileSinkSpec,
    drafts: PathBuf,
    id: String,
}

impl Series {
    fn name(&self, number: u64) -> String {
        let extension =
            if matches!(self.spec.format, Format::Parquet(_)) { "parquet" } else { "arrow" };
        format!("part-{}-{number:08}.{extension}", self.id)
    }

    fn draft(&self, number: u64) -> PathBuf {
        self.drafts.join(format!(".{}-{number}.draft", self.id))
    }

    fn failed(&self, error: impl std::fmt::Display) -> Error {
        Error::storage(format!("cannot write a file in {}: {error}", self.drafts.display()))
    }

    /// Deletes the drafts numbered `first` and above, which no checkpoint lists.
    fn discard(&self, first: u64) -> io::Result<()> {
        create_dir(&self.drafts)?;
        let prefix = format!(".{}-", self.id);
        for entry in fs::read_dir(&self.drafts)? {
            let entry = entry?;
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| {
                name.strip_prefix(&prefix)?.strip_suffix(".draft")?.parse::<u64>().ok()
            });
            if number.is_some_and(|number| number >= first) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    async fn publish(self: Arc<Self>, numbers: Range<u64>) -> Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        for number in numbers {
            let (draft, name) = (self.draft(number), self.name(number));
            if !tokio::fs::try_exists(&draft).await.map_err(|e| self.failed(e))? {
                continue;
            }
            let published = match &self.spec.destination {
                Destination::Local(dir) => tokio::fs::rename(&draft, dir.join(&name)).await,
                Destination::S3(store, dir) => {
                    upload(&draft, Arc::clone(store), dir.clone().join(name.as_str())).await
                }
            };
            published.map_err(|e| {
                Error::storage(format!("cannot publish {name}: {e}. The next run tries again."))
            })?;
        }
        blocking(move || sync_dir(&self.drafts).map_err(|e| self.failed(e))).await
    }
}

async fn upload(draft: &Path, store: Arc<dyn ObjectStore>, path: ObjectPath) -> io::Result<()> {
    let mut file =
        tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(draft).await?);
    let mut object = object_store::buffered::BufWriter::new(store, path).with_max_concurrency(2);
    tokio::io::copy_buf(&mut file, &mut object).await?;
    object.shutdown().await?;
    tokio::fs::remove_file(draft).await
}

enum Encoder {
    Parquet(Box<ArrowWriter<File>>),
    Arrow(Box<FileWriter<BufWriter<File>>>),
}

type AnyResult<T> = Result<T, Box<dyn std::error::Error>>;

impl Encoder {
    fn create(path: &Path, format: Format, schema: SchemaRef) -> AnyResult<Self> {
        let file = File::create(path)?;
        Ok(match format {
            Format::Parquet(codec) => {
                let properties = WriterProperties::builder().set_compression(codec).build();
                Self::Parquet(Box::new(ArrowWriter::try_new(file, schema, Some(properties))?))
            }
            Format::Arrow(codec) => {
                let options = IpcWriteOptions::default().try_with_compression(codec)?;
                Self::Arrow(Box::new(FileWriter::try_new_with_options(
                    BufWriter::new(file),
                    &schema,
                    options,
                )?))
            }
        })
    }

    fn write(&mut self, batch: &RecordBatch) -> AnyResult<()> {
        match self {
            Self::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
            Self::Arrow(writer) => writer.write(batch)?,
        }
        Ok(())
    }

    fn finish(self) -> AnyResult<()> {
        let file = match self {
            Self::Parquet(writer) => writer.into_inner()?,
            Self::Arrow(writer) => writer.into_inner()?.into_inner()?,
        };
        Ok(file.sync_all()?)
    }
}

#[derive(Default)]
struct Drafts {
    /// The number of the first draft that is not complete.
    next: u64,
    /// Draft `next` and its count of rows, once it is begun.
    open: Option<(Encoder, usize)>,
}

impl Drafts {
    fn write(&mut self, series: &Series, batch: &RecordBatch) -> AnyResult<()> {
        let FileSinkSpec { format, file_rows, .. } = series.spec;
        let mut start = 0;
        while start < batch.num_rows() {
            let (mut encoder, rows) = match self.open.take() {
                Some(open) => open,
                None => (Encoder::create(&series.draft(self.next), format, batch.schema())?, 0),
            };
            let count = (batch.num_rows() - start).min(file_rows - rows);
            encoder.write(&batch.slice(start, count))?;
            self.open = Some((encoder, rows + count));
            start += count;
            if rows + count == file_rows {
                self.close(series)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, series: &Series) -> AnyResult<()> {
        if let Some((encoder, _)) = self.open.take() {
            encoder.finish()?;
            sync_dir(&series.drafts)?;
            self.next += 1;
        }
        Ok(())
    }
}

pub(super) struct FileSink {
    series: Arc<Series>,
    appender: Appender,
    /// The number of the first file that is not yet in a checkpoint.
    staged: u64,
    progress: Drafts,
}

impl FileSink {
    /// Works on the drafts, on a thread that may block.
    async fn edit(
        &mut self,
        work: impl FnOnce(&mut Drafts, &Series) -> AnyResult<()> + Send + 'static,
    ) -> Result<()> {
        let (mut drafts, series) = (std::mem::take(&mut self.progress), Arc::clone(&self.series));
        self.progress = blocking(move || {
            work(&mut drafts, &series).map_err(|e| series.failed(e))?;
            Ok(drafts)
        })
        .await?;
        Ok(())
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn prepare(&mut self) -> Result<()> {
        self.edit(|drafts, series| Ok(series.discard(drafts.next)?)).await
    }

    async fn write(&mut self, changes: Changes) -> Result<()> {
        let batch = self.appender.rows(changes)?;
        self.edit(move |drafts, series| drafts.write(series, &batch)).await
    }

    async fn stage(&mut self) -> Result<Staged> {
        self.edit(Drafts::close).await?;
        let from = std::mem::replace(&mut self.staged, self.progress.next);
        Ok(Staged::Files { series: self.series.id.clone(), from, to: self.staged })
    }

    fn publish(&self, staged: Staged) -> BoxFuture<'static, Result<()>> {
        match staged {
            Staged::Files { from, to, .. } => Arc::clone(&self.series).publish(from..to).boxed(),
            _ => futures::future::err(foreign_state()).boxed(),
        }
    }
}
