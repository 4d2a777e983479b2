//! Avro payloads as Arrow rows.
//!
//! `apache-avro` decodes them, not `arrow-avro`. As of version 59 that crate does not resolve a
//! named type where the writer's schema only refers to it, and so misreads older messages without
//! an error. It also keeps its parsed schema private, and [`lengths`] needs a parsed schema.

mod arrays;
mod declared;
mod decoder;
mod evolution;
mod lengths;
mod schema;

pub(super) use self::declared::DeclaredAvro;
pub(super) use self::decoder::AvroDecoder;
pub(super) use self::schema::{fields, parse};
