//! Results on stdout, everything else on stderr, and the ways in which a run ends early.

use std::fmt::Display;
use std::io::{self, Write};

use fluss_core::error::Error;

/// The exit status after Ctrl-C, by the shells' convention.
pub(crate) const INTERRUPTED: u8 = 130;

/// Why work ended early.
#[derive(Debug)]
pub(crate) enum Stop {
    Failed(Error),
    Interrupted,
    /// `\q`, or nobody reads stdout any more.
    Quit,
}

pub(crate) type Flow = Result<(), Stop>;

impl Stop {
    /// Rewrites the error of a `Failed`, and leaves the other variants alone.
    pub(crate) fn map_error(self, rewrite: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(rewrite(error)),
            other => other,
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Writes to stdout and flushes it.
pub(crate) fn print(bytes: impl AsRef<[u8]>) -> Flow {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Stop::Quit),
        Err(error) => Err(Error::storage(format!("cannot write the results: {error}")).into()),
    }
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub(crate) fn report(error: &Error) {
    note(format_args!("error: {}", error.to_string().trim_end()));
}
