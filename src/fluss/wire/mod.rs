//! Fluss's RPC protocol: length-framed protobuf over TCP.

mod channel;
pub(crate) mod messages;
pub(crate) mod operations;
mod pool;

use fluss_core::error::{Error, ErrorKind, Result};

pub(crate) use self::pool::Pool;

/// A request, and what the protocol says about it.
pub(crate) trait Request: prost::Message + Sized + 'static {
    type Response: prost::Message + Default + 'static;
    const KEY: i16;
    /// The highest version of the call that this client speaks.
    const VERSION: i16;
    const NAME: &'static str;
    /// The first Fluss release that has the call.
    const SINCE: &'static str;
}

/// The server's error codes that this client tells apart.
pub(crate) mod code {
    pub(crate) const CORRUPT_MESSAGE: i32 = 3;
    pub(crate) const DATABASE_NOT_EXIST: i32 = 4;
    pub(crate) const TABLE_NOT_EXIST: i32 = 7;
    pub(crate) const SCHEMA_NOT_EXIST: i32 = 9;
    pub(crate) const CORRUPT_RECORD: i32 = 14;
    pub(crate) const OFFSET_OUT_OF_RANGE: i32 = 19;
    pub(crate) const DUPLICATE_SEQUENCE: i32 = 32;
    pub(crate) const INVALID_PROJECTION: i32 = 34;
    pub(crate) const PARTITION_NOT_EXIST: i32 = 36;
    pub(crate) const INVALID_TIMESTAMP: i32 = 38;
    pub(crate) const SECURITY_DISABLED: i32 = 47;
    pub(crate) const NOT_COORDINATOR_LEADER: i32 = 65;
    pub(crate) const INVALID_BUCKET_ROUTING: i32 = 74;
}

/// Whether the same request may succeed later. Beside an outage, that is so for bytes that a server
/// found damaged, and for a schema that a server has not heard of yet.
pub(crate) fn is_transient(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable
        || matches!(
            error.code(),
            Some(code::CORRUPT_MESSAGE | code::CORRUPT_RECORD | code::SCHEMA_NOT_EXIST)
        )
}

/// Fails if a server's code and message report an error.
pub(crate) fn check(code: Option<i32>, message: Option<&str>) -> Result<()> {
    match code {
        None | Some(0) => Ok(()),
        Some(code) => Err(server_error(code, message)),
    }
}

fn server_error(code: i32, message: Option<&str>) -> Error {
    let kind = match code {
        4 | 7 | 9 | 36 | 41 | 53 | 58 | 60 | 62 => ErrorKind::NotFound,
        6 | 8 | 42 | 59 => ErrorKind::AlreadyExists,
        // A leader, replica or coordinator is missing or busy for now.
        1 | 10..=12 | 21 | 23..=29 | 44 | 51 | 65 | 69 | 70 | 72 | 73 => ErrorKind::Unavailable,
        // The bucket count that was sent is stale, and the next attempt asks for it again.
        code::INVALID_BUCKET_ROUTING => ErrorKind::Unavailable,
        5 | 13 | 15..=18 | 20 | 34 | 35 | 37..=40 | 43 | 45 | 49 | 56 | 57 | 64 => {
            ErrorKind::InvalidInput
        }
        2 => ErrorKind::Unsupported,
        3 | 14 => ErrorKind::Corrupt,
        19 => ErrorKind::OffsetOutOfRange,
        46 | 48 => ErrorKind::Denied,
        // The server deleted a log segment as it read from it. It has no code for that.
        _ if message.is_some_and(|text| text.contains("ClosedChannelException")) => {
            ErrorKind::Unavailable
        }
        _ => ErrorKind::Other,
    };
    let message = message.and_then(without_stack_trace);
    Error::new(kind, message.unwrap_or_else(|| format!("the server answered with error {code}")))
        .with_code(code)
}

/// The words of a Java exception, and of its root cause, without class names and frames.
fn without_stack_trace(message: &str) -> Option<String> {
    fn words(mut line: &str) -> &str {
        while let Some((class, rest)) = line.split_once(": ")
            && class.contains('.')
            && !class.contains(' ')
        {
            line = rest;
        }
        line.trim()
    }
    let head = message.split("\n\tat ").next().map(words).filter(|head| !head.is_empty())?;
    let cause = message.lines().rev().find_map(|line| line.strip_prefix("Caused by: ")).map(words);
    Some(match cause.filter(|cause| !head.contains(cause)) {
        Some(cause) => format!("{head} ({cause})"),
        None => head.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_trace_is_cut_to_its_causes() {
        let trace = "org.apache.fluss.exception.X: Failed to read.\n\tat a.B.c(B.java:1)\n\
                     Caused by: java.io.IOException: Disk full\n\tat d.E.f(E.java:2)";
        assert_eq!(server_error(-1, Some(trace)).to_string(), "Failed to read. (Disk full)");
    }

    #[test]
    fn read_of_a_segment_that_is_being_deleted_is_tried_again() {
        assert!(is_transient(&server_error(-1, Some("java.nio.channels.ClosedChannelException"))));
        assert!(!is_transient(&server_error(-1, Some("java.lang.NullPointerException"))));
    }
}
