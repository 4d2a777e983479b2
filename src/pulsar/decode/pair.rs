//! Messages of a key-value schema, as the columns `key` and `value`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::{Buf, Bytes};
use fluss_core::error::{Error, Result};

use crate::decoder::{PulsarDecoder, VALUE, spread};

/// The key and the value that `bytes` hold, each after its length. A length of -1 means NULL.
pub(super) fn split(mut bytes: &[u8]) -> Result<[Option<&[u8]>; 2]> {
    let mut part = || match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    };
    let parts = part().zip(part()).map(<[_; 2]>::from);
    parts.ok_or_else(|| Error::corrupt("it is not a key and a value"))
}

/// The reverse of [`split`], for a key that was sent apart from its value.
pub(super) fn join(parts: [Option<&[u8]>; 2]) -> Bytes {
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend(part.map_or(-1, |part| part.len() as i32).to_be_bytes());
        bytes.extend(part.unwrap_or_default());
    }
    bytes.into()
}

#[derive(Debug)]
pub(super) struct PairDecoder {
    parts: [Part; 2],
    schema: SchemaRef,
}

#[derive(Debug)]
pub(super) struct Part {
    pub(super) decoder: Arc<dyn PulsarDecoder>,
    /// Whether it has fields, and so is a row. Otherwise its one column stands for it.
    pub(super) is_row: bool,
}

impl Part {
    fn data_type(&self) -> DataType {
        match &self.decoder.schema().fields()[..] {
            [only] if !self.is_row => only.data_type().clone(),
            fields => DataType::Struct(fields.into()),
        }
    }

    fn decode(&self, payloads: &[Option<&[u8]>]) -> Result<ArrayRef> {
        let rows = self.decoder.decode(&payloads.iter().flatten().copied().collect::<Vec<_>>())?;
        let values = match rows.columns() {
            [only] if !self.is_row => Arc::clone(only),
            _ => Arc::new(StructArray::from(rows)),
        };
        spread(values, payloads.iter().map(Option::is_some))
    }
}

impl PairDecoder {
    pub(super) fn new(parts: [Part; 2]) -> Self {
        let field = |(name, part): (_, &Part)| Field::new(name, part.data_type(), true);
        let fields: Vec<_> = ["key", VALUE].into_iter().zip(&parts).map(field).collect();
        Self { parts, schema: Arc::new(Schema::new(fields)) }
    }
}

impl PulsarDecoder for PairDecoder {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let pairs = payloads.iter().map(|payload| split(payload)).collect::<Result<Vec<_>>>()?;
        let column = |(at, part): (usize, &Part)| {
            let payloads: Vec<_> = pairs.iter().map(|pair| pair[at]).collect();
            part.decode(&payloads).map_err(|e| e.context(self.schema.field(at).name()))
        };
        let columns = self.parts.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}
