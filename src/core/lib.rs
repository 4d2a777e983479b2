//! What every layer of `datafusion-fluss` shares. It names no source.
//!
//! It knows Arrow. Of DataFusion it knows only the error type and its causes, which [`error::Error`] converts from and to.
//! Those conversions and `Error::find` are public API, and must stand in the crate of that type.

mod boxed;
pub mod decimal;
pub mod error;
pub mod options;
pub mod runtime;
pub mod source;
#[cfg(feature = "tonic")]
mod status;
pub mod storage;
pub mod type_names;
pub mod types;
mod wording;
