//! Flink's `datagen` connector: a table of sequences and random values.

mod values;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_positive;
use fluss_core::runtime;
use fluss_core::source::{Chunk, Plan, Reader, RowCount, ScanContext, Source, Split, SplitId};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use self::values::{Options, Values, number, take};
use crate::delta::batch;

/// The pace of a table that has no end, unless another is given.
const ROWS_PER_SECOND: usize = 10_000;
/// How many batches a second's rows come in, at most.
const TICKS: usize = 20;
/// How many characters and elements a batch holds, at most.
const BATCH_SIZE: usize = 4 << 20;

/// One split, whose position is the number of the next row.
#[derive(Debug, Clone)]
pub struct Generator {
    name: String,
    schema: SchemaRef,
    columns: Arc<[Values]>,
    rows: Option<u64>,
    per_second: Option<usize>,
}

impl Generator {
    pub fn new(name: &str, schema: SchemaRef, mut options: Options) -> Result<Self> {
        let columns = schema
            .fields()
            .iter()
            .map(|field| Values::new(field, &format!("fields.{}", field.name()), &mut options));
        let columns = columns.collect::<Result<Arc<[_]>>>()?;
        let limit = take(&mut options, "number-of-rows", number)?;
        let rows = columns.iter().filter_map(Values::rows).chain(limit).min();
        let per_second = take(&mut options, "rows-per-second", parse_positive)?;
        if let Some(key) = options.keys().next() {
            return Err(Error::invalid(format!(
                "'{key}' is no option of this table. It takes 'rows-per-second', 'number-of-rows', and for a column \
                 of a type that has them, 'fields.<column>.' with kind, start, end, min, max, length, var-len, max-past or null-rate."
            )));
        }
        let per_second = per_second.or(rows.is_none().then_some(ROWS_PER_SECOND));
        Ok(Self { name: name.to_owned(), schema, columns, rows, per_second })
    }

    fn at(&self, position: u64) -> Result<Plan> {
        let id = SplitId {
            table: self.name.clone(),
            table_id: 0,
            created: 0,
            partition: None,
            bucket: 0,
        };
        Ok(Plan {
            splits: vec![Split { id, position, end: self.rows }.encode()?],
            rows: self
                .rows
                .map_or(RowCount::Unknown, |rows| RowCount::About(rows.saturating_sub(position))),
            guard: None,
        })
    }
}

#[async_trait]
impl Source for Generator {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn node_name(&self) -> &'static str {
        "GeneratorExec"
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    async fn plan(&self) -> Result<Plan> {
        self.at(0)
    }

    async fn resume(&self, splits: Vec<Split>) -> Result<Plan> {
        self.at(splits.first().map_or(Ok(0), |split| split.position.decode())?)
    }

    fn is_unbounded(&self) -> bool {
        self.rows.is_none()
    }

    fn waits(&self, _: &Split) -> bool {
        self.per_second.is_some()
    }

    async fn backlog(&self, splits: &[Split]) -> Result<Vec<u64>> {
        let left =
            |split: &Split| Ok(self.rows.unwrap_or(0).saturating_sub(split.position.decode()?));
        splits.iter().map(left).collect()
    }

    fn show_range(&self, split: &Split) -> Result<String> {
        Ok(format!(
            "{}..{}",
            split.position,
            self.rows.map(|rows| rows.to_string()).unwrap_or_default()
        ))
    }

    fn discovery_interval(&self) -> Option<Duration> {
        None
    }

    async fn discover(&self, _: &[SplitId]) -> Result<Vec<Split>> {
        Ok(Vec::new())
    }

    fn open(&self, _: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Rows { table: self.clone(), scan }))
    }
}

struct Rows {
    table: Generator,
    scan: Arc<ScanContext>,
}

impl Rows {
    fn chunk(&self, rows: std::ops::Range<u64>) -> Result<Chunk> {
        let column = |at: &usize| {
            let values = self.table.columns[*at].make(rows.clone());
            values.map_err(|e| {
                e.context(format_args!(
                    "{}.{}",
                    self.table.name,
                    self.table.schema.field(*at).name()
                ))
            })
        };
        let columns = self.scan.projection.iter().map(column).collect::<Result<_>>()?;
        let lag = self.table.rows.unwrap_or(0).saturating_sub(rows.end);
        Chunk {
            batch: batch(&self.scan.schema, columns, rows.clone().count())?,
            position: rows.end,
            lag,
        }
        .encode()
    }
}

impl Reader for Rows {
    fn read(self: Arc<Self>, split: &Split) -> Result<BoxStream<'static, Result<Chunk>>> {
        let Generator { columns, rows, per_second, .. } = &self.table;
        let (first, end, pace) =
            (split.position.decode::<u64>()?, rows.unwrap_or(u64::MAX), *per_second);
        let size = columns.iter().map(Values::size).sum::<usize>().max(1);
        let step = pace
            .map_or(usize::MAX, |pace| pace.div_ceil(TICKS))
            .min(self.scan.batch_rows)
            .min(BATCH_SIZE / size)
            .max(1);
        let began = std::time::Instant::now();
        let chunk = move |start: u64| {
            let reader = Arc::clone(&self);
            async move {
                if let Some(pace) = pace {
                    let due = Duration::from_secs_f64((start - first) as f64 / pace as f64);
                    runtime::sleep(due.saturating_sub(began.elapsed())).await;
                }
                reader.chunk(start..start.saturating_add(step as u64).min(end))
            }
        };
        Ok(stream::iter((first..end).step_by(step)).then(chunk).boxed())
    }
}
