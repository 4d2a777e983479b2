//! `DESCRIBE EXTENDED`: a table's columns with their SQL types and their parts in its keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use fluss_client::format::{TableDefinition, type_mapper};
use fluss_core::error::Result;
use fluss_core::type_names::sql_type;
use fluss_live::tables::Declared;
use fluss_provider::FlussTable;

use crate::command::Name;
use crate::engine::Engine;

const COLUMNS: [&str; 6] = ["column_name", "data_type", "is_nullable", "key", "extras", "comment"];

pub(crate) fn schema() -> SchemaRef {
    Arc::new(Schema::new(COLUMNS.map(|name| Field::new(name, DataType::Utf8, false)).to_vec()))
}

impl Engine {
    pub(crate) async fn describe(&self, state: &SessionState, name: &Name) -> Result<RecordBatch> {
        let (_, table) = self.provider(state, name).await?;
        // A `$` relation has other columns than its table, and no key.
        let stored = table.downcast_ref::<FlussTable>().map(|it| it.source().first_table());
        let stored = stored.filter(|it| it.columns().len() == table.schema().fields().len());
        let definition = stored.map(|it| it.definition.clone()).unwrap_or_default();
        let declared = Declared::of(&definition.custom_properties);
        let mut rows: Vec<_> =
            table.schema().fields().iter().map(|it| row(it, &definition)).collect();
        for (at, it) in declared.computed {
            let is_nullable =
                if it.data_type.ends_with("NOT NULL") { "NO" } else { "YES" }.to_owned();
            let data_type = it.data_type.trim_end_matches(" NOT NULL").to_owned();
            let row = [
                it.name,
                data_type,
                is_nullable,
                String::new(),
                format!("AS {}", it.expr),
                it.comment.unwrap_or_default(),
            ];
            rows.insert(at.min(rows.len()), row);
        }
        if let Some(watermark) = declared.watermark
            && let Some([.., extras, _]) = rows.iter_mut().find(|row| row[0] == watermark.column)
        {
            *extras = format!("{extras} WATERMARK {}", watermark.expr).trim().to_owned();
        }
        let column = |at: usize| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef
        };
        Ok(RecordBatch::try_new(schema(), (0..COLUMNS.len()).map(column).collect())?)
    }
}

fn row(field: &Field, table: &TableDefinition) -> [String; 6] {
    let name = field.name();
    let column = table.columns.iter().find(|column| column.name == *name);
    let exact =
        type_mapper::to_column(field).ok().filter(|_| !field.data_type().is_unsigned_integer());
    let data_type = exact.map_or_else(
        || sql_type(field.data_type()),
        |it| it.data_type.with_nullable(true).to_string(),
    );
    let keys = [
        ("primary", &table.primary_key),
        ("partition", &table.partition_keys),
        ("bucket", &table.bucket_keys),
    ];
    let keys: Vec<_> =
        keys.into_iter().filter(|(_, key)| key.contains(name)).map(|(kind, _)| kind).collect();
    let extras = match column.and_then(|column| column.aggregate.as_ref()) {
        Some(aggregate) => format!("merged by {}", aggregate.function),
        None if table.auto_increment.contains(name) => "auto-increment".to_owned(),
        None => String::new(),
    };
    let is_nullable = if field.is_nullable() { "YES" } else { "NO" }.to_owned();
    let comment = column.and_then(|column| column.comment.clone()).unwrap_or_default();
    [name.clone(), data_type, is_nullable, keys.join(", "), extras, comment]
}
