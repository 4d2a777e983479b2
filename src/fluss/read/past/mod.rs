//! A table's rows as they were at a time.
//!
//! The time becomes an offset in each bucket. A log table is its log up to there. A primary-key table
//! is a base, merged with the log between the base and that offset: forwards from an older base, or
//! backwards from a newer one.
//!
//! ```text
//! travel: each bucket's offset ─▶ bases: where its read starts ─▶ splits, or how far history reaches
//! ```

mod bases;
mod partitions;
mod travel;

pub(super) use self::travel::{LEAVE_OUT, Travel, show_time};
