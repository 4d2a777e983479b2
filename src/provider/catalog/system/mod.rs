//! The system tables: a cluster's servers, tables, buckets and rights, as rows.
//!
//! Like the `$` relations, they hold what is true when a query is planned.

mod cluster;
mod columns;
mod names;
mod surveyed;
mod walk;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::FlussConnection;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::forward_async;
use futures::future::BoxFuture;

use self::columns::{batch, chosen, schema};
use self::names::NameFilter;
use self::surveyed::Grain;

/// The database of the system tables, unless the cluster has a database of this name.
const SYS: &str = "sys";
/// Their other database. Fluss allows no such name, so nothing can hide it.
const ALWAYS_SYS: &str = "sys$";

type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;

#[derive(Debug, Clone, Copy)]
enum Kind {
    Servers,
    Acls,
    Settings,
    Surveyed(Grain),
}

const TABLES: [(&str, Kind); 8] = [
    ("servers", Kind::Servers),
    ("tables", Kind::Surveyed(Grain::Tables)),
    ("partitions", Kind::Surveyed(Grain::Partitions)),
    ("buckets", Kind::Surveyed(Grain::Buckets)),
    ("snapshots", Kind::Surveyed(Grain::Snapshots)),
    ("lake_lag", Kind::Surveyed(Grain::LakeLag)),
    ("acls", Kind::Acls),
    ("cluster_configs", Kind::Settings),
];

/// The system table that `database.name` means, if it means one.
pub(super) async fn find(
    connection: &FlussConnection,
    database: &str,
    name: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let kind = match TABLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some((_, kind)) if database == ALWAYS_SYS => *kind,
        Some((_, kind)) if database == SYS && !connection.client().has_database(SYS).await? => {
            *kind
        }
        _ => return Ok(None),
    };
    Ok(Some(Arc::new(SystemTable { connection: connection.clone(), kind })))
}

pub fn is_system_table(table: &dyn TableProvider) -> bool {
    table.is::<SystemTable>()
}

/// What to say of `database.name` if it is missing, and may have been meant as a system table.
pub async fn no_system_table(
    connection: &FlussConnection,
    database: &str,
    name: &str,
) -> Option<Error> {
    let names = TABLES.map(|(name, _)| name);
    let is_hidden = match database {
        SYS => connection.client().has_database(SYS).await.ok()?,
        ALWAYS_SYS => false,
        _ => return None,
    };
    let advice = match is_hidden {
        true if names.contains(&name) => format!(
            "The cluster has a database called {SYS}, so the system table is {ALWAYS_SYS}.{name}."
        ),
        true => return None,
        false => {
            format!("The system tables are {}.{}", names.join(", "), did_you_mean(name, names))
        }
    };
    Some(Error::not_found(format!("table {database}.{name} does not exist. {advice}")))
}

#[derive(Debug)]
struct SystemTable {
    connection: FlussConnection,
    kind: Kind,
}

impl SystemTable {
    fn plan_scan<'a>(
        &'a self,
        state: &dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        let filter = NameFilter::new(state, filters);
        Box::pin(async move {
            let rows = self.rows(projection, &filter, limit).await?;
            let schema = rows.schema();
            Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], schema, None)? as _)
        })
    }

    async fn rows(
        &self,
        projection: Option<&Vec<usize>>,
        filter: &NameFilter,
        limit: Option<usize>,
    ) -> Result<RecordBatch> {
        let client = self.connection.client();
        match self.kind {
            Kind::Servers => cluster::servers(client, &chosen(cluster::SERVERS, projection)).await,
            Kind::Acls => batch(&chosen(cluster::ACLS, projection), &cluster::acls(client).await?),
            Kind::Settings => {
                batch(&chosen(cluster::SETTINGS, projection), &client.settings().await?)
            }
            Kind::Surveyed(grain) => {
                let columns = chosen(grain.columns(), projection);
                batch(&columns, &walk::rows(client, grain, &columns, filter, limit).await?)
            }
        }
    }
}

impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        match self.kind {
            Kind::Servers => schema(cluster::SERVERS),
            Kind::Acls => schema(cluster::ACLS),
            Kind::Settings => schema(cluster::SETTINGS),
            Kind::Surveyed(grain) => schema(grain.columns()),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}
