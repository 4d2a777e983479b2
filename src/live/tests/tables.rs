//! Three tables and their model: `keyed`, `wal` (whose changelog has no old rows) and `log`.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::ViewTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext, col};
use fluss_client::format::{TableDefinition, TableName, type_mapper};
use fluss_client::meta::TableInfo;
use fluss_client::read::{FlussSource, ReadSpec, Shape};
use fluss_client::{ClientOptions, FlussConnection};
use fluss_core::source::RowKind;
use fluss_provider::FlussTable;
use rand::prelude::*;

use crate::tables::{Declared, Strategy};
use crate::windows::{Grid, Windows, windowed};

pub(super) const NAMES: [&str; 3] = ["keyed", "wal", "log"];
/// The most by which a row's time lies before that of an earlier row.
const DISORDER: i64 = 3000;

type Row = Vec<ScalarValue>;

fn info(name: &str) -> Arc<TableInfo> {
    let types = [
        ("k", DataType::Int64),
        ("a", DataType::Int64),
        ("b", DataType::Int64),
        ("s", DataType::Utf8),
        ("f", DataType::Float64),
        ("d", DataType::Decimal128(10, 2)),
        ("l", DataType::new_list(DataType::Int64, true)),
        ("ts", DataType::Timestamp(TimeUnit::Millisecond, None)),
    ];
    let watermark =
        Strategy { column: "ts".to_owned(), expr: "ts".to_owned(), ..Strategy::default() };
    let definition = TableDefinition {
        columns: types
            .map(|(name, it)| type_mapper::to_column(&Field::new(name, it, name != "k")).unwrap())
            .into(),
        primary_key: Vec::from_iter((name != "log").then(|| "k".to_owned())),
        properties: BTreeMap::from_iter(
            (name == "wal").then(|| ("table.changelog.image".to_owned(), "WAL".to_owned())),
        ),
        custom_properties: Declared {
            watermark: (name == "log").then_some(watermark),
            ..Declared::default()
        }
        .properties(),
        bucket_count: Some(1),
        ..TableDefinition::default()
    };
    Arc::new(
        TableInfo::new(TableName::new("db", name), name.len() as i64, 0, 1, definition).unwrap(),
    )
}

fn arrays(name: &str, rows: &[&Row]) -> Vec<ArrayRef> {
    let column = |(at, field): (usize, &Arc<Field>)| match rows.is_empty() {
        true => new_empty_array(field.data_type()),
        false => cast(
            &ScalarValue::iter_to_array(rows.iter().map(|row| row[at].clone())).unwrap(),
            field.data_type(),
        )
        .unwrap(),
    };
    info(name).schema.fields().iter().enumerate().map(column).collect()
}

/// A session with the three tables, and with a view of `log` for each kind of window.
async fn context(memory: usize, table: impl Fn(&str) -> Arc<dyn TableProvider>) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory, 1.0).build_arc().unwrap();
    let context = match memory {
        usize::MAX => {
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1))
        }
        _ => SessionContext::new_with_config_rt(SessionConfig::new(), runtime),
    };
    fluss_provider::install_planner(&context);
    NAMES.iter().for_each(|name| drop(context.register_table(*name, table(name)).unwrap()));
    let grid = |step, cumulates| Windows::Grid(Grid { step, size: 9000, offset: 1000, cumulates });
    let sessions = Windows::Session { gap: 3000, keys: vec![col("a")] };
    for (name, windows) in [
        ("tumbled", grid(9000, false)),
        ("hopped", grid(4000, false)),
        ("cumulated", grid(3000, true)),
        ("sessions", sessions),
    ] {
        let rows = context.table("log").await.unwrap().into_unoptimized_plan();
        context
            .register_table(
                name,
                Arc::new(ViewTable::new(windowed(rows, col("ts"), windows, "UTC").unwrap(), None)),
            )
            .unwrap();
    }
    context
}

/// The tables as Fluss's. Their connection is to a port of this process that never answers.
pub(super) async fn live_context(memory: usize) -> SessionContext {
    static SILENT: LazyLock<TcpListener> =
        LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let connection = FlussConnection::new(
        ClientOptions::new(&SILENT.local_addr().unwrap().to_string()).unwrap(),
    );
    let source = |table: Arc<TableInfo>| {
        FlussSource::new(&connection, ReadSpec::of(table.name.clone(), Shape::Current), vec![table])
    };
    context(memory, |name| Arc::new(FlussTable::new(source(info(name)).unwrap()))).await
}

/// Each row as text, with floats rounded, since sums in another order differ in their last digits.
pub(super) fn lines(batch: &RecordBatch) -> Vec<String> {
    let (mut lines, options) =
        (vec![String::new(); batch.num_rows()], FormatOptions::default().with_null("NULL"));
    for column in batch.columns() {
        let rounded = column
            .as_primitive_opt::<Float64Type>()
            .map(|it| it.unary::<_, Float64Type>(|value| (value * 1e6).round() / 1e6 + 0.0));
        let formatter =
            ArrayFormatter::try_new(rounded.as_ref().map_or(column.as_ref(), |it| it), &options)
                .unwrap();
        lines
            .iter_mut()
            .enumerate()
            .for_each(|(row, line)| *line += &format!("{}|", formatter.value(row)));
    }
    lines
}

#[derive(Default)]
pub(super) struct World {
    rows: [BTreeMap<i64, Row>; 3],
    /// How many rows the log has. Each has a time of its own.
    count: i64,
}

impl World {
    fn row(&self, rng: &mut StdRng, key: i64) -> Row {
        let mut small = |most: i64| rng.random_bool(0.85).then(|| rng.random_range(0..most));
        let elements: Vec<_> =
            (0..small(3).unwrap_or(0)).map(|_| ScalarValue::Int64(small(3))).collect();
        vec![
            key.into(),
            small(4).into(),
            small(5).into(),
            small(3)
                .map(|at| ["x", "y", "a longer text than fits in one block of a row"][at as usize])
                .into(),
            small(40).map(|quarters| quarters as f64 / 4.0 - 3.0).into(),
            ScalarValue::Decimal128(small(1000).map(i128::from), 10, 2),
            ScalarValue::List(ScalarValue::new_list_nullable(&elements, &DataType::Int64)),
            ScalarValue::TimestampMillisecond(
                Some(self.count * 1001 - rng.random_range(0..DISORDER / 1000) * 1000),
                None,
            ),
        ]
    }

    /// A time that no later row of the log lies at or before.
    pub(super) fn watermark(&self) -> i64 {
        self.count * 1001 - DISORDER
    }

    /// Makes up to `most` changes to each table, and returns them with their kinds.
    pub(super) fn change(
        &mut self,
        rng: &mut StdRng,
        most: usize,
    ) -> Vec<(&'static str, RecordBatch)> {
        let mut all = Vec::new();
        for (table, name) in NAMES.into_iter().enumerate() {
            let mut changes = Vec::new();
            for _ in 0..rng.random_range(most / 4..=most) {
                self.count += i64::from(name == "log");
                let key = if name == "log" { self.count } else { rng.random_range(0..10) };
                let new = (name == "log" || rng.random_bool(0.7)).then(|| self.row(rng, key));
                let old = self.rows[table].remove(&key);
                self.rows[table].extend(new.clone().map(|row| (key, row)));
                match (old, new) {
                    (Some(_), Some(new)) if name == "wal" => {
                        changes.push((new, RowKind::UpdateAfter))
                    }
                    (Some(old), Some(new)) => {
                        changes.extend([(old, RowKind::UpdateBefore), (new, RowKind::UpdateAfter)])
                    }
                    (old, new) => changes.extend(
                        old.map(|row| (row, RowKind::Delete))
                            .or(new.map(|row| (row, RowKind::Insert))),
                    ),
                }
            }
            let (rows, kinds): (Vec<_>, Vec<_>) =
                changes.iter().map(|(row, kind)| (row, *kind)).unzip();
            let columns = arrays(name, &rows).into_iter().chain([RowKind::to_column(&kinds)]);
            all.push((
                name,
                RecordBatch::try_from_iter(
                    columns.enumerate().map(|(at, it)| (at.to_string(), it)),
                )
                .unwrap(),
            ));
        }
        all
    }

    /// What DataFusion answers on the present rows, sorted.
    pub(super) async fn answer(&self, sql: &str) -> Vec<String> {
        let table = |name: &str| {
            let rows: Vec<_> = self.rows[NAMES.iter().position(|known| *known == name).unwrap()]
                .values()
                .collect();
            let batch =
                RecordBatch::try_new(Arc::clone(&info(name).schema), arrays(name, &rows)).unwrap();
            Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]]).unwrap()) as _
        };
        let batches = async { context(usize::MAX, table).await.sql(sql).await?.collect().await };
        let mut rows: Vec<_> =
            batches.await.unwrap_or_else(|e| panic!("{sql}: {e}")).iter().flat_map(lines).collect();
        rows.sort();
        rows
    }
}
