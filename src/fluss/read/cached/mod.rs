//! Reading from the cache, as far as the cluster agrees with it and lets this user read.

mod images;
mod pieces;

pub(super) use self::images::{Found, ImagePhase, finish_draft};
pub(super) use self::pieces::{Keeping, Recalled};
