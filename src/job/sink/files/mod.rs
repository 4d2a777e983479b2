//! The `LocalFile` and `S3File` sinks.

mod destination;
mod drafts;
mod formats;
mod layout;
mod lines;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use fluss_core::error::Result;
use fluss_core::options::parse_positive;
use fluss_core::runtime::blocking;
use fluss_live::Changes;
use fluss_live::sink::{Appender, Sink, SinkContext, Staged, foreign_state};
use futures::future::{BoxFuture, FutureExt};

use self::destination::{Destination, S3_OPTIONS};
use self::drafts::{Drafts, Series};
use self::formats::{AnyResult, Format};
use self::layout::Layout;
use crate::plugin::{INPUT, Plugin};

const OPTIONS: &[&str] = &[
    "path",
    "file_format_type",
    "compress_codec",
    "batch_size",
    "row_kind_column",
    "schema_save_mode",
    "data_save_mode",
];
const IGNORED: &[&str] = &["tmp_path", "is_enable_transaction", "multi_table_sink_replica"];

const DEFAULT_FILE_ROWS: usize = 1_000_000;

pub(super) struct FileSinkSpec {
    destination: Destination,
    layout: Layout,
    format: Format,
    file_rows: usize,
    kind_column: Option<String>,
}

impl FileSinkSpec {
    pub(super) fn new(plugin: &Plugin, s3: bool) -> Result<Self> {
        let own: &[&str] = if s3 { S3_OPTIONS } else { &[] };
        plugin.allow(&[OPTIONS, own, layout::OPTIONS, lines::OPTIONS, IGNORED, INPUT])?;
        plugin.ignore(IGNORED);
        // A job deletes no file that it has not written.
        plugin
            .choice("schema_save_mode", &[("CREATE_SCHEMA_WHEN_NOT_EXIST", ()), ("IGNORE", ())])?;
        plugin.choice("data_save_mode", &[("APPEND_DATA", ())])?;
        let (destination, (format, extension)) =
            (Destination::new(plugin, s3)?, Format::new(plugin)?);
        Ok(Self {
            destination,
            layout: Layout::new(plugin, extension)?,
            format,
            file_rows: plugin.parse("batch_size", parse_positive)?.unwrap_or(DEFAULT_FILE_ROWS),
            kind_column: plugin.get("row_kind_column")?.map(str::to_owned),
        })
    }

    pub(super) fn keeps_kinds(&self) -> bool {
        self.kind_column.is_some()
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
        let appender = Appender::new(&context.schema, self.kind_column.as_deref())?;
        let (keys, kept) = self.layout.columns(&appender.schema)?;
        let schema = Arc::new(appender.schema.project(&kept)?);
        self.format.prepare(RecordBatch::new_empty(Arc::clone(&schema)))?;
        let (destination, layout, format) =
            (self.destination.clone(), self.layout.clone(), self.format.clone());
        let series =
            Series { id, drafts, destination, layout, format, schema, file_rows: self.file_rows };
        Ok(FileSink {
            series: Arc::new(series),
            appender,
            keys,
            kept,
            staged: next,
            progress: Drafts::from(next),
        })
    }
}

pub(super) struct FileSink {
    series: Arc<Series>,
    appender: Appender,
    /// The indices of the partition columns, and of those that files hold.
    keys: Vec<usize>,
    kept: Vec<usize>,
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
        let rows = self.appender.rows(changes)?;
        let keys: Vec<_> = self.keys.iter().map(|key| rows.column(*key)).collect();
        let parts = self
            .series
            .layout
            .divide(&keys, self.series.format.prepare(rows.project(&self.kept)?)?)?;
        self.edit(move |drafts, series| {
            parts.iter().try_for_each(|(folder, rows)| drafts.write(series, folder, rows))
        })
        .await
    }

    async fn stage(&mut self) -> Result<Staged> {
        self.edit(|drafts, _| drafts.close()).await?;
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
