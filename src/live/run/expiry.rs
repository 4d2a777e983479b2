//! What offsets that have left a log mean to a job, which unlike a query has a checkpoint.

use fluss_core::error::{Error, ErrorKind};

/// Gives a source's error the way out that a job has. A query can simply start elsewhere, but a
/// job with another start is another job, and is refused its checkpoint.
pub(crate) fn advise(error: Error) -> Error {
    if error.kind() != ErrorKind::OffsetOutOfRange {
        return error;
    }
    let skip = "To go on without those rows, set auto.offset.reset = earliest.";
    let problem = error
        .without_advice()
        .map_or_else(|| error.to_string(), |problem| format!("{problem} {skip}"));
    let message = format!(
        "{problem} Its targets may hold the only copy of older rows, so to start the job over, give it new targets and another checkpoint directory."
    );
    Error::new(error.kind(), message)
}
