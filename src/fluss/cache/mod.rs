//! Decoded columns that earlier scans have read, in memory and on disk.
//!
//! | What | Of | In memory | On disk |
//! |---|---|---|---|
//! | Pieces of columns, and their bounds | Rows that never change: a log table's, or a lake's | `pieces` | `shelf`, for logs |
//! | An [`Image`] | The current rows of a primary-key bucket at one offset | `store` | `image` |
//!
//! A log never changes behind its end, so what was read once stays true, with three exceptions,
//! none of which can serve a stale row:
//!
//! - A re-created table has another id and creation time, which are part of every key.
//! - Retention moves the log's start, and every scan asks the server for its range first.
//! - A server cuts its log back only when it restarts. That breaks the connections to it and so
//!   changes their epoch. Rows from another epoch, or from the disk, count only if the log still
//!   holds their witness.
//!
//! Connections never share rows in memory, and users never share rows on disk.

mod bounds;
mod disk;
mod draft;
mod image;
mod pieces;
mod shelf;
mod store;
mod visit;

pub(crate) use self::disk::Packs;
pub(crate) use self::draft::Draft;
pub(crate) use self::image::{Image, ImageKey};
pub(crate) use self::pieces::{Key, Piece, Sequence};
pub(crate) use self::shelf::Shelf;
pub(crate) use self::visit::{Cache, Visit};
