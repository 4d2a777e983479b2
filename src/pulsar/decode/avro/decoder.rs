//! Decodes Avro messages, each by the version of the schema that it was written with.

use std::sync::Arc;

use apache_avro::Schema as Avro;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use fluss_core::error::{Error, Result};

use super::arrays::{columns, plain};
use super::evolution::Versions;
use super::lengths;
use super::schema::{fields, parse};
use crate::decode::guard::guarded;
use crate::decoder::PulsarDecoder;

/// Reads messages that were written with the schema `writer` as rows of the schema `reader`.
#[derive(Debug)]
pub(crate) struct AvroDecoder {
    writer: Avro,
    /// `None` if both schemas are the same.
    reader: Option<Avro>,
    schema: SchemaRef,
}

impl AvroDecoder {
    pub(crate) fn new(writer: &[u8], reader: &[u8]) -> Result<Self> {
        let differs = writer != reader;
        let (writer, reader) = (parse(writer)?, parse(reader)?);
        // This refuses a recursive schema, whose messages could nest until the stack overflows.
        fields(&writer, &DataType::Binary)?;
        let schema = Arc::new(Schema::new(fields(&reader, &DataType::Binary)?));
        Ok(Self { writer, reader: differs.then_some(reader), schema })
    }

    fn value(&self, mut payload: &[u8], names: &NamesRef<'_>) -> Result<Value> {
        lengths::check(payload, &self.writer, names)?;
        guarded(|| {
            apache_avro::from_avro_datum(&self.writer, &mut payload, None).map_err(Error::corrupt)
        })
    }
}

impl PulsarDecoder for AvroDecoder {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let resolved = ResolvedSchema::try_from(&self.writer).map_err(Error::unsupported)?;
        let names = resolved.get_names();
        let values = payloads.iter().map(|payload| self.value(payload, names));
        let values = match &self.reader {
            None => values.collect::<Result<Vec<_>>>()?,
            Some(reader) => {
                let latest = ResolvedSchema::try_from(reader).map_err(Error::unsupported)?;
                let versions = Versions { writer: names, reader: latest.get_names() };
                let convert = |value| versions.convert(value, &self.writer, reader);
                values.map(|value| value.and_then(convert)).collect::<Result<_>>()?
            }
        };
        let values: Vec<_> = values.iter().map(plain).collect();
        Ok(RecordBatch::try_new(self.schema(), columns(&values, self.schema.fields())?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: &str = r#"{"type":"record","name":"Row","aliases":["Old"],"fields":[
        {"name":"a","type":["null","string"],"default":null},
        {"name":"b","type":{"type":"array","items":"long"}},
        {"name":"c","type":{"type":"map","values":{"type":"fixed","name":"Pair","size":2}}},
        {"name":"d","type":{"type":"bytes","logicalType":"decimal","precision":4,"scale":1}},
        {"name":"e","type":{"type":"enum","name":"Kind","symbols":["X","Y"]}},
        {"name":"f","type":"Pair"}]}"#;
    /// `"hi"`, `[1, 2]` in a block with a size, `{"k": "xy"}`, `0.7`, `Y`, `"zz"`.
    const MESSAGE: &[u8] = b"\x02\x04hi\x03\x04\x02\x04\x00\x02\x02kxy\x00\x02\x07\x02zz";

    fn read(decoder: &AvroDecoder, message: &[u8]) -> Result<()> {
        for column in decoder.decode(&[message])?.columns() {
            column.to_data().validate_full().unwrap();
            assert_eq!(column.len(), 1);
        }
        Ok(())
    }

    fn decoder(writer: &str, reader: &str) -> Result<AvroDecoder> {
        AvroDecoder::new(writer.as_bytes(), reader.as_bytes())
    }

    #[test]
    fn damaged_message_is_refused_or_gives_a_valid_row() {
        let decoder = decoder(SCHEMA, SCHEMA).unwrap();
        read(&decoder, MESSAGE).unwrap();
        assert!((0..MESSAGE.len()).all(|cut| read(&decoder, &MESSAGE[..cut]).is_err()));
        for message in fluss_testkit::fuzz::bytes(MESSAGE, 1000) {
            let _ = read(&decoder, &message);
        }
    }

    #[test]
    fn damaged_schema_is_refused_or_gives_a_valid_row() {
        for schema in fluss_testkit::fuzz::texts(SCHEMA, 400) {
            if let Ok(written) = decoder(&schema, SCHEMA) {
                let _ = read(&written, MESSAGE);
                let _ = read(&decoder(SCHEMA, &schema).unwrap(), MESSAGE);
            }
        }
        let message = parse(SCHEMA.replace("Kind", "no-name").as_bytes()).unwrap_err().to_string();
        assert!(message.contains("no-name"), "{message}");
    }

    #[test]
    fn few_bytes_cannot_stand_for_vast_values_or_types() {
        for schema in [
            r#"{"type":"array","items":"null"}"#,
            r#"{"type":"map","values":"long"}"#,
            r#"{"type":"fixed","name":"Vast","size":1000000000000000}"#,
        ] {
            assert!(read(&decoder(schema, schema).unwrap(), b"\xfe\xff\xff\xff\x03\x00").is_err());
        }
        let mut schema = serde_json::json!({"type": "fixed", "name": "T0", "size": 1});
        for level in 0..12 {
            let mut fields = vec![serde_json::json!({"name": "a", "type": schema})];
            let inner = format!("T{level}");
            fields.extend(
                ["b", "c", "d"].map(|name| serde_json::json!({"name": name, "type": inner})),
            );
            let name = format!("T{}", level + 1);
            schema = serde_json::json!({"type": "record", "name": name, "fields": fields});
        }
        let schema = schema.to_string();
        assert!(decoder(&schema, &schema).unwrap_err().to_string().contains("nested types"));
        assert!(parse("[".repeat(10_000).as_bytes()).is_err());
    }
}
