//! What only the caller of a storage knows: where temporary keys come from, and what a user can do
//! about a failure.

use std::fmt::Display;
use std::time::Duration;

use futures::future::BoxFuture;

use super::service::Service;
use crate::error::{Error, ErrorKind, Result};

/// The system whose files are read.
pub trait Access: Send + Sync {
    /// Asks for temporary keys. It is called only if the options hold no keys for `service`.
    fn token(&self, service: Service) -> BoxFuture<'static, Result<Token>>;

    /// The way out of `problem`, in whole sentences, which end the error's message.
    fn advice(&self, problem: Problem) -> String;
}

/// Temporary keys, or with empty keys an OAuth token. It has no `Debug`, as it holds secrets.
pub struct Token {
    pub access_key: String,
    pub secret_key: String,
    pub session_token: Option<String>,
    /// In milliseconds since 1970.
    pub expires_ms: Option<i64>,
    /// Suggested options, such as the endpoint. The user's own options override them.
    pub options: Vec<(String, String)>,
}

/// A failure that a user may be able to mend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Problem {
    /// A path is relative, or names another host.
    NotAbsolute,
    UnknownScheme,
    MissingFile,
    MissingObject,
    /// The options hold an access key or a secret key, but not both.
    OneKeyOnly(Service),
    /// The options hold no keys, and no token could be had.
    NoKeys(Service),
    /// A request could not be made, or the store refused it.
    FailedRequest,
    TimedOut,
}

/// The error for `problem`: its cause, and then the caller's advice.
pub(super) fn explain(access: &dyn Access, problem: Problem, cause: impl Display) -> Error {
    let kind = match problem {
        Problem::NotAbsolute | Problem::UnknownScheme => ErrorKind::Unsupported,
        Problem::MissingFile | Problem::MissingObject => ErrorKind::NotFound,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, format!("{cause}. {}", access.advice(problem)).trim_end())
}

pub(super) fn timed_out(access: &dyn Access, deadline: Duration) -> Error {
    explain(access, Problem::TimedOut, format_args!("no answer within {deadline:?}"))
}

/// Has no keys to lend and no advice to give.
pub(super) struct LocalOnly;

impl Access for LocalOnly {
    fn token(&self, _: Service) -> BoxFuture<'static, Result<Token>> {
        Box::pin(std::future::ready(Err(Error::unsupported("only local files can be read here"))))
    }

    fn advice(&self, _: Problem) -> String {
        String::new()
    }
}
