//! Keeps the panics of other crates from ending a read.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fluss_core::error::{Error, Result};

/// Turns a panic into an error. The Avro and Protobuf libraries panic on some odd schemas, which
/// cannot be recognised beforehand.
pub(super) fn guarded<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Error::corrupt("the library for its format fails on it")))
}
