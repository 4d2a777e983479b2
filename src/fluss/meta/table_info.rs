//! A table as a server describes it, and what follows from that.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::datatypes::SchemaRef;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{PartitionRef, SplitId};
use fluss_core::types::SqlType;
use serde::{Deserialize, Serialize};

use crate::format::row::{KeyFormat, RowFormat, encode_keys};
use crate::format::{Column, TableDefinition, TableName, partition_name, type_mapper};
use crate::wire::messages::TablePath;

/// The most buckets that a table or partition may claim.
const MAX_BUCKETS: i32 = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct TableInfo {
    pub name: TableName,
    pub id: i64,
    /// The creation time. A wiped cluster reuses ids, so only both together identify a table.
    pub created: i64,
    pub schema_id: i32,
    pub definition: TableDefinition,
    pub schema: SchemaRef,
    pub buckets: i32,
    /// Column indices of the definition's keys.
    pub primary_key: Vec<usize>,
    pub partition_key: Vec<usize>,
    pub(crate) bucket_key: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub id: i64,
    pub name: String,
    /// A value for each partition key, as partition names spell them.
    pub values: Vec<String>,
    pub buckets: i32,
}

/// A bucket as the protocol names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bucket {
    pub table: i64,
    pub partition: Option<i64>,
    pub index: i32,
}

/// How a primary-key table stores a row: a tag, if its rows can expire, a schema id and the row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ValueLayout {
    tag_bytes: usize,
}

impl ValueLayout {
    /// In every value layout, this is how a server sends a value.
    pub(crate) const PLAIN: Self = Self { tag_bytes: 0 };

    /// Whether the server can drop a row for its age, which leaves no record in the log.
    pub(crate) fn rows_expire(self) -> bool {
        self.tag_bytes > 0
    }

    /// The schema id and the row of `value`.
    #[inline]
    pub(crate) fn split(self, value: &[u8]) -> Result<(i16, &[u8])> {
        let parts = value.get(self.tag_bytes..).and_then(|rest| rest.split_first_chunk::<2>());
        let (id, row) = parts.ok_or_else(|| Error::corrupt("a stored value is too short"))?;
        Ok((i16::from_le_bytes(*id), row))
    }
}

impl From<&SplitId> for Bucket {
    fn from(id: &SplitId) -> Self {
        Self {
            table: id.table_id,
            partition: id.partition.as_ref().map(|p| p.id),
            index: id.bucket,
        }
    }
}

impl From<&TableName> for TablePath {
    fn from(name: &TableName) -> Self {
        Self { database: name.database.clone(), table: name.table.clone() }
    }
}

pub(super) fn bucket_count(count: Option<i32>) -> Result<i32> {
    count.filter(|count| (1..=MAX_BUCKETS).contains(count)).ok_or_else(|| {
        Error::corrupt(format!("its bucket count is not between 1 and {MAX_BUCKETS}"))
    })
}

impl TableInfo {
    pub fn new(
        name: TableName,
        id: i64,
        created: i64,
        schema_id: i32,
        definition: TableDefinition,
    ) -> Result<Self> {
        let indices = |names: &[String]| -> Result<Vec<usize>> {
            let index = |name: &String| {
                let index = definition.columns.iter().position(|column| column.name == *name);
                index.ok_or_else(|| Error::corrupt(format!("its key '{name}' is not a column")))
            };
            names.iter().map(index).collect()
        };
        if definition.columns.is_empty() {
            return Err(Error::corrupt("it has no columns"));
        }
        let mut table = Self {
            primary_key: indices(&definition.primary_key)?,
            partition_key: indices(&definition.partition_keys)?,
            bucket_key: indices(&definition.bucket_keys)?,
            buckets: bucket_count(definition.bucket_count)?,
            schema: Arc::new(type_mapper::to_schema(&definition)),
            name,
            id,
            created,
            schema_id,
            definition,
        };
        if table.bucket_key.is_empty() {
            table.bucket_key = table.stored_key();
        }
        Ok(table)
    }

    pub fn columns(&self) -> &[Column] {
        &self.definition.columns
    }

    pub fn has_primary_key(&self) -> bool {
        !self.primary_key.is_empty()
    }

    pub fn is_partitioned(&self) -> bool {
        !self.partition_key.is_empty()
    }

    pub fn has_lake(&self) -> bool {
        self.definition.has_property("table.datalake.enabled", "true")
    }

    /// The primary key without the partition key: what tells rows apart within a bucket.
    pub(crate) fn stored_key(&self) -> Vec<usize> {
        self.primary_key
            .iter()
            .copied()
            .filter(|column| !self.partition_key.contains(column))
            .collect()
    }

    pub fn merge_engine(&self) -> Option<String> {
        self.definition.properties.get("table.merge-engine").map(|engine| engine.to_lowercase())
    }

    /// Whether its log can hold anything but inserts.
    pub fn has_changes(&self) -> bool {
        self.has_primary_key() && self.merge_engine().as_deref() != Some("first_row")
    }

    /// What the servers do with a delete, in lower case. Only `allow` means that they apply it.
    pub fn delete_behavior(&self) -> String {
        let default = if self.merge_engine().is_some() { "ignore" } else { "allow" };
        let behavior = self.definition.properties.get("table.delete.behavior");
        behavior.map_or(default, String::as_str).to_lowercase()
    }

    pub(crate) fn types(&self, columns: &[usize]) -> Vec<SqlType> {
        columns.iter().map(|&column| self.columns()[column].data_type.clone()).collect()
    }

    /// The format of the log's rows, or `None` for Arrow.
    pub(crate) fn log_format(&self) -> Result<Option<RowFormat>> {
        self.format("table.log.format", "ARROW")
    }

    pub(crate) fn kv_format(&self) -> Result<RowFormat> {
        self.format("table.kv.format", "COMPACTED")?
            .ok_or_else(|| Error::unsupported("'table.kv.format' is ARROW"))
    }

    /// The layout of the values in the table's snapshots.
    pub(crate) fn value_layout(&self) -> Result<ValueLayout> {
        let key = "table.kv.value-layout-version";
        match self.definition.properties.get(key).map(|version| version.trim()) {
            None | Some("1") => Ok(ValueLayout::PLAIN),
            Some("2") => Ok(ValueLayout { tag_bytes: 8 }),
            Some(other) => Err(Error::unsupported(format!(
                "{}: this version does not know '{key}' = '{other}'",
                self.name
            ))),
        }
    }

    fn format(&self, key: &str, default: &str) -> Result<Option<RowFormat>> {
        match self
            .definition
            .properties
            .get(key)
            .map_or(default, String::as_str)
            .to_uppercase()
            .as_str()
        {
            "ARROW" => Ok(None),
            "INDEXED" => Ok(Some(RowFormat::Indexed)),
            "COMPACTED" => Ok(Some(RowFormat::Compacted)),
            other => Err(Error::unsupported(format!(
                "{}: this version does not know '{key}' = '{other}'",
                self.name
            ))),
        }
    }

    pub(crate) fn key_format(&self) -> Result<KeyFormat> {
        KeyFormat::of_primary_key(&self.definition.properties, self.bucket_key == self.stored_key())
    }

    /// Encodes the values of the `key` columns. `arrays` has an array for each of them.
    pub(crate) fn encode_key(
        &self,
        format: KeyFormat,
        key: &[usize],
        arrays: &[ArrayRef],
    ) -> Result<BinaryArray> {
        encode_keys(format, &self.types(key), arrays)
            .map_err(|e| e.context(format_args!("the key of {}", self.name)))
    }

    /// A function from a row and a bucket count to the bucket that Java's client would choose.
    /// `arrays` holds the bucket key's columns.
    pub(crate) fn bucketing(
        &self,
        arrays: &[ArrayRef],
    ) -> Result<impl Fn(usize, i32) -> i32 + use<>> {
        let format = KeyFormat::of_bucket_key(&self.definition.properties)?;
        let keys = self.encode_key(format, &self.bucket_key, arrays)?;
        Ok(move |row, buckets| format.bucket(keys.value(row), buckets))
    }

    /// The values that name the partition of `row`. `arrays` holds the partition key's columns.
    pub(crate) fn partition_of(&self, arrays: &[ArrayRef], row: usize) -> Result<Vec<String>> {
        let value = |(&index, array): (&usize, &ArrayRef)| {
            let column = &self.columns()[index];
            partition_name::format_value(&column.data_type, array, row)
                .map_err(|e| e.context(format_args!("column '{}'", column.name)))
        };
        self.partition_key.iter().zip(arrays).map(value).collect()
    }

    /// The ids of the buckets of `partition`, or of the table if it has no partitions.
    pub fn split_ids(
        &self,
        partition: Option<&Partition>,
    ) -> impl Iterator<Item = SplitId> + use<> {
        let id = SplitId {
            table: self.name.to_string(),
            table_id: self.id,
            created: self.created,
            partition: partition.map(|p| PartitionRef { name: p.name.clone(), id: p.id }),
            bucket: 0,
        };
        (0..partition.map_or(self.buckets, |p| p.buckets))
            .map(move |bucket| SplitId { bucket, ..id.clone() })
    }

    /// Whether rows of `columns` can be read as rows of this table: one list must begin with
    /// the other, as it does after `ADD COLUMN`.
    pub(crate) fn agrees_with(&self, columns: &[Column]) -> bool {
        self.columns().iter().zip(columns).all(|(ours, theirs)| {
            ours.name == theirs.name
                && type_mapper::to_arrow(&ours.data_type)
                    == type_mapper::to_arrow(&theirs.data_type)
        })
    }

    pub(crate) fn changed(&self, how: impl fmt::Display) -> Error {
        Error::new(
            ErrorKind::TableChanged,
            format!("table {} {how} while it was in use", self.name),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(layout: &str) -> TableInfo {
        let json = br#"{"bucket_count":1,"schema":{"columns":[
        {"name":"id","data_type":{"type":"INTEGER"}}]}}"#;
        let mut definition = TableDefinition::from_json(json).unwrap();
        definition.properties.insert("table.kv.value-layout-version".to_owned(), layout.to_owned());
        TableInfo::new(TableName::new("db", "t"), 1, 0, 7, definition).unwrap()
    }

    /// The bytes follow the description in Fluss's `KvValueLayout`.
    #[test]
    fn only_a_snapshot_of_layout_2_has_a_tag_before_the_schema_id() {
        let (plain, tagged) = (b"\x07\0row", b"\0\0\x01\x90\0\0\0\x01\x07\0row");
        let expected = (7, &b"row"[..]);
        assert_eq!(table("1").value_layout().unwrap().split(plain).unwrap(), expected);
        assert_eq!(table("2").value_layout().unwrap().split(tagged).unwrap(), expected);
        assert!(table("2").value_layout().unwrap().split(plain).is_err());
        assert_eq!(table("3").value_layout().unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
