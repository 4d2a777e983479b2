//! The statements that this crate runs itself, as data.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::common::{ResolvedTableReference, TableReference};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use fluss_client::format::{Column, TableName};
use fluss_functions::Dialect;
use fluss_provider::connectors;

use crate::procedures::Call;
use crate::table_spec::{Feature, TableSpec};

/// Partition keys with the text of their values, as the statement gives them.
pub(crate) type PartitionSpec = Vec<(String, String)>;

/// The connectors of tables that are only written to.
pub(crate) const OUTLETS: [&str; 3] = ["print", "blackhole", "filesystem"];
pub(crate) const GENERATOR: &str = "datagen";

/// Whether a temporary table can have this connector.
pub(crate) fn is_connector(name: &str) -> bool {
    let mut known = OUTLETS.iter().chain([&GENERATOR]).chain(connectors::NAMES.iter());
    known.any(|known| known.eq_ignore_ascii_case(name))
}

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) catalog: String,
    pub(crate) name: String,
}

/// A table's name. Flink keeps an unquoted name's case and DataFusion folds it.
#[derive(Clone)]
pub(crate) struct Name {
    pub(crate) catalog: String,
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
    pub(crate) catalog: String,
    pub(crate) name: TableName,
    pub(crate) spec: TableSpec,
    pub(crate) if_exists: IfExists,
    /// The table after `LIKE`, and the features of it that are left out.
    pub(crate) like: Option<(Name, Vec<Feature>)>,
}

impl CreateTable {
    /// A table of which nothing but the name is given.
    pub(crate) fn named(table: &ResolvedTableReference, if_exists: IfExists) -> Self {
        let name = TableName::new(&*table.schema, &*table.table);
        Self {
            catalog: table.catalog.to_string(),
            name,
            spec: TableSpec::default(),
            if_exists,
            like: None,
        }
    }
}

/// A load of files into a table.
pub(crate) struct CopyFrom {
    pub(crate) table: Name,
    /// Empty if none are listed.
    pub(crate) columns: Vec<String>,
    pub(crate) locations: Vec<String>,
    pub(crate) options: BTreeMap<String, String>,
}

/// A change to the cluster.
pub(crate) enum Ddl {
    CreateDatabase {
        database: Database,
        comment: Option<String>,
        properties: BTreeMap<String, String>,
        if_not_exists: bool,
    },
    DropDatabase {
        database: Database,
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
        name: Name,
        if_exists: bool,
        change: Change,
    },
}

impl Ddl {
    pub(crate) fn catalog(&self) -> &str {
        match self {
            Self::CreateDatabase { database, .. } | Self::DropDatabase { database, .. } => {
                &database.catalog
            }
            Self::CreateTable(create) | Self::CreateMaterialized(create, ..) => &create.catalog,
            Self::DropMaterialized { name, .. }
            | Self::DropTable { name, .. }
            | Self::AlterTable { name, .. } => &name.catalog,
        }
    }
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
    Procedures,
    Views(Database),
    /// The names that match a `LIKE` pattern, or that do not.
    Matching {
        show: Box<Show>,
        pattern: String,
        is_negated: bool,
    },
    Tables(Database),
    Partitions {
        table: Name,
        filter: PartitionSpec,
    },
    Create(Name),
    /// `DESCRIBE EXTENDED`.
    Columns(Name),
    Materialized(Database),
}

pub(crate) enum Command {
    /// What it would make exists already.
    Nothing,
    Ddl(Ddl),
    Show(Show),
    Call {
        catalog: String,
        call: Call,
    },
    /// `None` is the dialect that the session began with.
    Dialect(Option<Dialect>),
    CreateCatalog {
        name: String,
        options: BTreeMap<String, String>,
        if_not_exists: bool,
    },
    DropCatalog {
        name: String,
        if_exists: bool,
    },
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

/// What the grammar of Flink's DDL makes of a statement.
pub(crate) enum Recognised {
    Command(Command),
    /// `CREATE TABLE ... AS`, with the tokens of its query.
    CreateAs(Box<CreateTable>, Vec<TokenWithSpan>),
    CopyFrom(Box<CopyFrom>),
    /// One of DataFusion's settings, and its value.
    Set(String, String),
}
