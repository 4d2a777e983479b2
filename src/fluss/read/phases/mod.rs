//! The stretches of a split that come from Fluss itself: its current rows, and its log.

mod current;
mod log;

pub(super) use self::current::CurrentPhase;
pub(super) use self::log::LogPhase;
