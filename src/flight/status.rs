//! Errors as gRPC statuses.

use std::fmt::Display;

use tonic::{Code, Status};

use crate::error::{Error, ErrorKind};

/// A message travels percent-encoded in a header, and clients refuse headers past 8 KiB.
const MAX_MESSAGE: usize = 2000;

/// The outcome of a call.
pub(super) type Answer<T> = Result<T, Status>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidInput => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::AlreadyExists => Code::AlreadyExists,
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Denied => Code::PermissionDenied,
            ErrorKind::Corrupt => Code::DataLoss,
            ErrorKind::OffsetOutOfRange => Code::OutOfRange,
            ErrorKind::TableChanged => Code::Aborted,
            ErrorKind::ResourcesExhausted => Code::ResourceExhausted,
            ErrorKind::Storage | ErrorKind::Other => Code::Internal,
        };
        let mut message = error.to_string();
        if message.len() > MAX_MESSAGE {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE));
            message.push_str("...");
        }
        Status::new(code, message)
    }
}

pub(super) fn internal(error: impl Display) -> Status {
    Error::other(error).into()
}

pub(super) fn malformed(error: impl Display) -> Status {
    Error::invalid(format!("the request is not valid Flight SQL: {error}")).into()
}

pub(super) fn unsupported(what: &str) -> Status {
    Error::unsupported(format!("this server does not support {what}")).into()
}

pub(super) fn no_transactions() -> Status {
    Status::unimplemented("Fluss has no transactions: turn auto-commit on")
}
