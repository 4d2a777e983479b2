//! Joins: of two relations that change, of rows with a table as it is now, and with one moving value.

mod lookup;
mod shape;
mod symmetric;
mod threshold;

pub(crate) use self::lookup::Lookup;
pub(crate) use self::shape::{Lone, Shape};
pub(crate) use self::symmetric::{Deadline, Join, Side};
pub(crate) use self::threshold::Threshold;
