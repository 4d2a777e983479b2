//! The one error type of all crates.

use std::fmt::{self, Display};

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;

use crate::wording;
pub use crate::wording::nearest;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`], for programs that react to failures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, statement or value is not acceptable.
    InvalidInput,
    /// A database, table, partition or file does not exist.
    NotFound,
    /// A database, table or partition exists already.
    AlreadyExists,
    /// This crate, or the server's version, cannot do what was asked.
    Unsupported,
    /// A server did not answer in time, or not at all. Trying again may help.
    Unavailable,
    /// Authentication failed, or the user lacks a right.
    Denied,
    /// Bytes from a server or a file are damaged.
    Corrupt,
    /// An offset has expired, or lies beyond the end of its log.
    OffsetOutOfRange,
    /// A table or partition was dropped or re-created while it was in use.
    TableChanged,
    /// The memory pool, or another stated limit, is used up.
    ResourcesExhausted,
    /// A file or object store could not be read or written.
    Storage,
    /// Any other failure.
    Other,
}

/// A failure, with a message that names the thing, the cause and the way out.
///
/// Inside a query it travels as [`DataFusionError::External`]; [`Error::find`] gets it back.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// How many of the message's last bytes are advice.
    advice: usize,
    code: Option<i32>,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident),* $(,)?) => {$(
        #[doc(hidden)]
        pub fn $name(message: impl Display) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl Error {
    /// Makes an error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), advice: 0, code: None }
    }

    constructors! {
        invalid => InvalidInput,
        not_found => NotFound,
        unsupported => Unsupported,
        unavailable => Unavailable,
        corrupt => Corrupt,
        storage => Storage,
        other => Other,
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The error of this crate that made a query fail, if there is such a cause.
    ///
    /// [`ErrorKind::ResourcesExhausted`] is not found, as it travels as DataFusion's own
    /// [`DataFusionError::ResourcesExhausted`]. `Error::from` gives the kind of every failure.
    pub fn find(error: &DataFusionError) -> Option<&Self> {
        let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(error.find_root());
        while let Some(error) = cause {
            if let Some(ours) = error.downcast_ref() {
                return Some(ours);
            }
            cause = error.source();
        }
        None
    }

    /// Puts the thing that failed in front of the message, unless it stands there already.
    #[doc(hidden)]
    pub fn context(mut self, thing: impl Display) -> Self {
        let prefix = format!("{thing}: ");
        if !self.message.starts_with(&prefix) {
            self.message.insert_str(0, &prefix);
        }
        self
    }

    /// Adds a way out that a query has, and that a caller with other means may replace.
    #[doc(hidden)]
    pub fn with_advice(mut self, advice: &str) -> Self {
        self.message.extend([" ", advice]);
        self.advice += 1 + advice.len();
        self
    }

    /// The message without that advice, if it has any.
    #[doc(hidden)]
    pub fn without_advice(&self) -> Option<&str> {
        self.message.get(..self.message.len() - self.advice).filter(|_| self.advice > 0)
    }

    /// Remembers the error code that a server sent.
    #[doc(hidden)]
    pub fn with_code(mut self, code: i32) -> Self {
        self.code = Some(code);
        self
    }

    /// The error code that a server sent, if this error came from one.
    #[doc(hidden)]
    pub fn code(&self) -> Option<i32> {
        self.code
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::other(wording::plain(&error.to_string()))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::ResourcesExhausted => Self::ResourcesExhausted(error.message),
            _ => Self::External(Box::new(error)),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = Self::find(&error) {
            return ours.clone();
        }
        let kind = match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => ErrorKind::ResourcesExhausted,
            DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
            DataFusionError::IoError(_) => ErrorKind::Storage,
            DataFusionError::Plan(_)
            | DataFusionError::SQL(..)
            | DataFusionError::SchemaError(..)
            | DataFusionError::Configuration(_) => ErrorKind::InvalidInput,
            _ => ErrorKind::Other,
        };
        Self::new(kind, wording::of_datafusion(&error))
    }
}

/// A sentence that offers the known name nearest to `name`, with a leading space, or nothing.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    wording::nearest(name, known).map(|it| format!(" Did you mean '{it}'?")).unwrap_or_default()
}
