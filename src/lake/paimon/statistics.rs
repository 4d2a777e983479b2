//! The values in Paimon's manifests, as Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int64Array, StringArray, Time32MillisecondArray, TimestampMicrosecondArray,
    TimestampNanosecondArray,
};
use fluss_core::source::Bounds;
use paimon::spec::{BinaryRow, DataField, DataFileMeta, Datum, TableSchema};

use crate::files::Statistics;

pub(super) struct FileStatistics {
    /// The schema that the file was written with.
    schema: Arc<TableSchema>,
    /// The columns that `values` has, unless it has all.
    named: Option<Vec<String>>,
    values: Option<[BinaryRow; 2]>,
    /// The first column of the key, and the first and the last key. Every keyed file has these.
    keys: Option<(i32, [BinaryRow; 2])>,
}

impl FileStatistics {
    pub(super) fn new(file: &DataFileMeta, schema: Arc<TableSchema>) -> Self {
        let rows = |min: &[u8], max: &[u8]| {
            let row = |bytes| BinaryRow::from_serialized_bytes(bytes).ok();
            Some([row(min)?, row(max)?])
        };
        let first = schema.trimmed_primary_keys().into_iter().next();
        let first = schema.fields().iter().find(|field| Some(field.name()) == first.as_deref());
        Self {
            keys: first.map(DataField::id).zip(rows(&file.min_key, &file.max_key)),
            values: rows(file.value_stats.min_values(), file.value_stats.max_values()),
            named: file.value_stats_cols.clone(),
            schema,
        }
    }
}

impl Statistics for FileStatistics {
    fn bounds(&self, id: i32) -> Option<Bounds> {
        let (place, field) = self.schema.fields().iter().enumerate().find(|(_, f)| f.id() == id)?;
        let (place, [min, max]) = match (&self.keys, &self.named) {
            (Some((first, keys)), _) if *first == id => (0, keys),
            (_, Some(named)) => {
                (named.iter().position(|name| name == field.name())?, self.values.as_ref()?)
            }
            _ => (place, self.values.as_ref()?),
        };
        Some(Bounds { min: value(min, place, field)?, max: value(max, place, field)? })
    }
}

/// One value of a row, unless it is NULL or cannot be read.
pub(super) fn value(row: &BinaryRow, place: usize, field: &DataField) -> Option<ArrayRef> {
    if place >= usize::try_from(row.arity()).ok()? {
        return None;
    }
    let integer = |value: i64| Arc::new(Int64Array::from(vec![value]));
    Some(match row.get_datum(place, field.data_type()).ok()?? {
        Datum::Bool(value) => Arc::new(BooleanArray::from(vec![value])),
        Datum::TinyInt(value) => integer(value.into()),
        Datum::SmallInt(value) => integer(value.into()),
        Datum::Int(value) => integer(value.into()),
        Datum::Long(value) => integer(value),
        Datum::Float(value) => Arc::new(Float32Array::from(vec![value])),
        Datum::Double(value) => Arc::new(Float64Array::from(vec![value])),
        Datum::String(value) => Arc::new(StringArray::from(vec![value])),
        Datum::Bytes(value) => Arc::new(BinaryArray::from_iter_values([value])),
        Datum::Date(days) => Arc::new(Date32Array::from(vec![days])),
        Datum::Time(millis) => Arc::new(Time32MillisecondArray::from(vec![millis])),
        Datum::Decimal { unscaled, precision, scale } => Arc::new(
            Decimal128Array::from(vec![unscaled])
                .with_precision_and_scale(precision.try_into().ok()?, scale.try_into().ok()?)
                .ok()?,
        ),
        Datum::Timestamp { millis, nanos } | Datum::LocalZonedTimestamp { millis, nanos } => {
            let ticks = |per_milli: i64| {
                millis.checked_mul(per_milli)?.checked_add(i64::from(nanos) * per_milli / 1_000_000)
            };
            match nanos % 1000 {
                0 => Arc::new(TimestampMicrosecondArray::from(vec![ticks(1000)?])),
                _ => Arc::new(TimestampNanosecondArray::from(vec![ticks(1_000_000)?])),
            }
        }
        Datum::Variant { .. } => return None,
    })
}
