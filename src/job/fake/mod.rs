//! The source `FakeSource`: the rows that a job file lists, or random ones.

mod random;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use chrono::Utc;
use fluss_core::error::{Error, Result};
use fluss_core::options::{parse_count, parse_positive};
use fluss_core::source::{Chunk, Plan, Reader, RowKind, ScanContext, Source, Split, SplitId};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::Value;

use self::random::Random;
use crate::plugin::{OUTPUT, Plugin};
use crate::values;

const IGNORED: &[&str] = &["split.num", "split.row", "split.read-interval"];
/// SeaTunnel's names of the kinds.
pub(crate) const KINDS: [(&str, RowKind); 4] = [
    ("INSERT", RowKind::Insert),
    ("UPDATE_BEFORE", RowKind::UpdateBefore),
    ("UPDATE_AFTER", RowKind::UpdateAfter),
    ("DELETE", RowKind::Delete),
];
/// Random values take far more room on their way than in a batch.
const BATCH_ROWS: usize = 1024;

/// Its one split counts rows, and for listed rows how often the list has been given.
#[derive(Debug, Clone)]
pub(crate) struct Fake {
    name: String,
    columns: Fields,
    rows: Arc<Rows>,
    end: u64,
}

#[derive(Debug)]
enum Rows {
    Listed(Vec<ArrayRef>, Vec<RowKind>),
    Random(Random),
}

impl Fake {
    /// As in SeaTunnel, each degree of `parallelism` gives all the rows.
    pub(crate) fn new(plugin: &Plugin, name: String, parallelism: usize) -> Result<Self> {
        let options = Random::options();
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        plugin.allow(&[
            OUTPUT,
            IGNORED,
            &options,
            &["schema.", "rows.", "row.num", "table_path"],
        ])?;
        plugin.ignore(IGNORED);
        let (columns, listed) = (values::columns(&plugin.options)?, plugin.items("rows")?);
        let (rows, count) = match listed.is_empty() {
            true => (
                Rows::Random(Random::new(plugin, &columns)?),
                plugin.parse("row.num", parse_count)?.unwrap_or(5),
            ),
            false => (list(&listed, &columns).map_err(|e| e.context("option 'rows'"))?, 1),
        };
        let copies = plugin.parse("parallelism", parse_positive)?.unwrap_or(parallelism);
        Ok(Self { name, columns, rows: Arc::new(rows), end: count.saturating_mul(copies) as u64 })
    }

    /// The rows from `position` on, some of them, and the position after those.
    fn batch(&self, scan: &ScanContext, position: u64, end: u64) -> Result<(RecordBatch, u64)> {
        let (columns, kinds, next) = match &*self.rows {
            Rows::Listed(columns, kinds) => {
                (columns.clone(), RowKind::to_column(kinds), position + 1)
            }
            Rows::Random(random) => {
                let next = end.min(position.saturating_add(scan.batch_rows.min(BATCH_ROWS) as u64));
                (
                    random.columns(&self.columns, position..next)?,
                    RowKind::inserts((next - position) as usize),
                    next,
                )
            }
        };
        let column = |index: usize| Ok(Arc::clone(columns.get(index).unwrap_or(&kinds)));
        Ok((scan.assemble(kinds.len(), None, column)?, next))
    }
}

fn list(rows: &[Plugin], columns: &Fields) -> Result<Rows> {
    let (mut all, mut kinds) = (Vec::new(), Vec::new());
    for row in rows {
        row.allow(&[&["kind", "fields", "fields."]])?;
        kinds.push(row.choice("kind", &KINDS)?.unwrap_or(RowKind::Insert));
        let mut fields =
            row.value("fields").ok_or_else(|| Error::invalid("a row lacks its 'fields'"))?;
        for (value, column) in fields.as_array_mut().into_iter().flatten().zip(columns) {
            if let (Some(pattern), true) = (clock(value), column.data_type().is_temporal()) {
                *value = Utc::now().format(pattern).to_string().into();
            }
        }
        all.push(fields);
    }
    let rows = values::array(&all.iter().collect::<Vec<_>>(), &DataType::Struct(columns.clone()))?;
    Ok(Rows::Listed(rows.as_struct().columns().to_vec(), kinds))
}

fn clock(value: &Value) -> Option<&'static str> {
    match value.as_str()?.to_uppercase().as_str() {
        "CURRENT_DATE" => Some("%F"),
        "CURRENT_TIME" => Some("%T"),
        "CURRENT_TIMESTAMP" => Some("%FT%T"),
        _ => None,
    }
}

#[async_trait]
impl Source for Fake {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn node_name(&self) -> &'static str {
        "FakeSourceExec"
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new([&self.columns[..], &[Arc::new(RowKind::field())]].concat()))
    }

    async fn plan(&self) -> Result<Plan> {
        let id =
            SplitId { table: self.name(), table_id: 0, created: 0, partition: None, bucket: 0 };
        self.resume(vec![Split { id, position: 0_u64, end: self.end }.encode()?]).await
    }

    async fn resume(&self, splits: Vec<Split>) -> Result<Plan> {
        Ok(Plan { splits, ..Plan::default() })
    }

    fn is_unbounded(&self) -> bool {
        false
    }

    fn has_changes(&self) -> bool {
        matches!(&*self.rows, Rows::Listed(_, kinds) if kinds.iter().any(|kind| *kind != RowKind::Insert))
    }

    fn waits(&self, _: &Split) -> bool {
        false
    }

    async fn backlog(&self, splits: &[Split]) -> Result<Vec<u64>> {
        splits
            .iter()
            .map(|split| {
                split.decode().map(|it: Split<u64, u64>| it.end.saturating_sub(it.position))
            })
            .collect()
    }

    fn show_range(&self, split: &Split) -> Result<String> {
        split.decode().map(|it: Split<u64, u64>| format!("{}..{}", it.position, it.end))
    }

    fn discovery_interval(&self) -> Option<Duration> {
        None
    }

    async fn discover(&self, _: &[SplitId]) -> Result<Vec<Split>> {
        Ok(Vec::new())
    }

    fn open(&self, _: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(FakeReader(self.clone(), scan)))
    }
}

struct FakeReader(Fake, Arc<ScanContext>);

impl Reader for FakeReader {
    fn read(self: Arc<Self>, split: &Split) -> Result<BoxStream<'static, Result<Chunk>>> {
        let Split::<u64, u64> { mut position, end, .. } = split.decode()?;
        let chunks = std::iter::from_fn(move || {
            (position < end).then(|| {
                let batch;
                (batch, position) = self.0.batch(&self.1, position, end)?;
                Chunk { batch, position, lag: end - position }.encode()
            })
        });
        Ok(stream::iter(chunks).boxed())
    }
}
