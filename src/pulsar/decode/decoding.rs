//! Chooses a read's decoder, by its options or by the topic's registered schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use fluss_core::error::{Error, Result};

use super::avro::{self, AvroDecoder, DeclaredAvro};
use super::delimited::DelimitedDecoder;
use super::json::JsonDecoder;
use super::pair::{self, PairDecoder, Part};
use super::primitive::PrimitiveDecoder;
use super::protobuf::{self, ProtobufDecoder};
use crate::decoder::PulsarDecoder;
use crate::entry::Message;
use crate::messages::{Property, Registered};
use crate::spec::{Format, Spec};

/// The types of schema, each at the number that the protocol has for it.
const KINDS: &str = "BYTES STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE \
    TIME TIMESTAMP KEY_VALUE INSTANT LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE";
const JSON: i32 = 2;
const PROTOBUF: i32 = 3;
const AVRO: i32 = 4;
const KEY_VALUE: i32 = 15;
const PROTOBUF_NATIVE: i32 = 20;

/// How a read decodes, fixed when its table is made.
#[derive(Debug, Clone)]
pub(crate) struct Decoding {
    pub(crate) decoder: Arc<dyn PulsarDecoder>,
    /// The registered schema that the columns come from. If it is set, each message is decoded by
    /// the version of the schema that it was written with.
    pub(crate) registered: Option<Registered>,
}

impl Decoding {
    /// The decoding that the options ask for, or `None` if the topic's registered schema decides.
    pub(crate) fn declared(spec: &Spec) -> Result<Option<Self>> {
        let decoder: Arc<dyn PulsarDecoder> = match (&spec.decoder, &spec.columns, spec.format) {
            (Some(decoder), ..) => Arc::clone(decoder),
            (_, Some(columns), Format::Avro) => {
                Arc::new(DeclaredAvro::new(columns, spec.avro_row_nullable)?)
            }
            (_, Some(columns), Format::Csv | Format::Delimited) => {
                let delimiter = spec.field_delimiter.as_deref().unwrap_or(",");
                Arc::new(DelimitedDecoder::new(
                    columns.clone(),
                    delimiter,
                    spec.format == Format::Csv,
                )?)
            }
            (_, Some(columns), _) => Arc::new(JsonDecoder::new(columns.clone())?),
            (.., Format::Text) => Arc::new(PrimitiveDecoder(DataType::Utf8)),
            (.., Format::Bytes) => Arc::new(PrimitiveDecoder(DataType::Binary)),
            _ => return Ok(None),
        };
        Ok(Some(Self { decoder, registered: None }))
    }

    pub(crate) fn registered(format: Format, schema: Option<Registered>) -> Result<Self> {
        let schema = schema.unwrap_or_default();
        match format {
            Format::Json if schema.kind != JSON => Err(Error::invalid(
                "it has no registered JSON schema. Declare columns, as in schema => 'id BIGINT, name STRING'.",
            )),
            Format::Avro if schema.kind != AVRO => {
                Err(Error::invalid("it has no registered Avro schema"))
            }
            _ => Ok(Self {
                decoder: decoder(&schema, &schema)?,
                registered: (schema.kind > 0).then_some(schema),
            }),
        }
    }

    /// Where a key-value schema sends the key apart, puts it into the payloads.
    pub(crate) fn join_keys(&self, messages: &mut [Message]) {
        let encoding = self.registered.as_ref().and_then(|it| it.property("kv.encoding.type"));
        for message in messages.iter_mut().filter(|_| encoding == Some("SEPARATED")) {
            let has_value = !std::mem::take(&mut message.metadata.null_value);
            let value = Some(&message.payload[..]).filter(|_| has_value);
            message.payload = pair::join([message.metadata.key_bytes().as_deref(), value]);
        }
    }
}

/// The schemas of the key and of the value.
fn parts(schema: &Registered) -> Result<[Registered; 2]> {
    let part = |name: &str, definition: Option<&[u8]>| {
        let property = |what: &str| schema.property(&format!("{name}.schema.{what}"));
        let kind = property("type").filter(|kind| *kind != "NONE").unwrap_or("BYTES");
        let number = KINDS.split(' ').position(|known| known == kind).map(|at| at as i32);
        let number = number.filter(|number| *number != KEY_VALUE).ok_or_else(|| {
            Error::unsupported(format!(
                "its {name} has a schema of type {kind}. Read it with format 'bytes'."
            ))
        })?;
        let properties: BTreeMap<String, String> =
            serde_json::from_str(property("properties").unwrap_or("{}")).unwrap_or_default();
        let properties =
            properties.into_iter().map(|(k, v)| Property { key: k.into(), value: v.into() });
        Ok::<_, Error>(Registered {
            definition: definition.unwrap_or_default().to_vec(),
            kind: number,
            properties: properties.collect(),
        })
    };
    let [key, value] = pair::split(&schema.definition).map_err(|e| e.context("its schema"))?;
    Ok([part("key", key)?, part("value", value)?])
}

/// Reads what was written with the schema `writer` as the columns of `reader`.
pub(crate) fn decoder(writer: &Registered, reader: &Registered) -> Result<Arc<dyn PulsarDecoder>> {
    if writer.kind != reader.kind {
        return Err(Error::corrupt("it was written with another type of schema than the table's"));
    }
    let data_type = match reader.kind {
        // Producers write bytes as Base64 text.
        JSON => {
            return Ok(Arc::new(JsonDecoder::new(avro::fields(
                &avro::parse(&reader.definition)?,
                &DataType::Utf8,
            )?)?));
        }
        AVRO => return Ok(Arc::new(AvroDecoder::new(&writer.definition, &reader.definition)?)),
        PROTOBUF => return Ok(Arc::new(ProtobufDecoder::new(protobuf::listed(reader)?)?)),
        PROTOBUF_NATIVE => return Ok(Arc::new(ProtobufDecoder::new(protobuf::native(reader)?)?)),
        KEY_VALUE => {
            let (writers, readers) = (parts(writer)?, parts(reader)?);
            let part = |at: usize| {
                let is_row = [JSON, AVRO, PROTOBUF, PROTOBUF_NATIVE].contains(&readers[at].kind);
                decoder(&writers[at], &readers[at]).map(|decoder| Part { decoder, is_row })
            };
            return Ok(Arc::new(PairDecoder::new([part(0)?, part(1)?])));
        }
        0 => DataType::Binary,
        1 => DataType::Utf8,
        5 => DataType::Boolean,
        6 => DataType::Int8,
        7 => DataType::Int16,
        8 => DataType::Int32,
        9 => DataType::Int64,
        10 => DataType::Float32,
        11 => DataType::Float64,
        // Date, Time and Timestamp all hold milliseconds since 1970.
        12..=14 => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
        16 => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        17 => DataType::Date32,
        18 => DataType::Time64(TimeUnit::Nanosecond),
        19 => DataType::Timestamp(TimeUnit::Nanosecond, None),
        kind => {
            return Err(Error::unsupported(format!(
                "its schema is of type {kind}, which is unknown. Read it with format 'bytes', or a decoder of your own."
            )));
        }
    };
    Ok(Arc::new(PrimitiveDecoder(data_type)))
}
