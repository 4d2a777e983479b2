//! The process's memory: the limit for queries, and what the operating system must allow or get back.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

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

/// Under a small `limit`, starts this process again with an allocator that holds little freed memory.
///
/// By default mimalloc keeps freed pages for a second and asks for huge ones. That is quicker, and takes
/// 100 MiB or more beyond what is in use. Without unsafe code, only its variables can change that.
pub(crate) fn restart_sparing(limit: Option<usize>) {
    const SMALL: usize = 1 << 30;
    const SPARING: [(&str, &str); 2] =
        [("MIMALLOC_PURGE_DELAY", "10"), ("MIMALLOC_ALLOW_THP", "0")];

    if limit.is_some_and(|limit| limit <= SMALL)
        && SPARING.iter().all(|(name, _)| env::var_os(name).is_none())
        && let Ok(program) = env::current_exe()
    {
        let mut words = env::args_os();
        let name = words.next().unwrap_or_default();
        let error = Command::new(program).arg0(name).args(words).envs(SPARING).exec();
        log::debug!("freed memory may stay resident: {error}");
    }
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
