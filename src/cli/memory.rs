//! The process's memory: the limit for queries, and what the operating system must allow or get back.

use std::thread;
use std::time::Duration;

use fluss_core::error::{Error, Result};
use fluss_core::options::parse_size;

/// The value of `--memory-limit`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    Bytes(usize),
    Unlimited,
}

impl Limit {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::Unlimited);
        }
        parse_size(text).map(Self::Bytes).map_err(|_| {
            Error::invalid(format!("'{text}' is not a size such as '512mb' or '2g', or 'none'"))
        })
    }
}

/// Three quarters of the machine's or the container's memory, since the process needs up to a quarter
/// more than its queries. `None` if the system does not tell.
pub(crate) fn default_limit() -> Option<usize> {
    fluss_core::runtime::memory().map(|total| total / 4 * 3)
}

/// Raises the limit on open files as far as is allowed, because every spill file stays open.
pub(crate) fn allow_spill_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS refuses an unlimited number.
        let wanted = maximum.map_or(10_240, |maximum| maximum.min(1 << 16));
        if current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }
}

/// Makes an idle process return freed memory to the system.
///
/// mimalloc returns pages a second after they were freed, but looks for such pages only while threads
/// allocate, and when a thread ends. Asking it directly takes unsafe code, so a thread ends every second.
pub(crate) fn keep_returning_memory() {
    let prompt = || {
        loop {
            thread::sleep(Duration::from_secs(1));
            let brief = thread::Builder::new().spawn(|| drop(std::hint::black_box(Box::new(0_u8))));
            let _ = brief.map(thread::JoinHandle::join);
        }
    };
    if let Err(error) = thread::Builder::new().name("fluss-purge".to_owned()).spawn(prompt) {
        log::debug!("freed memory may stay resident: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_is_a_size_or_none() {
        assert_eq!(Limit::parse("2g").unwrap(), Limit::Bytes(2 << 30));
        assert_eq!(Limit::parse("None").unwrap(), Limit::Unlimited);
        assert!(Limit::parse("plenty").unwrap_err().to_string().contains("'none'"));
    }

    #[test]
    fn machine_gives_a_default_limit() {
        assert!(default_limit().unwrap() > 64 << 20);
    }
}
