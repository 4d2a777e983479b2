//! Rows that a transform or a sink fails on: finding them, and stopping or passing over them.
//!
//! ```text
//! a batch fails ─▶ delivery halves it ─▶ a bad row, and its place ─▶ the handler of its stage
//! ```
//!
//! An error sink stages and publishes with its pipeline's sink, in the same checkpoint. So it has
//! the same guarantee as any other sink of its kind.

mod delivery;
mod handler;
mod ledger;
mod record;

pub(crate) use self::delivery::Sieve;
pub(crate) use self::handler::{HANDLER_BLOCKS, Handler};
pub(crate) use self::ledger::Ledger;
