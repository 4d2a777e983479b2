//! Decodes rows straight into Arrow buffers.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, StringArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::RowFormat;
use super::layout::{Header, Kind, arrow_child_types, child_types};
use super::reader::{
    Compacted, Elements, Fault, Indexed, Read, Reader, is_set, skip, take, take_length,
};
use crate::error::{Error, Result};
use crate::fluss::type_mapper::{FlussType, to_arrow};

/// How many bytes of rows are decoded together. They stay in the processor's first cache.
const STAGED_BYTES: usize = 12 << 10;

/// Collects rows of one schema and turns them into arrays.
///
/// Rows are decoded some at a time, column by column. A field's place depends on the field before
/// it, so only across rows can the processor work on several at once.
pub(crate) struct RowDecoder {
    header: Header,
    /// The schema's columns, up to the last projected one.
    columns: Vec<Column>,
    projection: Vec<usize>,
    len: usize,
    /// The rows that are yet to be decoded, and where each of them ends.
    staged: Vec<u8>,
    ends: Vec<usize>,
    /// Set once a row was read in part, which leaves the columns out of step.
    fault: Option<Fault>,
}

impl RowDecoder {
    /// `types` are all columns of the schema that the rows were written with, and `projection`
    /// holds distinct indices into them.
    pub(crate) fn new(
        format: RowFormat,
        types: &[FlussType],
        projection: &[usize],
    ) -> Result<Self> {
        let needed = projection.iter().max().map_or(0, |last| last.saturating_add(1));
        let mut columns: Vec<Column> = types
            .iter()
            .take(needed)
            .map(|t| Column { wanted: false, ..Column::new(format, t, &to_arrow(t)) })
            .collect();
        for &index in projection {
            match columns.get_mut(index) {
                Some(column) if !column.wanted => column.wanted = true,
                _ => {
                    return Err(Error::invalid(format!(
                        "the projection {projection:?} does not name distinct columns out of {}",
                        types.len()
                    )));
                }
            }
        }
        let header = Header::new(format, types);
        Ok(Self {
            header,
            columns,
            projection: projection.to_vec(),
            len: 0,
            staged: Vec::new(),
            ends: Vec::new(),
            fault: None,
        })
    }

    /// Adds a row. A fault in it may show only in a later call, and at the latest in
    /// [`Self::flush`]. After an error the batch is lost: the next [`Self::finish`] fails too.
    #[inline]
    pub(crate) fn push(&mut self, row: &[u8]) -> Result<()> {
        self.len += 1;
        self.staged.extend_from_slice(row);
        self.ends.push(self.staged.len());
        if self.staged.len() < STAGED_BYTES { Ok(()) } else { self.flush() }
    }

    /// Decodes the rows that were pushed.
    pub(crate) fn flush(&mut self) -> Result<()> {
        let outcome = self.decode_staged();
        self.staged.clear();
        self.ends.clear();
        self.fault = self.fault.or(outcome.err());
        Ok(outcome?)
    }

    fn decode_staged(&mut self) -> Read<()> {
        let Self { header, columns, staged, ends, .. } = self;
        match header.format {
            RowFormat::Compacted => {
                read_columns(*header, columns, staged, ends, |data| Ok(Compacted(data)))
            }
            RowFormat::Indexed => read_columns(*header, columns, staged, ends, |mut data| {
                Ok(Indexed { lengths: take(&mut data, header.length_bytes)?, data })
            }),
        }
    }

    /// The number of rows since the last [`Self::finish`].
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Hands out the projected columns, in the projection's order, and starts a new batch.
    pub(crate) fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        // It notes a fault, which is reported below.
        let _ = self.flush();
        self.len = 0;
        // Every column is emptied before any error is returned.
        let columns: Vec<_> =
            self.projection.iter().map(|&index| self.columns[index].finish()).collect();
        if let Some(fault) = self.fault.take() {
            return Err(fault.into());
        }
        let damaged = |error| Error::corrupt(format!("a row does not match its schema: {error}"));
        columns.into_iter().map(|array| array.map_err(damaged)).collect()
    }
}

/// Reads the rows of `staged`, which `ends` part, with a reader from `open` for each.
fn read_columns<'a, R: Reader<'a>>(
    header: Header,
    columns: &mut [Column],
    staged: &'a [u8],
    ends: &[usize],
    open: impl Fn(&'a [u8]) -> Read<R>,
) -> Read<()> {
    let mut rows = Vec::with_capacity(ends.len());
    let mut some_null = vec![0; header.null_bytes];
    let mut start = 0;
    for &end in ends {
        let mut data = &staged[mem::replace(&mut start, end)..end];
        let nulls = take(&mut data, header.null_bytes)?;
        some_null.iter_mut().zip(nulls).for_each(|(some, own)| *some |= own);
        rows.push((nulls, open(data)?));
    }
    for (index, column) in columns.iter_mut().enumerate() {
        let nullable = is_set(&some_null, index).then_some(index);
        // Each of the commonest kinds gets a loop of its own.
        match column.kind {
            Kind::Int => column.read_all(Kind::Int, &mut rows, nullable),
            Kind::BigInt => column.read_all(Kind::BigInt, &mut rows, nullable),
            Kind::Double => column.read_all(Kind::Double, &mut rows, nullable),
            Kind::ShortDecimal => column.read_all(Kind::ShortDecimal, &mut rows, nullable),
            Kind::Bytes => column.read_all(Kind::Bytes, &mut rows, nullable),
            other => column.read_all(other, &mut rows, nullable),
        }?;
    }
    Ok(())
}

/// Reads a nested row.
fn read_row(header: Header, columns: &mut [Column], mut data: &[u8]) -> Read<()> {
    let nulls = take(&mut data, header.null_bytes)?;
    match header.format {
        RowFormat::Compacted => read_fields(Compacted(data), nulls, columns),
        RowFormat::Indexed => {
            let lengths = take(&mut data, header.length_bytes)?;
            read_fields(Indexed { lengths, data }, nulls, columns)
        }
    }
}

fn read_fields<'a>(mut reader: impl Reader<'a>, nulls: &[u8], columns: &mut [Column]) -> Read<()> {
    for (index, column) in columns.iter_mut().enumerate() {
        match is_set(nulls, index) {
            true => column.push_null(),
            false => column.read(column.kind, &mut reader)?,
        }
    }
    Ok(())
}

/// The buffers of one array in the making.
struct Column {
    kind: Kind,
    wanted: bool,
    len: usize,
    /// Booleans take a byte each until they are finished.
    values: MutableBuffer,
    offsets: Vec<i32>,
    /// Reaches only as far as the last null, so that other values cost nothing here.
    nulls: NullBufferBuilder,
    children: Vec<Column>,
    /// The header of a nested row.
    header: Header,
    data_type: DataType,
}

impl Column {
    fn new(format: RowFormat, t: &FlussType, data_type: &DataType) -> Self {
        let children = child_types(t).into_iter().zip(arrow_child_types(data_type));
        Self {
            kind: Kind::of(t),
            wanted: true,
            len: 0,
            values: MutableBuffer::new(0),
            offsets: vec![0],
            nulls: NullBufferBuilder::new(0),
            children: children.map(|(t, data_type)| Self::new(format, t, data_type)).collect(),
            header: Header::new(format, child_types(t)),
            data_type: data_type.clone(),
        }
    }

    /// Reads or skips the next field of each row. `null_bit` is given if any of them is NULL.
    #[inline(always)]
    fn read_all<'a>(
        &mut self,
        kind: Kind,
        rows: &mut [(&[u8], impl Reader<'a>)],
        null_bit: Option<usize>,
    ) -> Read<()> {
        let is_null = |nulls| null_bit.is_some_and(|bit| is_set(nulls, bit));
        if self.wanted {
            for (nulls, reader) in rows {
                if is_null(nulls) { self.push_null() } else { self.read(kind, reader)? }
            }
        } else {
            for (_, reader) in rows.iter_mut().filter(|(nulls, _)| !is_null(nulls)) {
                skip(reader, kind)?;
            }
        }
        Ok(())
    }

    /// Java's row writers keep digits beyond a column's precision. They are dropped here just as
    /// the server drops them from its Arrow changelog, so that snapshot and log agree.
    #[inline(always)]
    fn read<'a>(&mut self, kind: Kind, reader: &mut impl Reader<'a>) -> Read<()> {
        match kind {
            Kind::Boolean | Kind::TinyInt => self.values.push(u8::from_le_bytes(reader.fixed()?)),
            Kind::SmallInt => self.values.push(i16::from_le_bytes(reader.fixed()?)),
            Kind::Int => self.values.push(reader.int()?),
            Kind::BigInt | Kind::TimestampMilli => self.values.push(reader.long()?),
            Kind::Float => self.values.push(f32::from_le_bytes(reader.fixed()?)),
            Kind::Double => self.values.push(f64::from_le_bytes(reader.fixed()?)),
            Kind::Bytes => self.push_bytes(reader.bytes()?)?,
            Kind::Char(length) => self.push_bytes(reader.sized(length)?)?,
            Kind::Binary(length) => {
                let value = reader.sized(length)?;
                let padding = length.checked_sub(value.len()).ok_or(Fault::BinaryLength)?;
                self.values.extend_from_slice(value);
                self.values.extend_zeros(padding);
            }
            Kind::ShortDecimal => self.values.push(i128::from(reader.long()?)),
            Kind::LongDecimal => self.values.push(long_decimal(reader.bytes()?)?),
            Kind::Time32(millis) => self.values.push(reader.int()? / millis),
            Kind::Time64(ticks) => self.values.push(i64::from(reader.int()?) * ticks),
            Kind::TimestampSecond => self.values.push(reader.long()? / 1_000),
            Kind::TimestampMicro => self.values.push(to_ticks(reader.precise_timestamp()?, 1_000)?),
            Kind::TimestampNano => self.values.push(to_ticks(reader.precise_timestamp()?, 1)?),
            Kind::Array | Kind::Map | Kind::Row => self.read_nested(reader.bytes()?)?,
        }
        self.len += 1;
        Ok(())
    }

    #[inline(always)]
    fn push_bytes(&mut self, value: &[u8]) -> Read<()> {
        self.offsets.push(offset(self.values.len() + value.len())?);
        self.values.extend_from_slice(value);
        Ok(())
    }

    #[inline(never)]
    fn read_nested(&mut self, mut data: &[u8]) -> Read<()> {
        let end = match (self.kind, self.children.as_mut_slice()) {
            (Kind::Array, [elements]) => elements.read_array(data)?,
            (Kind::Map, [keys, values]) => {
                let key_bytes = take_length(&mut data)?;
                let end = keys.read_array(take(&mut data, key_bytes)?)?;
                if values.read_array(data)? != end {
                    return Err(Fault::Damaged);
                }
                end
            }
            (_, fields) => return read_row(self.header, fields, data),
        };
        self.offsets.push(offset(end)?);
        Ok(())
    }

    /// Appends an array's elements and returns this column's new length.
    fn read_array(&mut self, array: &[u8]) -> Read<usize> {
        let mut elements = Elements::new(array, self.kind)?;
        for index in 0..elements.count {
            if is_set(elements.nulls, index) {
                elements.skip_slot(self.kind)?;
                self.push_null();
            } else {
                self.read(self.kind, &mut elements)?;
            }
        }
        Ok(self.len)
    }

    fn push_null(&mut self) {
        self.nulls.append_n_non_nulls(self.len - self.nulls.len());
        self.nulls.append_null();
        self.len += 1;
        match self.kind {
            Kind::Bytes | Kind::Char(_) | Kind::Array | Kind::Map => {
                self.offsets.push(self.offsets.last().copied().unwrap_or(0));
            }
            Kind::Row => self.children.iter_mut().for_each(Self::push_null),
            Kind::Binary(length) => self.values.extend_zeros(length),
            _ => self.values.extend_zeros(self.data_type.primitive_width().unwrap_or(1)),
        }
    }

    /// Arrow checks the whole array here: its UTF-8, and the nulls of its children.
    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let len = mem::take(&mut self.len);
        self.nulls.append_n_non_nulls(len - self.nulls.len());
        let nulls = mem::replace(&mut self.nulls, NullBufferBuilder::new(0)).finish();

        // The slack spares a slightly larger next batch from doubling its buffer.
        let capacity = self.values.len() + self.values.len() / 16;
        let values = Buffer::from(mem::replace(&mut self.values, MutableBuffer::new(capacity)));
        let next_offsets = Vec::with_capacity(self.offsets.len());
        let offsets = Buffer::from_vec(mem::replace(&mut self.offsets, next_offsets));
        self.offsets.push(0);

        let children: Vec<_> = self.children.iter_mut().map(Self::finish).collect();
        let children = children.into_iter().map(|child| Ok(child?.to_data()));
        let mut children = children.collect::<Result<Vec<_>, ArrowError>>()?;
        if self.data_type == DataType::Utf8 {
            // This checks as much as the general way below, in a fraction of the time.
            let offsets = OffsetBuffer::new(offsets.into());
            return Ok(Arc::new(StringArray::try_new(offsets, values, nulls)?));
        }
        if let DataType::Map(entries, _) = &self.data_type {
            let count = children.first().map_or(0, ArrayData::len);
            let entries = ArrayData::builder(entries.data_type().clone()).len(count);
            children = vec![entries.child_data(children).build()?];
        }
        let buffers = match self.kind {
            Kind::Boolean => {
                let bits: BooleanBuffer = values.as_slice().iter().map(|&byte| byte != 0).collect();
                vec![bits.into_inner()]
            }
            Kind::Bytes | Kind::Char(_) => vec![offsets, values],
            Kind::Array | Kind::Map => vec![offsets],
            Kind::Row => Vec::new(),
            _ => vec![values],
        };
        let data = ArrayData::builder(self.data_type.clone()).len(len).nulls(nulls);
        data.buffers(buffers).child_data(children).build().map(make_array)
    }
}

#[inline(always)]
fn offset(end: usize) -> Read<i32> {
    i32::try_from(end).map_err(|_| Fault::BatchSize)
}

fn long_decimal(bytes: &[u8]) -> Read<i128> {
    match bytes.split_first() {
        Some((&first, rest)) if rest.len() < 16 => {
            let signed = i128::from(first as i8);
            Ok(rest.iter().fold(signed, |value, &byte| (value << 8) | i128::from(byte)))
        }
        _ => Err(Fault::Damaged),
    }
}

#[inline(always)]
fn to_ticks((millis, nanos): (i64, i32), tick_nanos: i32) -> Read<i64> {
    if !(0..1_000_000).contains(&nanos) {
        return Err(Fault::Damaged);
    }
    let whole = i128::from(millis) * i128::from(1_000_000 / tick_nanos);
    i64::try_from(whole + i128::from(nanos / tick_nanos)).map_err(|_| Fault::TimestampRange)
}
