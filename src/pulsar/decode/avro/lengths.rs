//! Checks a message's lengths before the Avro library sees it. The library allocates whatever a
//! length claims, and takes the end of its input for a NULL.

use apache_avro::Schema as Avro;
use apache_avro::schema::NamesRef;
use fluss_core::error::{Error, Result};

use crate::columns::{MAX_DEPTH, MAX_TYPES};

/// Refuses a payload that is not exactly one value of `schema`. The schema must have passed
/// [`super::schema::fields`], which bounds its depth.
pub(super) fn check(payload: &[u8], schema: &Avro, names: &NamesRef<'_>) -> Result<()> {
    // Some values take no bytes, such as NULLs in an array, so their number needs its own limit.
    let values = payload.len().saturating_mul(2 * MAX_DEPTH).saturating_add(MAX_TYPES);
    let mut walk = Walk { rest: payload, values };
    if walk.skip(schema, names).is_none() {
        return Err(Error::corrupt("the message is cut short, or does not fit its schema"));
    }
    if !walk.rest.is_empty() {
        return Err(Error::corrupt("bytes are left after the Avro value"));
    }
    Ok(())
}

/// Steps over the values of a message without decoding them.
struct Walk<'a> {
    rest: &'a [u8],
    /// How many more values the message may hold.
    values: usize,
}

impl Walk<'_> {
    fn long(&mut self) -> Option<i64> {
        let mut bits = 0_u64;
        for shift in (0..64_u32).step_by(7) {
            let (&byte, rest) = self.rest.split_first()?;
            self.rest = rest;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        None
    }

    fn length(&mut self) -> Option<usize> {
        usize::try_from(self.long()?).ok()
    }

    /// Steps over one value.
    fn skip(&mut self, schema: &Avro, names: &NamesRef<'_>) -> Option<()> {
        self.values = self.values.checked_sub(1)?;
        let size = match schema {
            Avro::Null => 0,
            Avro::Boolean => 1,
            Avro::Float => 4,
            Avro::Double => 8,
            Avro::Fixed(fixed) => fixed.size,
            Avro::Bytes | Avro::String | Avro::Uuid => self.length()?,
            Avro::Decimal(number) => return self.skip(&number.inner, names),
            Avro::Ref { name } => return self.skip(names.get(name).copied()?, names),
            Avro::Union(union) => {
                let variant = union.variants().get(self.length()?)?;
                return self.skip(variant, names);
            }
            Avro::Record(record) => {
                return record.fields.iter().try_for_each(|field| self.skip(&field.schema, names));
            }
            Avro::Array(array) => return self.blocks(&[&*array.items], names),
            Avro::Map(map) => return self.blocks(&[&Avro::String, &*map.types], names),
            // Integers, enums, dates and times.
            _ => return self.long().map(drop),
        };
        self.rest = self.rest.get(size..)?;
        Some(())
    }

    /// Steps over an array or a map, whose items each hold one value of every type in `parts`.
    fn blocks(&mut self, parts: &[&Avro], names: &NamesRef<'_>) -> Option<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Some(());
            }
            if count < 0 {
                // The block's size in bytes.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                parts.iter().try_for_each(|part| self.skip(part, names))?;
            }
        }
    }
}
