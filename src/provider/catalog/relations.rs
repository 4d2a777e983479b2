//! The relations that stand beside each table `t` as `t$name`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::meta::{Bucket, OffsetKind, TableInfo};
use fluss_client::read::{FlussSource, ReadSpec, Shape};
use fluss_client::{FlussConnection, Lake};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::forward_async;
use fluss_core::source::SplitId;
use futures::future::BoxFuture;

use crate::table::FlussTable;

type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;

#[derive(Debug, Clone, Copy)]
enum Relation {
    Rows(Shape),
    Lake,
    LakeSnapshots,
    Facts(Facts),
}

#[derive(Debug, Clone, Copy)]
enum Facts {
    Buckets,
    Partitions,
    Snapshots,
    Options,
}

const RELATIONS: [(&str, Relation); 9] = [
    ("log", Relation::Rows(Shape::Log { metadata: false })),
    ("changelog", Relation::Rows(Shape::Changelog)),
    ("binlog", Relation::Rows(Shape::Binlog)),
    ("buckets", Relation::Facts(Facts::Buckets)),
    ("partitions", Relation::Facts(Facts::Partitions)),
    ("snapshots", Relation::Facts(Facts::Snapshots)),
    ("options", Relation::Facts(Facts::Options)),
    ("lake", Relation::Lake),
    ("lake$snapshots", Relation::LakeSnapshots),
];

/// `table$name`, or without a name the table's current rows.
pub(super) async fn relation(
    connection: &FlussConnection,
    table: Arc<TableInfo>,
    name: Option<&str>,
) -> Result<Arc<dyn TableProvider>> {
    let named = |name: &str| {
        let names = RELATIONS.map(|(name, _)| name);
        RELATIONS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, relation)| *relation)
            .ok_or_else(|| {
                Error::not_found(format!(
                    "{}${name} does not exist: a table has ${}.{}",
                    table.name,
                    names.join(", $"),
                    did_you_mean(name, names)
                ))
            })
    };
    let shape = match name.map_or(Ok(Relation::Rows(Shape::Current)), named)? {
        Relation::Rows(shape) => shape,
        Relation::Lake => {
            Shape::Lake { places: connection.client().lake(&table)?.head().await?.has_places }
        }
        Relation::LakeSnapshots => {
            return Ok(Arc::new(LakeSnapshots(connection.client().lake(&table)?)));
        }
        Relation::Facts(facts) => {
            return Ok(Arc::new(FactsTable { connection: connection.clone(), table, facts }));
        }
    };
    let spec = ReadSpec::of(table.name.clone(), shape);
    Ok(Arc::new(FlussTable::new(FlussSource::new(connection, spec, vec![table])?)))
}

/// The snapshots of a table's lake, as they are when a query is planned.
#[derive(Debug)]
struct LakeSnapshots(Arc<Lake>);

impl LakeSnapshots {
    fn plan_scan<'a>(
        &'a self,
        _: &dyn Session,
        projection: Option<&'a Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        Box::pin(async move { scan(self.0.snapshots().await?, projection) })
    }
}

impl TableProvider for LakeSnapshots {
    fn schema(&self) -> SchemaRef {
        self.0.snapshots_schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}

fn scan(batch: RecordBatch, projection: Option<&Vec<usize>>) -> Planned {
    let schema = batch.schema();
    Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], schema, projection.cloned())?)
}

/// Facts about a table, as they are when a query is planned.
#[derive(Debug)]
struct FactsTable {
    connection: FlussConnection,
    table: Arc<TableInfo>,
    facts: Facts,
}

impl FactsTable {
    fn plan_scan<'a>(
        &'a self,
        _: &dyn Session,
        projection: Option<&'a Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        Box::pin(async move {
            scan(RecordBatch::try_new(self.schema(), self.columns().await?)?, projection)
        })
    }

    async fn columns(&self) -> Result<Vec<ArrayRef>> {
        let client = self.connection.client();
        let table = client.table(&self.table.name).await?;
        let partitions =
            if table.is_partitioned() { client.partitions(&table).await? } else { Vec::new() };
        let ids: Vec<_> = match table.is_partitioned() {
            true => {
                partitions.iter().flat_map(|partition| table.split_ids(Some(partition))).collect()
            }
            false => table.split_ids(None).collect(),
        };
        let place = |ids: &[SplitId]| -> [ArrayRef; 2] {
            let partitions: StringArray =
                ids.iter().map(|id| id.partition.as_ref().map(|p| &p.name)).collect();
            [
                Arc::new(partitions),
                Arc::new(Int32Array::from_iter_values(ids.iter().map(|id| id.bucket))),
            ]
        };
        let numbers = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
        Ok(match self.facts {
            Facts::Buckets => {
                let buckets: Vec<_> = ids.iter().map(Bucket::from).collect();
                let earliest = client.offsets(&table, &buckets, OffsetKind::Earliest).await?;
                let latest = client.offsets(&table, &buckets, OffsetKind::Latest).await?;
                let leaders: Int32Array =
                    buckets.iter().map(|bucket| client.leader_id(*bucket)).collect();
                place(&ids)
                    .into_iter()
                    .chain([Arc::new(leaders) as ArrayRef, numbers(earliest), numbers(latest)])
                    .collect()
            }
            Facts::Partitions => vec![
                Arc::new(StringArray::from_iter_values(partitions.iter().map(|p| &p.name))),
                numbers(partitions.iter().map(|p| p.id).collect()),
                Arc::new(Int32Array::from_iter_values(partitions.iter().map(|p| p.buckets))),
            ],
            Facts::Snapshots => {
                let (mut found, mut snapshots, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
                for ids in ids
                    .chunk_by(|a, b| a.partition == b.partition)
                    .filter(|_| table.has_primary_key())
                {
                    let latest = client.snapshots(&table, ids[0].partition.as_ref()).await?;
                    for (id, snapshot) in
                        ids.iter().filter_map(|id| Some((id, latest.get(&id.bucket)?)))
                    {
                        found.push(id.clone());
                        snapshots.push(snapshot.id);
                        offsets.push(snapshot.log_offset);
                    }
                }
                place(&found).into_iter().chain([numbers(snapshots), numbers(offsets)]).collect()
            }
            Facts::Options => {
                let definition = &table.definition;
                let mut options = definition.custom_properties.clone();
                options.extend(definition.properties.clone());
                options.insert("bucket.num".to_owned(), table.buckets.to_string());
                if !definition.bucket_keys.is_empty() {
                    options.insert("bucket.key".to_owned(), definition.bucket_keys.join(","));
                }
                vec![
                    Arc::new(StringArray::from_iter_values(options.keys())),
                    Arc::new(StringArray::from_iter_values(options.values())),
                ]
            }
        })
    }
}

impl TableProvider for FactsTable {
    fn schema(&self) -> SchemaRef {
        use DataType::{Int32, Int64, Utf8};
        let columns = match self.facts {
            Facts::Buckets => vec![
                ("partition", Utf8),
                ("bucket", Int32),
                ("leader", Int32),
                ("earliest_offset", Int64),
                ("latest_offset", Int64),
            ],
            Facts::Partitions => {
                vec![("partition", Utf8), ("partition_id", Int64), ("buckets", Int32)]
            }
            Facts::Snapshots => vec![
                ("partition", Utf8),
                ("bucket", Int32),
                ("snapshot_id", Int64),
                ("log_offset", Int64),
            ],
            Facts::Options => vec![("key", Utf8), ("value", Utf8)],
        };
        let field =
            |(name, data_type)| Field::new(name, data_type, matches!(name, "partition" | "leader"));
        Arc::new(Schema::new(columns.into_iter().map(field).collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{connection, table};

    fn provider(key: &[&str], name: Option<&str>) -> Result<Arc<dyn TableProvider>> {
        futures::executor::block_on(relation(&connection(), table("t", key), name))
    }

    fn columns(key: &[&str], name: Option<&str>) -> Result<String> {
        let schema = provider(key, name)?.schema();
        Ok(schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_relation_has_its_documented_columns() {
        for (name, expected) in [
            (None, "k day price note"),
            (Some("LOG"), "k day price note __row_kind"),
            (Some("changelog"), "_change_type _log_offset _commit_timestamp k day price note"),
            (Some("binlog"), "_change_type _log_offset _commit_timestamp before after"),
            (Some("buckets"), "partition bucket leader earliest_offset latest_offset"),
            (Some("options"), "key value"),
        ] {
            assert_eq!(columns(&["k"], name).unwrap(), expected);
        }
    }

    #[test]
    fn relation_that_a_table_lacks_names_the_way_out() {
        for (name, advice) in
            [("logs", "Did you mean 'log'?"), ("binlog", "Use $changelog"), ("lake", "has no lake")]
        {
            let message = columns(&[], Some(name)).unwrap_err().to_string();
            assert!(message.contains(advice), "{message}");
        }
    }

    #[test]
    fn only_current_rows_promise_a_unique_key() {
        let constraints = |name| provider(&["k"], name).unwrap().constraints().unwrap().len();
        assert_eq!([constraints(None), constraints(Some("log"))], [1, 0]);
    }
}
