//! The values in Iceberg's manifests, as Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int64Array, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
    TimestampNanosecondArray,
};
use fluss_core::source::Bounds;
use iceberg::spec::{DataFile, Datum, PrimitiveLiteral as Literal, PrimitiveType as Type};

use crate::files::Statistics;

/// The lower and the upper bound of each column that has both, by field id.
pub(super) struct FileStatistics(Vec<(i32, Datum, Datum)>);

impl FileStatistics {
    pub(super) fn new(file: &DataFile) -> Self {
        let both = |(id, min): (&i32, &Datum)| {
            Some((*id, min.clone(), file.upper_bounds().get(id)?.clone()))
        };
        Self(file.lower_bounds().iter().filter_map(both).collect())
    }
}

impl Statistics for FileStatistics {
    fn bounds(&self, id: i32) -> Option<Bounds> {
        let (_, min, max) = self.0.iter().find(|(known, ..)| *known == id)?;
        let bound = |datum: &Datum| value(datum.data_type(), datum.literal());
        Some(Bounds { min: bound(min)?, max: bound(max)? })
    }
}

pub(super) fn value(data_type: &Type, literal: &Literal) -> Option<ArrayRef> {
    Some(match (data_type, literal.clone()) {
        (Type::Boolean, Literal::Boolean(value)) => Arc::new(BooleanArray::from(vec![value])),
        (Type::Int | Type::Long, Literal::Int(value)) => {
            Arc::new(Int64Array::from(vec![i64::from(value)]))
        }
        (Type::Long, Literal::Long(value)) => Arc::new(Int64Array::from(vec![value])),
        (Type::Float, Literal::Float(value)) => Arc::new(Float32Array::from(vec![value.0])),
        (Type::Double, Literal::Double(value)) => Arc::new(Float64Array::from(vec![value.0])),
        (Type::String, Literal::String(value)) => Arc::new(StringArray::from(vec![value])),
        (Type::Binary | Type::Fixed(_), Literal::Binary(value)) => {
            Arc::new(BinaryArray::from_iter_values([value]))
        }
        (Type::Date, Literal::Int(days)) => Arc::new(Date32Array::from(vec![days])),
        (Type::Time, Literal::Long(micros)) => Arc::new(Time64MicrosecondArray::from(vec![micros])),
        (Type::Timestamp | Type::Timestamptz, Literal::Long(micros)) => {
            Arc::new(TimestampMicrosecondArray::from(vec![micros]))
        }
        (Type::TimestampNs | Type::TimestamptzNs, Literal::Long(nanos)) => {
            Arc::new(TimestampNanosecondArray::from(vec![nanos]))
        }
        (&Type::Decimal { precision, scale }, Literal::Int128(unscaled)) => Arc::new(
            Decimal128Array::from(vec![unscaled])
                .with_precision_and_scale(precision.try_into().ok()?, scale.try_into().ok()?)
                .ok()?,
        ),
        _ => return None,
    })
}
