//! Encodes primary and bucket keys, and picks a key's bucket, as Java's client does.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, BinaryArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use fluss_core::error::{Error, Result};
use fluss_core::types::{SqlType, TypeKind};

use super::aligned::header_bytes;
use super::encode::{Column, Value, write_compacted, write_plain, write_slot};
use super::layout::RowFormat;

const LAKE_FORMAT: &str = "table.datalake.format";
const KV_VERSION: &str = "table.kv.format-version";

/// How a key is encoded and hashed. A table with a lake uses the lake's format, so that Fluss and
/// the lake put a row in the same bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyFormat {
    Compacted,
    Paimon,
    Iceberg,
}

impl KeyFormat {
    /// The format of the keys that a table stores. `default_bucket_key` says that the bucket key
    /// is the whole primary key, less the partition keys.
    pub(crate) fn of_primary_key(
        properties: &BTreeMap<String, String>,
        default_bucket_key: bool,
    ) -> Result<Self> {
        let follows_lake = match properties.get(KV_VERSION).map_or("1", |version| version.trim()) {
            "1" => true,
            "2" => default_bucket_key,
            other => return Err(unknown(KV_VERSION, other)),
        };
        // Hudi's encoding is only a hash, so it never serves as a stored key.
        if follows_lake && lake_format(properties).as_deref() != Some("hudi") {
            Self::of_bucket_key(properties)
        } else {
            Ok(Self::Compacted)
        }
    }

    /// The format of the keys that decide a row's bucket.
    pub(crate) fn of_bucket_key(properties: &BTreeMap<String, String>) -> Result<Self> {
        match lake_format(properties).as_deref() {
            None | Some("lance") => Ok(Self::Compacted),
            Some("paimon") => Ok(Self::Paimon),
            Some("iceberg") => Ok(Self::Iceberg),
            Some(other) => Err(unknown(LAKE_FORMAT, other)),
        }
    }

    /// The bucket of an encoded bucket key. `self` comes from [`Self::of_bucket_key`].
    pub(crate) fn bucket(self, key: &[u8], buckets: i32) -> i32 {
        self.bucket_by(key, buckets, |byte| i32::from(byte as i8) as u32)
    }

    /// The buckets in which a key can be, which may be the same: Java's, and that of `fluss-rs`
    /// and `pyfluss` 1.0, which take a key's last bytes as unsigned.
    pub(crate) fn candidates(self, key: &[u8], buckets: i32) -> [i32; 2] {
        [self.bucket(key, buckets), self.bucket_by(key, buckets, u32::from)]
    }

    fn bucket_by(self, key: &[u8], buckets: i32, widen: impl Fn(u8) -> u32) -> i32 {
        let hash = match self {
            Self::Compacted => {
                murmur3(&flink_hash(key, widen).to_le_bytes()).checked_abs().unwrap_or(0)
            }
            Self::Paimon => flink_hash(key, widen),
            Self::Iceberg => murmur3(key) & i32::MAX,
        };
        (hash % buckets.max(1)).abs()
    }
}

fn lake_format(properties: &BTreeMap<String, String>) -> Option<String> {
    properties.get(LAKE_FORMAT).map(|format| format.trim().to_ascii_lowercase())
}

fn unknown(property: &str, value: &str) -> Error {
    Error::unsupported(format!(
        "keys of a table with '{property}' = '{value}' cannot be encoded. Use Fluss's Java client \
         to write to it"
    ))
}

/// One key per row of `columns`, which are the key's columns in the key's order.
pub(crate) fn encode_keys(
    format: KeyFormat,
    types: &[SqlType],
    columns: &[ArrayRef],
) -> Result<BinaryArray> {
    check_key_types(format, types)?;
    if columns.iter().any(|column| column.null_count() > 0) {
        return Err(Error::invalid("a primary key or bucket key cannot be NULL"));
    }
    let (columns, rows) = Column::of_batch(RowFormat::Compacted, types, columns)?;
    let mut out = Vec::with_capacity(rows * columns.len() * 8);
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0_i32);
    // Paimon's key is an aligned row.
    let paimon_header = header_bytes(columns.len());
    for row in 0..rows {
        let start = out.len();
        if format == KeyFormat::Paimon {
            out.resize(start + paimon_header + 8 * columns.len(), 0);
        }
        for (index, (column, t)) in columns.iter().zip(types).enumerate() {
            let value = column.value(row)?;
            match format {
                KeyFormat::Compacted => write_compacted(value, &mut out)?,
                KeyFormat::Paimon => {
                    write_slot(value, start, start + paimon_header + 8 * index, &mut out)?;
                }
                KeyFormat::Iceberg => write_plain(iceberg_value(t, value), &mut out)?,
            }
        }
        let end = i32::try_from(out.len());
        offsets.push(end.map_err(|_| {
            Error::invalid("the keys of one batch exceed 2 GiB. Lower the batch size")
        })?);
    }
    Ok(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(out), None)?)
}

fn check_key_types(format: KeyFormat, types: &[SqlType]) -> Result<()> {
    if types.is_empty() || (format == KeyFormat::Iceberg && types.len() > 1) {
        let count = types.len();
        return Err(Error::unsupported(format!(
            "a key in the {format:?} format cannot have {count} columns"
        )));
    }
    let refused = types.iter().find(|t| match t.kind {
        TypeKind::Array(_) | TypeKind::Map(..) | TypeKind::Row(_) => format != KeyFormat::Compacted,
        TypeKind::Boolean | TypeKind::TinyInt | TypeKind::SmallInt | TypeKind::TimestampLtz(_) => {
            format == KeyFormat::Iceberg
        }
        _ => false,
    });
    match refused {
        Some(t) => Err(Error::unsupported(format!(
            "a key in the {format:?} format cannot have a column of type {t}"
        ))),
        None => Ok(()),
    }
}

/// Iceberg hashes integers as longs, times as microseconds and every decimal as bytes.
fn iceberg_value<'a>(t: &SqlType, value: Value<'a>) -> Value<'a> {
    let micros = |millis: i64, nanos: i32| {
        Value::Long(millis.wrapping_mul(1_000).wrapping_add(i64::from(nanos / 1_000)))
    };
    match (&t.kind, value) {
        (TypeKind::Time(_), Value::Int(millis)) => micros(i64::from(millis), 0),
        (TypeKind::Timestamp(_), Value::Long(millis)) => micros(millis, 0),
        (TypeKind::Decimal { .. }, Value::Long(digits)) => Value::LongDecimal(i128::from(digits)),
        (_, Value::Timestamp(millis, nanos)) => micros(millis, nanos),
        (_, Value::Int(value)) => Value::Long(i64::from(value)),
        _ => value,
    }
}

/// The standard 32-bit MurmurHash3 with seed 0.
fn murmur3(bytes: &[u8]) -> i32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let hash = words.iter().map(|word| u32::from_le_bytes(*word)).fold(0, mix);
    let tail = tail.iter().rev().fold(0_u32, |word, &byte| (word << 8) | u32::from(byte));
    avalanche(hash ^ scramble(tail), bytes.len())
}

/// Flink's variant, with seed 42: each trailing byte is widened and mixed as a word.
fn flink_hash(bytes: &[u8], widen: impl Fn(u8) -> u32) -> i32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let words = words.iter().map(|word| u32::from_le_bytes(*word));
    let tail = tail.iter().copied().map(widen);
    avalanche(words.chain(tail).fold(42, mix), bytes.len())
}

fn scramble(word: u32) -> u32 {
    word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
}

fn mix(hash: u32, word: u32) -> u32 {
    (hash ^ scramble(word)).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

fn avalanche(hash: u32, length: usize) -> i32 {
    let hash = hash ^ length as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    (hash ^ (hash >> 16)) as i32
}
