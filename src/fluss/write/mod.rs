//! Writing rows: appends to log tables, upserts and deletes to primary-key tables.
//!
//! ```text
//! Writer ─take─▶ Pending ─encode─▶ Draft ─cut─▶ Sealed ─numbered, sent─▶ leader
//! ```
//!
//! Every batch carries a writer id and a sequence number, and the server drops a batch that it
//! already has. So a [`Sealed`] batch can be sent again, after a lost answer or by a later process.
//! A [`Sender`] numbers and sends a statement's batches, and a [`Publisher`] a job's.

mod changelog;
mod destination;
mod draft;
mod encode;
mod input;
mod operation;
mod partitions;
mod publisher;
mod sealed;
mod sender;
mod writer;

pub use self::draft::Draft;
pub use self::encode::Pending;
pub use self::operation::Operation;
pub use self::publisher::Publisher;
pub use self::sealed::Sealed;
pub use self::sender::Sender;
pub use self::writer::{Cut, Writer};
