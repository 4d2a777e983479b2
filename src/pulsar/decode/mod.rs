//! The built-in formats of payloads, and the choice among them.

mod avro;
mod decoding;
mod delimited;
mod guard;
mod java_time;
mod json;
mod pair;
mod primitive;
mod protobuf;

pub(crate) use self::decoding::{Decoding, decoder};
