//! Avro without a registered schema. As in SeaTunnel, the declared columns imply the writer's.

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef, TimeUnit};
use fluss_core::error::{Error, Result};
use serde_json::{Value, json};

use super::decoder::AvroDecoder;
use crate::decoder::{PulsarDecoder, nullable};

#[derive(Debug)]
pub(crate) struct DeclaredAvro {
    avro: AvroDecoder,
    schema: SchemaRef,
}

impl DeclaredAvro {
    pub(crate) fn new(columns: &Fields, has_null_rows: bool) -> Result<Self> {
        let writer = Implied { has_null_rows, records: 0 }.record(columns)?.to_string();
        let avro = AvroDecoder::new(writer.as_bytes(), writer.as_bytes())?;
        Ok(Self { avro, schema: Schema::new(nullable(columns)).into() })
    }
}

impl PulsarDecoder for DeclaredAvro {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let (rows, strict) =
            (self.avro.decode(payloads)?, CastOptions { safe: false, ..CastOptions::default() });
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(values, field)| cast_with_options(values, field.data_type(), &strict));
        Ok(RecordBatch::try_new(self.schema(), columns.collect::<Result<_, _>>()?)?)
    }
}

struct Implied {
    has_null_rows: bool,
    records: usize,
}

impl Implied {
    fn record(&mut self, columns: &Fields) -> Result<Value> {
        let mut fields = Vec::new();
        for column in columns {
            fields.push(json!({"name": column.name(), "type": self.of(column.data_type())?}));
        }
        self.records += 1;
        Ok(json!({"type": "record", "name": format!("row{}", self.records), "fields": fields}))
    }

    fn of(&mut self, data_type: &DataType) -> Result<Value> {
        use DataType::*;
        Ok(match data_type {
            Boolean => json!("boolean"),
            Int8 | Int16 | Int32 => json!("int"),
            Int64 => json!("long"),
            Float32 => json!("float"),
            Float64 => json!("double"),
            Utf8 => json!("string"),
            Binary => json!("bytes"),
            Decimal128(precision, scale) => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            Date32 => json!({"type": "int", "logicalType": "date"}),
            Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None) => {
                json!({"type": "long", "logicalType": "local-timestamp-millis"})
            }
            List(item) => json!({"type": "array", "items": self.of(item.data_type())?}),
            Map(entries, _) => match entries.data_type() {
                Struct(parts) if parts.len() == 2 => {
                    json!({"type": "map", "values": self.of(parts[1].data_type())?})
                }
                other => self.of(other)?,
            },
            Struct(columns) if self.has_null_rows => json!(["null", self.record(columns)?]),
            Struct(columns) => self.record(columns)?,
            _ => {
                return Err(Error::unsupported(
                    "Avro by declared columns has no TIME, no TIMESTAMP_LTZ and no nanoseconds. Register the topic's schema instead.",
                ));
            }
        })
    }
}
