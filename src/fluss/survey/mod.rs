//! The state of a cluster's buckets, for those who run it.
//!
//! A read waits for a bucket that is in trouble, and then fails. A survey asks once, and reports the
//! trouble. It leaves out what is dropped meanwhile, and what its user may not describe.
//!
//! ```text
//! databases ─▶ tables ─▶ parts ─▶ placement ─▶ bases ─▶ logs
//! ```

mod bases;
mod facts;
mod logs;
mod requests;
mod tables;

pub use self::facts::{BucketFacts, Part, Wants};
pub use self::requests::Survey;
