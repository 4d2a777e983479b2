//! The statements that this crate runs itself, as data.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::common::TableReference;
use fluss_client::format::{Column, TableName};
use fluss_functions::Dialect;

use crate::procedures::Call;
use crate::table_spec::TableSpec;

/// Partition keys with the text of their values, as the statement gives them.
pub(crate) type PartitionSpec = Vec<(String, String)>;

/// A name in the Fluss catalog. Flink keeps an unquoted name's case and DataFusion folds it.
#[derive(Clone)]
pub(crate) struct Name {
    /// The name as written, for a Fluss table.
    pub(crate) exact: TableName,
    /// The name with unquoted parts in lower case, for a view or an external table.
    pub(crate) folded: TableReference,
}

/// What `CREATE TABLE` does when the table exists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfExists {
    Fail,
    Keep,
    Replace,
}

#[derive(Clone)]
pub(crate) struct CreateTable {
    pub(crate) name: TableName,
    pub(crate) spec: TableSpec,
    pub(crate) if_exists: IfExists,
    /// The table after `LIKE`, and whether its options are taken too.
    pub(crate) like: Option<(TableName, bool)>,
}

/// A change to the cluster.
pub(crate) enum Ddl {
    CreateDatabase {
        name: String,
        comment: Option<String>,
        properties: BTreeMap<String, String>,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(Box<CreateTable>),
    /// With its query, and its freshness if that is given.
    CreateMaterialized(Box<CreateTable>, String, Option<Duration>),
    DropMaterialized {
        name: Name,
        if_exists: bool,
    },
    DropTable {
        name: Name,
        if_exists: bool,
    },
    AlterTable {
        name: TableName,
        if_exists: bool,
        change: Change,
    },
}

pub(crate) enum Change {
    AddColumns(Vec<Column>),
    /// A property without a value is reset.
    Properties(Vec<(String, Option<String>)>),
    AddPartitions {
        partitions: Vec<PartitionSpec>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<PartitionSpec>,
        if_exists: bool,
    },
}

/// A question about the catalog.
pub(crate) enum Show {
    Catalogs,
    CurrentCatalog,
    CurrentDatabase,
    Databases,
    Tables { database: String },
    Partitions { table: TableName, filter: PartitionSpec },
    Create(Name),
    Materialized { database: String },
}

pub(crate) enum Command {
    Ddl(Ddl),
    Show(Show),
    Call(Call),
    Dialect(Dialect),
    Use {
        catalog: String,
        database: Option<String>,
    },
    /// A `SET` of a setting of live queries.
    Set(String, String),
    CreateTemporary(Box<CreateTable>),
    DropTemporary {
        name: Name,
        if_exists: bool,
    },
}
