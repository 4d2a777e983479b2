//! Union read: a lake's snapshot as the base of a bucket, and then the log from that snapshot's offset.
//!
//! ```text
//! beyond: what only the lake has ─▶ union: each split's base ─▶ phase: its rows, less the hidden
//!                                     ├─ offer: if it is cheaper   └─ catch_up: a log that has left
//!                                     └─ past: as of a time
//! ```

mod beyond;
mod catch_up;
mod cost;
mod fidelity;
mod hidden;
mod live;
mod offer;
mod past;
mod phase;
mod union;

pub(super) use self::beyond::Survey;
pub(super) use self::catch_up::may_have_left;
pub(super) use self::phase::LakePhase;
