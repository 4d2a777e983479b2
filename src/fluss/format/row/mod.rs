//! Fluss's row and key formats, to and from Arrow, byte for byte as its Java classes lay them out.
//!
//! All numbers are little-endian.
//!
//! - A **compacted** row is a null bit per field, then the fields that are not null. 32-bit and
//!   64-bit integers are varints, and a value of varying size follows its length.
//! - An **indexed** row is the null bits, four bytes for each field of varying size, then the
//!   fields that are not null. The four-byte slots hold the lengths of the varying fields that are
//!   not null, packed at the front. `CHAR(n)` takes `n` bytes, padded with zeros.
//! - An **array**, in both formats, is a count, null bits, a slot per element, then whatever does
//!   not fit a slot, padded to 8 bytes. A **map** is the size of its key array, then two arrays.

mod aligned;
mod decode;
mod encode;
mod key;
mod layout;
mod reader;
mod staged;
#[cfg(test)]
mod tests;

pub(crate) use self::aligned::aligned_row;
pub(crate) use self::decode::RowDecoder;
pub(crate) use self::encode::RowEncoder;
pub(crate) use self::key::{KeyFormat, encode_keys};
pub(crate) use self::layout::RowFormat;
