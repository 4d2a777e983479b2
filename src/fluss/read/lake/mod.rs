//! Union read: a lake's snapshot as the base of a bucket, and then the log from that snapshot's offset.
//!
//! ```text
//! beyond: what only the lake has ─▶ union: each split's base ─▶ phase: its rows, less the hidden
//!                                     └─ cost: which is cheaper
//! ```

mod beyond;
mod cost;
mod hidden;
mod phase;
mod union;

pub(super) use self::beyond::Survey;
pub(super) use self::phase::LakePhase;
pub(super) use self::union::can_catch_up;
