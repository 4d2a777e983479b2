//! Apache Pulsar topics as a source.
//!
//! ```text
//! spec ──source──▶ splits ──reader──▶ entries ──assembly, entry──▶ messages ──decode──▶ chunks
//!          │                  │
//!          │                 link
//!          │                  │
//!    subscription ──────▶  client ──▶ channel
//! ```
//!
//! An ordered read goes through a temporary subscription, which the broker forgets when the
//! connection closes. If such a read has a named subscription too, that only makes the broker keep
//! the messages, and is acknowledged after each checkpoint.
//!
//! This crate implements the few protocol commands that it needs, because the `pulsar` crate can
//! neither fetch a schema nor subscribe without creating the topic, and needs `protoc` to build.

mod access;
mod assembly;
mod auth_plugins;
mod auto_commit;
mod channel;
mod client;
mod columns;
mod connector;
mod consumer;
mod credentials;
mod cursor;
mod decode;
mod decoder;
mod entry;
mod envelope;
mod java_options;
mod job;
mod keys;
mod link;
mod messages;
mod oauth2;
mod place;
mod position;
mod reader;
mod receipts;
mod rows;
mod source;
mod spec;
mod subscription;
mod tee;
mod topic;
mod transaction;

pub use self::connector::Pulsar;
pub use self::cursor::{PulsarMessageId, PulsarStart, PulsarStop};
pub use self::decoder::PulsarDecoder;
pub use self::source::PulsarSource;
pub use self::spec::Spec;
