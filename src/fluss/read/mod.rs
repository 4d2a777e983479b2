//! Reading tables: from options to splits, and from splits to batches.
//!
//! ```text
//! ReadOptions ─▶ ReadSpec ─▶ FlussSource ─planning─▶ splits ─reader─▶ cache, lake, current rows, log
//! ```

mod assemble;
mod cached;
mod current;
mod cursor;
mod lake;
mod layout;
mod lease;
mod log;
mod lookup;
mod marks;
mod moment;
mod narrowing;
mod past;
mod phases;
mod planning;
mod position;
mod reader;
mod reading;
mod source;
mod spec;
mod tables;
mod values;

pub use self::cursor::{Offsets, StartCursor, StopCursor};
pub use self::layout::{Layout, Meta, Shape};
pub use self::lookup::Lookups;
pub use self::moment::Moment;
pub use self::narrowing::Narrowing;
pub use self::spec::{ReadOptions, ReadSpec, Tables};
pub use self::tables::FlussSource;
