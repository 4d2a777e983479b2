//! Protobuf payloads as Arrow rows. Fields go by their numbers, so the latest version of a schema
//! reads the messages of all.

mod arrays;
mod descriptor;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use fluss_core::error::{Error, Result};
use prost_reflect::{DynamicMessage, MessageDescriptor};

pub(super) use self::descriptor::{listed, native};
use crate::decoder::PulsarDecoder;

#[derive(Debug)]
pub(super) struct ProtobufDecoder {
    message: MessageDescriptor,
    schema: SchemaRef,
}

impl ProtobufDecoder {
    pub(super) fn new(message: MessageDescriptor) -> Result<Self> {
        Ok(Self { schema: Arc::new(Schema::new(arrays::fields(&message)?)), message })
    }
}

impl PulsarDecoder for ProtobufDecoder {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let decode = |payload: &&[u8]| DynamicMessage::decode(self.message.clone(), *payload);
        let messages: Vec<_> =
            payloads.iter().map(decode).collect::<Result<_, _>>().map_err(Error::corrupt)?;
        let messages: Vec<_> = messages.iter().map(Some).collect();
        let columns = arrays::columns(&messages, &self.message, self.schema.fields())?;
        let options = RecordBatchOptions::new().with_row_count(Some(payloads.len()));
        Ok(RecordBatch::try_new_with_options(self.schema(), columns, &options)?)
    }
}
