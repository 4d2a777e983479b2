//! The columns of each way to read a table, and where their values come from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fluss_core::error::{Error, Result};
use fluss_core::source::RowKind;
use fluss_lake::PLACES;
use serde::{Deserialize, Serialize};

use crate::meta::TableInfo;

/// A way to read a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// The table's own columns.
    Current,
    /// The table's columns and `__row_kind`, and with `metadata` where each row came from.
    Log {
        metadata: bool,
    },
    Changelog,
    Binlog,
    /// The table's own columns, then [`Shape::FOUND_IN`]: what `UPDATE` and `DELETE` read.
    Located,
    /// The lake alone, as it is now: the table's own columns, and with `places` those in which the
    /// lake records where each row came from.
    Lake {
        places: bool,
    },
    /// The table's own columns, and its rows after every commit before a time.
    Past {
        /// Since 1970.
        millis: i64,
    },
}

impl Shape {
    /// The column that holds the bucket in which a current row is stored.
    pub const FOUND_IN: &'static str = "__found_in_bucket";

    /// Whether it reads current rows, and not the log.
    pub fn is_current(self) -> bool {
        matches!(self, Self::Current | Self::Located)
    }

    /// The time that it reads the table as of, unless that is the present.
    pub(super) fn time(self) -> Option<i64> {
        if let Self::Past { millis } = self { Some(millis) } else { None }
    }

    /// Whether it reads a range of the log, and so takes a start and a stop.
    pub fn is_log(self) -> bool {
        matches!(self, Self::Log { .. } | Self::Changelog | Self::Binlog)
    }
}

/// A column that is not one of the table's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meta {
    RowKind,
    Bucket,
    Offset,
    Timestamp,
    Table,
    ChangeType,
    Before,
    After,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Table(usize),
    Meta(Meta),
}

#[derive(Debug)]
pub struct Layout {
    pub(super) shape: Shape,
    pub schema: SchemaRef,
    pub(super) origins: Vec<Origin>,
    /// How many columns the table has.
    pub width: usize,
}

impl Layout {
    /// `from_rows` says that the read starts with rows that may have no offset or time.
    pub(super) fn new(
        table: &TableInfo,
        shape: Shape,
        from_rows: bool,
        many_tables: bool,
    ) -> Result<Self> {
        let own = table
            .schema
            .fields()
            .iter()
            .enumerate()
            .map(|(i, f)| (Origin::Table(i), f.as_ref().clone()));
        let meta = |meta, name: &str, data_type, nullable| {
            (Origin::Meta(meta), Field::new(name, data_type, nullable))
        };
        let instant = || DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        let flink = [
            meta(Meta::ChangeType, "_change_type", DataType::Utf8, false),
            meta(Meta::Offset, "_log_offset", DataType::Int64, false),
            meta(Meta::Timestamp, "_commit_timestamp", instant(), false),
        ];
        let place = [
            meta(Meta::Bucket, PLACES[0], DataType::Int32, false),
            meta(Meta::Offset, PLACES[1], DataType::Int64, from_rows),
            meta(Meta::Timestamp, PLACES[2], instant(), from_rows),
        ];
        let columns: Vec<_> = match shape {
            Shape::Current | Shape::Past { .. } => own.collect(),
            Shape::Located => {
                own.chain([meta(Meta::Bucket, Shape::FOUND_IN, DataType::Int32, false)]).collect()
            }
            Shape::Log { metadata } => {
                let table =
                    many_tables.then(|| meta(Meta::Table, "__table", DataType::Utf8, false));
                let kind = (Origin::Meta(Meta::RowKind), RowKind::field());
                own.chain([kind])
                    .chain(place.into_iter().chain(table).filter(|_| metadata))
                    .collect()
            }
            Shape::Lake { places } => own.chain(place.into_iter().filter(|_| places)).collect(),
            Shape::Changelog => flink.into_iter().chain(own).collect(),
            Shape::Binlog if table.has_primary_key() => {
                let row = || DataType::Struct(table.schema.fields().clone());
                let images = [
                    meta(Meta::Before, "before", row(), true),
                    meta(Meta::After, "after", row(), true),
                ];
                flink.into_iter().chain(images).collect()
            }
            Shape::Binlog => {
                return Err(Error::invalid(format!(
                    "{} has no primary key, and so no $binlog. Use $changelog.",
                    table.name
                )));
            }
        };
        let (origins, fields): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let added =
            origins.iter().zip(&fields).filter(|(origin, _)| matches!(origin, Origin::Meta(_)));
        if let Some((_, field)) = added
            .into_iter()
            .find(|(_, field)| fields.iter().filter(|f| f.name() == field.name()).count() > 1)
        {
            return Err(Error::unsupported(format!(
                "{} has a column named {}, which this way of reading it adds too. Query the table itself or its $changelog.",
                table.name,
                field.name()
            )));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, table.schema.metadata().clone()));
        Ok(Self { shape, schema, origins, width: table.columns().len() })
    }

    /// The table column behind a source column, or `None` for an added column.
    pub fn table_column(&self, column: usize) -> Option<usize> {
        match self.origins.get(column) {
            Some(Origin::Table(index)) => Some(*index),
            _ => None,
        }
    }

    pub fn meta(&self, column: usize) -> Option<Meta> {
        match self.origins.get(column) {
            Some(Origin::Meta(meta)) => Some(*meta),
            _ => None,
        }
    }

    /// The table columns, ascending, that the source's `columns` are made from.
    pub(super) fn table_columns(&self, columns: &[usize]) -> Vec<usize> {
        if columns
            .iter()
            .any(|&column| matches!(self.meta(column), Some(Meta::Before | Meta::After)))
        {
            return (0..self.width).collect();
        }
        columns.iter().filter_map(|&column| self.table_column(column)).collect()
    }
}
