//! Granting, revoking and listing rights, in the words of Fluss's manual.

use fluss_core::error::{Error, Result};

use super::client::Client;
use super::codes::Codes;
use crate::format::is_valid_name;
use crate::wire;
use crate::wire::code;
use crate::wire::operations::{AclEntry, CreateAcls, DropAcls, ListAcls};

// The protocol's types of resource. A permission and an operation have the same code for `ANY`.
const ANY: i32 = 1;
const CLUSTER: i32 = 2;
const DATABASE: i32 = 3;
const TABLE: i32 = 4;

const PERMISSIONS: Codes = Codes { what: "permission", first: ANY, words: &["ANY", "ALLOW"] };
const OPERATIONS: Codes = Codes {
    what: "operation",
    first: ANY,
    words: &["ANY", "ALL", "READ", "WRITE", "CREATE", "DROP", "ALTER", "DESCRIBE"],
};

/// A right that a principal has on the cluster, a database or a table.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub database: Option<String>,
    pub table: Option<String>,
    pub principal: String,
    pub operation: String,
    pub permission: String,
    pub host: String,
}

impl Acl {
    /// As [`AclFilter::parse`] takes it.
    pub fn resource(&self) -> String {
        let parts = [Some("cluster"), self.database.as_deref(), self.table.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(".")
    }

    fn of(entry: AclEntry) -> Self {
        let name = entry.resource.filter(|_| entry.resource_type != CLUSTER);
        let (database, table) = match name.as_ref().and_then(|name| name.split_once('.')) {
            Some((database, table)) => (Some(database.to_owned()), Some(table.to_owned())),
            None if entry.resource_type == TABLE => (name.clone(), name),
            None => (name, None),
        };
        let principal = [entry.principal_type, entry.principal].map(Option::unwrap_or_default);
        Self {
            database,
            table,
            principal: principal.join(":"),
            operation: OPERATIONS.word(entry.operation),
            permission: PERMISSIONS.word(entry.permission),
            host: entry.host.unwrap_or_default(),
        }
    }
}

/// One ACL, or all that match where a part is `ANY`.
#[derive(Debug, Clone, PartialEq)]
pub struct AclFilter(AclEntry);

impl AclFilter {
    pub fn all() -> Self {
        Self(AclEntry { resource_type: ANY, operation: ANY, permission: ANY, ..Default::default() })
    }

    pub fn parse([resource, permission, principal, operation, host]: [&str; 5]) -> Result<Self> {
        let is = |text: &str, word: &str| text.eq_ignore_ascii_case(word);
        let (resource_type, resource) = match resource.split('.').collect::<Vec<_>>()[..] {
            [any] if is(any, "ANY") => (ANY, None),
            [cluster] if is(cluster, "cluster") => (CLUSTER, Some("fluss-cluster".to_owned())),
            [cluster, database] if is(cluster, "cluster") => (DATABASE, Some(database.to_owned())),
            [cluster, database, table] if is(cluster, "cluster") => {
                (TABLE, Some(format!("{database}.{table}")))
            }
            [_, _] => (TABLE, Some(resource.to_owned())),
            _ => {
                return Err(Error::invalid(format!(
                    "'{resource}' is not a resource: write 'cluster', 'cluster.DATABASE' or \
                     'cluster.DATABASE.TABLE'"
                )));
            }
        };
        let (kind, name) = match principal.split(':').collect::<Vec<_>>()[..] {
            [any] if is(any, "ANY") => (None, None),
            [all] if is(all, "ALL") => (Some("*"), Some("*")),
            [kind, name] if !kind.is_empty() && !name.is_empty() => (Some(kind), Some(name)),
            _ => {
                return Err(Error::invalid(format!(
                    "'{principal}' is not a principal: write its type and name, as in \
                     'User:alice', or 'ALL' for everyone"
                )));
            }
        };
        Ok(Self(AclEntry {
            resource,
            resource_type,
            principal: name.map(str::to_owned),
            principal_type: kind.map(str::to_owned),
            host: (!is(host, "ANY")).then(|| host.to_owned()),
            operation: OPERATIONS.code(operation)?,
            permission: PERMISSIONS.code(permission)?,
        }))
    }

    /// Fails unless it names one ACL that a server can store.
    fn check_exact(&self) -> Result<()> {
        let AclEntry { resource: Some(name), principal: Some(_), host: Some(_), .. } = &self.0
        else {
            return Err(only_a_filter());
        };
        if [self.0.operation, self.0.permission].contains(&ANY) {
            return Err(only_a_filter());
        }
        match name.split('.').find(|part| *part != "*" && !is_valid_name(part)) {
            Some(part) => Err(Error::invalid(format!(
                "no database or table can be called '{part}': a name has letters, digits, _ and -"
            ))),
            None => Ok(()),
        }
    }
}

fn only_a_filter() -> Error {
    Error::invalid(
        "'ANY' finds ACLs, and cannot be granted. For every operation or principal write 'ALL', \
         for every resource 'cluster', and for every host '*'.",
    )
}

fn explained(error: Error) -> Error {
    match error.code() {
        Some(code::SECURITY_DISABLED) => Error::unsupported(
            "this cluster has no ACLs, and lets every user do everything. Its servers check \
             rights only if they start with 'authorizer.enabled: true'.",
        ),
        _ => error,
    }
}

impl Client {
    pub async fn add_acl(&self, acl: &AclFilter) -> Result<()> {
        acl.check_exact()?;
        let request = CreateAcls { entries: vec![acl.0.clone()] };
        let outcomes = self.command(&request).await.map_err(explained)?.entries;
        outcomes.iter().try_for_each(|it| wire::check(it.error_code, it.error_message.as_deref()))
    }

    pub async fn drop_acls(&self, filter: &AclFilter) -> Result<()> {
        let request = DropAcls { filters: vec![filter.0.clone()] };
        for dropped in self.command(&request).await.map_err(explained)?.filters {
            wire::check(dropped.error_code, dropped.error_message.as_deref())?;
            for entry in dropped.entries {
                wire::check(entry.error_code, entry.error_message.as_deref())?;
            }
        }
        Ok(())
    }

    /// The ACLs on what this user may describe, sorted. The coordinator is asked, because the other
    /// servers hear of a change a moment later.
    pub async fn acls(&self, filter: &AclFilter) -> Result<Vec<Acl>> {
        let answer = self.command(&ListAcls { filter: filter.0.clone() }).await;
        let mut acls: Vec<_> =
            answer.map_err(explained)?.entries.into_iter().map(Acl::of).collect();
        acls.sort();
        Ok(acls)
    }

    /// The databases in which this user may see tables. A right on a single table does not make a
    /// server list its database, but the user can see that right.
    pub(crate) async fn databases_with_rights(&self) -> Result<Vec<String>> {
        let mut names = self.databases().await?;
        let filter = AclEntry { resource_type: TABLE, ..AclFilter::all().0 };
        let entries = match self.ask(&ListAcls { filter }).await {
            Err(e) if e.code() == Some(code::SECURITY_DISABLED) => Vec::new(),
            answer => answer?.entries,
        };
        let granted = entries.into_iter().filter_map(|entry| Acl::of(entry).database);
        names.extend(granted.filter(|name| is_valid_name(name)));
        names.sort();
        names.dedup();
        Ok(names)
    }
}
