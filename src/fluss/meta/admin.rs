//! Listing, describing, changing and dropping databases, tables and partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result, did_you_mean};
use serde_json::json;

use super::client::Client;
use super::release;
use super::release::Release;
use super::table_info::{Partition, TableInfo, bucket_count};
use crate::format::{Column, TableName, columns_from_json, is_valid_name, type_to_json};
use crate::wire::{code, messages as wire};

impl Client {
    pub async fn databases(&self) -> Result<Vec<String>> {
        let mut names = self.ask(&wire::ListDatabases {}).await?.names;
        names.sort();
        Ok(names)
    }

    /// Whether there is a database that `name`, in lower case, can mean. A server tells that even to
    /// a user who has no rights on it.
    pub async fn has_database(&self, name: &str) -> Result<bool> {
        let request = wire::DatabaseExists { database: name.to_owned() };
        Ok(is_valid_name(name) && self.ask(&request).await?.exists
            || self.databases().await?.iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let mut names = self.ask(&wire::ListTables { database: database.to_owned() }).await?.names;
        names.sort();
        Ok(names)
    }

    /// The table of exactly this name, as it is now.
    pub async fn table(&self, name: &TableName) -> Result<Arc<TableInfo>> {
        let (client, request) = (self.clone(), wire::GetTableInfo { path: name.into() });
        self.definitions().get(name, async move { client.ask(&request).await }).await
    }

    /// Like [`Self::table`], but a lower-case name also finds a table that differs only in case,
    /// if just one does. SQL folds unquoted names to lower case.
    pub async fn find_table(&self, name: &TableName) -> Result<Arc<TableInfo>> {
        match self.table(name).await {
            Err(e) if e.kind() == ErrorKind::NotFound => {}
            found => return found,
        }
        let database = spelling("database", "", &name.database, &self.databases().await?)?;
        let table = spelling(
            "table",
            &format!("{database}."),
            &name.table,
            &self.tables(&database).await?,
        )?;
        self.table(&TableName { database, table }).await
    }

    /// The columns that a table had at one version of its schema.
    pub(crate) async fn columns_at(
        &self,
        table: &TableName,
        schema_id: i32,
    ) -> Result<Vec<Column>> {
        let answer = self
            .ask(&wire::GetTableSchema { path: table.into(), schema_id: Some(schema_id) })
            .await?;
        columns_from_json(&answer.json)
    }

    /// The table's partitions, sorted by name.
    pub async fn partitions(&self, table: &TableInfo) -> Result<Vec<Partition>> {
        let answer = self.ask(&wire::ListPartitions { path: (&table.name).into() }).await?;
        let partition = |info: wire::PartitionInfo| {
            let value = |key: &String| {
                let entry = info.spec.values.iter().find(|entry| entry.key == *key);
                entry
                    .map(|entry| entry.value.clone())
                    .ok_or_else(|| table.changed("was dropped and re-created"))
            };
            let values =
                table.definition.partition_keys.iter().map(value).collect::<Result<Vec<_>>>()?;
            let buckets = bucket_count(info.bucket_count.or(Some(table.buckets)))?;
            Ok(Partition { id: info.id, name: values.join("$"), values, buckets })
        };
        let mut partitions =
            answer.partitions.into_iter().map(partition).collect::<Result<Vec<_>>>()?;
        partitions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(partitions)
    }

    pub async fn create_database(
        &self,
        name: &str,
        comment: Option<&str>,
        properties: &BTreeMap<String, String>,
        if_not_exists: bool,
    ) -> Result<()> {
        let mut json = json!({"version": 1, "custom_properties": properties});
        if let Some(comment) = comment {
            json["comment"] = json!(comment);
        }
        let json = Some(json.to_string().into());
        self.command(&wire::CreateDatabase {
            database: name.to_owned(),
            ignore_if_exists: if_not_exists,
            json,
        })
        .await
        .map(drop)
    }

    pub async fn drop_database(&self, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
        if !is_valid_name(name) {
            let missing = Error::not_found(format!("database {name} does not exist"));
            return if if_exists {
                Ok(())
            } else {
                Err(missing.with_code(code::DATABASE_NOT_EXIST))
            };
        }
        self.command(&wire::DropDatabase {
            database: name.to_owned(),
            ignore_if_missing: if_exists,
            cascade,
        })
        .await
        .map(drop)
    }

    pub async fn drop_table(&self, name: &TableName, if_exists: bool) -> Result<()> {
        self.command(&wire::DropTable { path: name.into(), ignore_if_missing: if_exists })
            .await
            .map(drop)
    }

    pub async fn add_column(&self, name: &TableName, column: &Column) -> Result<()> {
        self.require(vec![(Release::V0_9, "adding a column".to_owned())]).await?;
        let add_columns = vec![wire::AddColumn {
            name: column.name.clone(),
            type_json: type_to_json(&column.data_type).to_string().into(),
            comment: column.comment.clone(),
            position: 0,
        }];
        self.command(&wire::AlterTable { path: name.into(), add_columns, ..Default::default() })
            .await
            .map(drop)
    }

    /// Sets each property that has a value, and resets the others.
    pub async fn alter_properties(
        &self,
        name: &TableName,
        changes: &[(String, Option<String>)],
    ) -> Result<()> {
        let mut needs = vec![(Release::V0_8, "changing a table's options".to_owned())];
        needs.extend(
            changes.iter().filter_map(|(key, value)| release::need_of_option(key, value.as_ref()?)),
        );
        self.require(needs).await?;
        let change = |(key, value): &(String, Option<String>)| wire::AlterProperty {
            key: key.clone(),
            value: value.clone(),
            operation: i32::from(value.is_none()),
        };
        let properties = changes.iter().map(change).collect();
        self.command(&wire::AlterTable { path: name.into(), properties, ..Default::default() })
            .await
            .map(drop)
    }

    pub async fn create_partition(
        &self,
        table: &TableInfo,
        values: &[String],
        if_not_exists: bool,
    ) -> Result<()> {
        let spec = partition_spec(table, values);
        self.command(&wire::CreatePartition {
            path: (&table.name).into(),
            spec,
            ignore_if_exists: if_not_exists,
        })
        .await
        .map(drop)
    }

    pub async fn drop_partition(
        &self,
        table: &TableInfo,
        values: &[String],
        if_exists: bool,
    ) -> Result<()> {
        let spec = partition_spec(table, values);
        self.command(&wire::DropPartition {
            path: (&table.name).into(),
            spec,
            ignore_if_missing: if_exists,
        })
        .await
        .map(drop)
    }
}

fn partition_spec(table: &TableInfo, values: &[String]) -> wire::PartitionSpec {
    let entries = table.definition.partition_keys.iter().zip(values);
    wire::PartitionSpec {
        values: entries
            .map(|(key, value)| wire::KeyValue { key: key.clone(), value: value.clone() })
            .collect(),
    }
}

/// The name in `known` that `name` means.
fn spelling(what: &str, prefix: &str, name: &str, known: &[String]) -> Result<String> {
    if known.iter().any(|known| known == name) {
        return Ok(name.to_owned());
    }
    let alike: Vec<_> =
        known.iter().filter(|known| known.eq_ignore_ascii_case(name)).map(String::as_str).collect();
    let hint = match alike[..] {
        [only] if name == name.to_lowercase() => return Ok(only.to_owned()),
        [] => did_you_mean(name, known.iter().map(String::as_str)),
        _ => format!(" Names are case-sensitive: quote it as \"{}\".", alike.join("\" or \"")),
    };
    Err(Error::not_found(format!("{what} {prefix}{name} does not exist.{hint}")))
}
