//! The current rows of a primary-key table's bucket: a base, merged with the log after it.

mod base;
mod fetchers;
mod merge;
mod sieve;
mod tail;

pub(super) use self::fetchers::Fetchers;
pub(super) use self::merge::CurrentRows;
pub(super) use self::tail::{Changed, Reduction, can_rewind};
