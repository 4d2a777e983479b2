//! The statements that this crate runs itself, as data.

use std::collections::BTreeMap;

use datafusion::common::TableReference;

use super::table_spec::TableSpec;
use crate::fluss::{Column, TableName};

/// Partition keys with the text of their values, as the statement gives them.
pub(super) type PartitionSpec = Vec<(String, String)>;

/// A name in the Fluss catalog. Flink keeps an unquoted name's case and DataFusion folds it.
#[derive(Clone)]
pub(super) struct Name {
    /// As a Fluss table is named.
    pub(super) exact: TableName,
    /// As a view or external table is named.
    pub(super) folded: TableReference,
}

/// What `CREATE TABLE` does when the table exists.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfExists {
    Fail,
    Keep,
    Replace,
}

#[derive(Clone)]
pub(super) struct CreateTable {
    pub(super) name: TableName,
    pub(super) spec: TableSpec,
    pub(super) if_exists: IfExists,
    /// The table after `LIKE`, and whether its options are taken too.
    pub(super) like: Option<(TableName, bool)>,
}

/// A change to the cluster.
pub(super) enum Ddl {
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

pub(super) enum Change {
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

/// A question whose answer is one column of text.
pub(super) enum Show {
    Catalogs,
    CurrentCatalog,
    CurrentDatabase,
    Databases,
    Tables { database: String },
    Partitions { table: TableName, filter: PartitionSpec },
    Create(Name),
}

pub(super) enum Command {
    Ddl(Ddl),
    Show(Show),
    Use {
        catalog: String,
        database: Option<String>,
    },
    /// A setting of Flink's that already holds here.
    Nothing,
}
