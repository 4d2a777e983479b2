//! A run of messages as a batch: the decoded columns, `__row_kind`, and the metadata columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, MapBuilder, MapFieldNames, RecordBatch, StringArray, StringBuilder,
    TimestampMillisecondArray,
};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fluss_core::error::{Error, Result};
use fluss_core::source::{Counter, RowKind, ScanContext, SplitId};

use crate::access::TopicAccess;
use crate::columns::map_entries;
use crate::decoder::{PulsarDecoder, nullable, spread};
use crate::entry::Message;
use crate::envelope::Envelope;

/// All columns of a read whose payloads have the columns `decoded`.
pub(crate) fn schema(decoded: &Schema, metadata: bool) -> Result<SchemaRef> {
    let time = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
    let mut added = vec![RowKind::field()];
    if metadata {
        added.extend([
            Field::new("__topic", DataType::Utf8, false),
            Field::new("__partition", DataType::Int32, false),
            Field::new("__message_id", DataType::Utf8, false),
            Field::new("__key", DataType::Utf8, true),
            Field::new("__publish_time", time.clone(), false),
            Field::new("__event_time", time, true),
            Field::new("__properties", DataType::Map(map_entries(DataType::Utf8), false), false),
        ]);
    }
    match added.iter().find(|field| decoded.field_with_name(field.name()).is_ok()) {
        Some(field) => Err(Error::invalid(format!(
            "the messages' column {} has the name of one that the read adds",
            field.name()
        ))),
        None => Ok(Arc::new(Schema::new([nullable(decoded.fields()), added].concat()))),
    }
}

/// The messages that decoded, and their rows.
struct Decoded<'a> {
    skip_undecodable: bool,
    skipped: usize,
    partition: i32,
    kept: Vec<&'a Message>,
    /// One row for each message in `kept` that has a value.
    parts: Vec<RecordBatch>,
}

impl<'a> Decoded<'a> {
    /// Decodes `messages` together, and after an error each half, to find the messages at fault.
    fn add(&mut self, decoder: &dyn PulsarDecoder, messages: &'a [Message]) -> Result<()> {
        let payloads: Vec<&[u8]> = messages
            .iter()
            .filter(|message| !message.metadata.null_value)
            .map(|message| &message.payload[..])
            .collect();
        let outcome = if payloads.is_empty() {
            Ok(RecordBatch::new_empty(decoder.schema()))
        } else {
            decoder.decode(&payloads)
        };
        match (outcome, messages) {
            (Ok(rows), _)
                if rows.num_rows() != payloads.len()
                    || rows.num_columns() != decoder.schema().fields().len() =>
            {
                return Err(Error::invalid(
                    "the decoder must give one row, in its own columns, for each payload",
                ));
            }
            (Ok(rows), _) => {
                self.kept.extend(messages);
                self.parts.push(rows);
            }
            (Err(error), [message]) => self.reject(message, &error)?,
            (Err(_), _) => {
                let (left, right) = messages.split_at(messages.len() / 2);
                self.add(decoder, left)?;
                self.add(decoder, right)?;
            }
        }
        Ok(())
    }

    fn reject(&mut self, message: &Message, error: &Error) -> Result<()> {
        let id = message.label(self.partition);
        if !self.skip_undecodable {
            return Err(Error::corrupt(format!(
                "message {id} does not decode: {error}. Set on_error to 'skip' to pass over such messages."
            )));
        }
        log::debug!("skipping message {id}: {error}");
        self.skipped += 1;
        Ok(())
    }

    /// A message for each change that `messages` report.
    fn open(&mut self, envelope: Envelope, messages: &[Message]) -> Result<Vec<Message>> {
        let mut all = Vec::new();
        for message in messages.iter().filter(|message| !message.metadata.null_value) {
            match envelope.open(&message.payload) {
                Ok(changes) => all.extend(
                    changes.into_iter().map(|(kind, row)| message.change(kind, row.into())),
                ),
                Err(error) => self.reject(message, &error)?,
            }
        }
        Ok(all)
    }

    fn column(&self, index: usize) -> Result<ArrayRef> {
        let values = match &self.parts[..] {
            [only] => Arc::clone(only.column(index)),
            parts => {
                concat(&parts.iter().map(|part| part.column(index).as_ref()).collect::<Vec<_>>())?
            }
        };
        spread(values, self.kept.iter().map(|message| !message.metadata.null_value))
    }
}

pub(crate) fn batch(
    access: &TopicAccess,
    scan: &ScanContext,
    id: &SplitId,
    messages: &[Message],
    decoder: impl Fn(&Message) -> Arc<dyn PulsarDecoder>,
) -> Result<RecordBatch> {
    let mut decoded = Decoded {
        skip_undecodable: access.spec.skip_undecodable,
        skipped: 0,
        partition: id.bucket,
        kept: Vec::with_capacity(messages.len()),
        parts: Vec::new(),
    };
    let envelope = access.spec.format.envelope();
    let changes = envelope.map(|envelope| decoded.open(envelope, messages)).transpose()?;
    for run in
        changes.as_deref().unwrap_or(messages).chunk_by(|a, b| a.schema_version == b.schema_version)
    {
        decoded.add(&*decoder(&run[0]), run)?;
    }
    scan.metrics.add(Counter::Skipped, decoded.skipped);
    let width = access.decoding.decoder.schema().fields().len();
    scan.assemble(decoded.kept.len(), None, |index| match index.checked_sub(width) {
        None => decoded.column(index),
        Some(added) => added_column(added, id, &decoded.kept),
    })
}

/// One of the columns that [`schema`] adds.
fn added_column(index: usize, id: &SplitId, messages: &[&Message]) -> Result<ArrayRef> {
    let (rows, each) = (messages.len(), messages.iter());
    Ok(match index {
        0 => RowKind::to_column(&each.map(|message| message.kind).collect::<Vec<_>>()),
        1 => Arc::new(StringArray::from_iter_values(std::iter::repeat_n(&id.table, rows))),
        2 => Arc::new(Int32Array::from_value(id.bucket, rows)),
        3 => Arc::new(StringArray::from_iter_values(each.map(|message| message.label(id.bucket)))),
        4 => Arc::new(
            each.map(|message| message.metadata.key.as_deref().map(String::from_utf8_lossy))
                .collect::<StringArray>(),
        ),
        5 => Arc::new(
            TimestampMillisecondArray::from_iter_values(each.map(|message| message.publish_time))
                .with_timezone("UTC"),
        ),
        6 => {
            let times =
                each.map(|message| Some(message.metadata.event_time).filter(|time| *time != 0));
            Arc::new(times.collect::<TimestampMillisecondArray>().with_timezone("UTC"))
        }
        _ => {
            let names =
                MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
            let mut maps = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
            for message in each {
                for property in &message.metadata.properties {
                    maps.keys().append_value(String::from_utf8_lossy(&property.key));
                    maps.values().append_value(String::from_utf8_lossy(&property.value));
                }
                maps.append(true)?;
            }
            Arc::new(maps.finish())
        }
    })
}
