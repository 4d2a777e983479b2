//! Hashes, hexadecimal, Base64 and character sets.

use arrow::array::{ArrayRef, LargeBinaryArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Binary, Int64, Utf8};
use arrow::datatypes::Int64Type;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use sha1::{Digest, Sha1};
use sha2::{Sha224, Sha256, Sha384, Sha512};

use super::texts::{strings, texts};
use crate::args::{Args, Latest};
use crate::udf::Udf;

/// Like Java's, it writes padding and reads text with or without.
pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

const TEXT_OR_BYTES: &[&[DataType]] = &[&[Utf8], &[Binary]];

pub(super) fn functions() -> Vec<Udf> {
    let of_bytes = |name, kernel| Udf::fixed(name, TEXT_OR_BYTES, Utf8, kernel);
    vec![
        of_bytes("sha1", |args| each(args, digest::<Sha1>)),
        of_bytes("flink_sha224", |args| each(args, digest::<Sha224>)),
        of_bytes("flink_sha256", |args| each(args, digest::<Sha256>)),
        of_bytes("flink_sha384", |args| each(args, digest::<Sha384>)),
        of_bytes("flink_sha512", |args| each(args, digest::<Sha512>)),
        Udf::fixed("sha2", &[&[Utf8, Int64], &[Binary, Int64]], Utf8, sha2),
        of_bytes("to_base64", |args| each(args, |bytes| BASE64.encode(bytes))),
        of_bytes("from_base64", from_base64),
        Udf::fixed("hex", &[&[Int64], &[Utf8], &[Binary]], Utf8, |args| {
            match args.number::<Int64Type>(0) {
                Ok(number) => texts(args, |row, out| {
                    number(row).map(|number| out.display(format_args!("{number:X}")))
                }),
                Err(_) => each(args, |bytes| hex::encode_upper(bytes)),
            }
        }),
        Udf::fixed("bin", &[&[Int64]], Utf8, |args| {
            let number = args.number::<Int64Type>(0)?;
            texts(args, |row, out| number(row).map(|it| out.display(format_args!("{it:b}"))))
        }),
        Udf::fixed("flink_encode", &[&[Utf8, Utf8]], Binary, encode),
        Udf::fixed("flink_decode", &[&[Binary, Utf8]], Utf8, decode),
    ]
}

/// The first argument's bytes, by row, whether it is a string or bytes.
fn bytes<'a>(args: &'a Args) -> Result<impl Fn(usize) -> Option<&'a [u8]> + 'a> {
    let (text, binary) = match args.data_type(0)? {
        Binary => (None, Some(args.bytes(0)?)),
        _ => (Some(args.text(0)?), None),
    };
    Ok(move |row| match &text {
        Some(text) => text(row).map(str::as_bytes),
        None => binary.as_ref()?(row),
    })
}

fn each(args: &Args, spell: fn(&[u8]) -> String) -> Result<ArrayRef> {
    let bytes = bytes(args)?;
    strings(args, |row| bytes(row).map(spell))
}

fn digest<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

fn sha2(args: &Args) -> Result<ArrayRef> {
    let (bytes, bits) = (bytes(args)?, args.number::<Int64Type>(1)?);
    texts(args, |row, out| {
        let digest = match (bytes(row)?, bits(row)?) {
            (bytes, 224) => digest::<Sha224>(bytes),
            (bytes, 256) => digest::<Sha256>(bytes),
            (bytes, 384) => digest::<Sha384>(bytes),
            (bytes, 512) => digest::<Sha512>(bytes),
            (_, bits) => out.check(exec_err!("SHA2 has 224, 256, 384 or 512 bits, not {bits}"))?,
        };
        out.push(&digest);
        Some(())
    })
}

fn from_base64(args: &Args) -> Result<ArrayRef> {
    let bytes = bytes(args)?;
    texts(args, |row, out| {
        let decoded = BASE64.decode(bytes(row)?);
        let decoded = decoded.map_err(|e| exec_datafusion_err!("FROM_BASE64 got no Base64: {e}"));
        out.check(decoded).map(|decoded| out.push(&String::from_utf8_lossy(&decoded)))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Charset {
    /// One byte a character, up to this code.
    Byte(u8),
    Utf8,
    /// Big-endian unless a byte order mark says otherwise.
    Utf16,
    Utf16Big,
    Utf16Little,
}

impl Charset {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            "USASCII" | "ASCII" => Self::Byte(0x7f),
            "ISO88591" | "LATIN1" => Self::Byte(0xff),
            "UTF8" => Self::Utf8,
            "UTF16" => Self::Utf16,
            "UTF16BE" => Self::Utf16Big,
            "UTF16LE" => Self::Utf16Little,
            _ => {
                return exec_err!(
                    "ENCODE and DECODE do not know '{name}'. The character sets are US-ASCII, \
                     ISO-8859-1, UTF-8, UTF-16, UTF-16BE and UTF-16LE, and the encodings are \
                     'hex', 'base64' and 'base64pad'"
                );
            }
        })
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Byte(last) => {
                let code = |letter| u8::try_from(letter).ok().filter(|code| *code <= last);
                text.chars().map(|letter| code(letter).unwrap_or(b'?')).collect()
            }
            Self::Utf8 => text.into(),
            Self::Utf16Little => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16 | Self::Utf16Big => {
                let mark = (self == Self::Utf16 && !text.is_empty()).then_some(0xfeff);
                mark.into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect()
            }
        }
    }

    fn decode(self, bytes: &[u8]) -> String {
        let units = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let units = bytes.chunks(2).map(|pair| pair.try_into().map_or(0xfffd, unit));
            String::from_utf16_lossy(&units.collect::<Vec<_>>())
        };
        match (self, bytes) {
            (Self::Byte(last), _) => {
                let letter = |code: &u8| if *code <= last { char::from(*code) } else { '\u{fffd}' };
                bytes.iter().map(letter).collect()
            }
            (Self::Utf8, _) => String::from_utf8_lossy(bytes).into_owned(),
            (Self::Utf16, [0xff, 0xfe, rest @ ..]) | (Self::Utf16Little, rest) => {
                units(rest, u16::from_le_bytes)
            }
            (Self::Utf16, [0xfe, 0xff, rest @ ..]) | (_, rest) => units(rest, u16::from_be_bytes),
        }
    }
}

fn encode(args: &Args) -> Result<ArrayRef> {
    let (text, name, mut charset) = (args.text(0)?, args.text(1)?, Latest::new());
    // The cast reports a batch that is too large, where the builder of `Binary` would panic.
    let encoded = args.try_map::<LargeBinaryArray, _>(|row| {
        let Some((text, name)) = text(row).zip(name(row)) else { return Ok(None) };
        Ok(Some(charset.get(name, Charset::named)?.encode(text)))
    })?;
    Ok(cast(&encoded, &Binary)?)
}

fn decode(args: &Args) -> Result<ArrayRef> {
    let (bytes, name, mut charset) = (args.bytes(0)?, args.text(1)?, Latest::new());
    texts(args, |row, out| {
        let bytes = bytes(row)?;
        out.check(charset.get(name(row)?, Charset::named)).map(|it| out.push(&it.decode(bytes)))
    })
}
