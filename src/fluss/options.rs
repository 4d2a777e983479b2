//! Client options, under Fluss's own keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::{
    Secret, either, parse_age, parse_bool, parse_count, parse_duration, parse_positive, parse_size,
};

const PASSWORD_VARIABLE: &str = "FLUSS_PASSWORD";
const FILE_PREFIX: &str = "client.fs.";
const LAKE_PREFIX: &str = "client.lake.";

/// How to reach a Fluss cluster, and how to read and write it.
///
/// ```
/// # use datafusion_fluss_client::ClientOptions;
/// let options = ClientOptions::new("fluss-1:9123,fluss-2:9123")?
///     .with("client.request-timeout", "10s")?;
/// # Ok::<(), fluss_core::error::Error>(())
/// ```
///
/// The manual's options page lists the keys. Passwords are left out of the `Debug` output.
#[derive(Debug, Clone, PartialEq)]
pub struct ClientOptions {
    pub(crate) bootstrap: Vec<String>,
    pub(crate) client_id: String,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) poll_timeout: Duration,
    pub(crate) fetch_bytes: usize,
    pub(crate) bucket_fetch_bytes: usize,
    pub(crate) scan_buffer_bytes: usize,
    /// `None` follows the machine's memory.
    pub(crate) cache_bytes: Option<usize>,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) cache_disk_bytes: usize,
    pub(crate) write_batch_bytes: usize,
    pub(crate) write_changelog_bytes: usize,
    pub(crate) write_buffer_bytes: usize,
    pub(crate) create_partitions: bool,
    pub(crate) lookup_batch_keys: usize,
    pub(crate) lookup_join_rows: usize,
    definition_max_age: Duration,
    pub(crate) discovery_interval: Duration,
    pub(crate) skip_expired: bool,
    pub(crate) checks_rights: bool,
    sasl: bool,
    username: Option<String>,
    password: Option<Secret<String>>,
    pub(crate) file_system: Secret<BTreeMap<String, String>>,
    pub(crate) lake: Secret<BTreeMap<String, String>>,
    pub(crate) preference: Preference,
}

/// Where to read the rows that both Fluss and a lake hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preference {
    Cheaper,
    Lake,
    Fluss,
}

type Setter = fn(&mut ClientOptions, &str) -> Result<()>;

macro_rules! field {
    ($field:ident, $parse:expr) => {
        |options, value| {
            options.$field = $parse(value)?;
            Ok(())
        }
    };
}

const KEYS: &[(&str, Setter)] = &[
    ("bootstrap.servers", field!(bootstrap, parse_addresses)),
    ("client.id", field!(client_id, |v: &str| Ok::<_, Error>(v.to_owned()))),
    ("client.connect-timeout", field!(connect_timeout, parse_duration)),
    ("client.request-timeout", field!(request_timeout, parse_duration)),
    ("request.timeout", field!(request_timeout, parse_duration)),
    ("poll.timeout.ms", field!(poll_timeout, parse_millis)),
    ("client.scanner.log.fetch.wait-max-time", field!(poll_timeout, parse_duration)),
    ("client.scanner.log.fetch.max-bytes", field!(fetch_bytes, parse_request_size)),
    (
        "client.scanner.log.fetch.max-bytes-for-bucket",
        field!(bucket_fetch_bytes, parse_request_size),
    ),
    ("client.scanner.buffer.memory-size", field!(scan_buffer_bytes, parse_request_size)),
    ("client.scanner.cache.memory-size", field!(cache_bytes, |v| parse_size(v).map(Some))),
    ("client.scanner.cache.dir", field!(cache_dir, parse_directory)),
    ("client.scanner.cache.disk-size", field!(cache_disk_bytes, parse_size)),
    ("client.scanner.prefer", field!(preference, parse_preference)),
    ("client.writer.batch-size", field!(write_batch_bytes, parse_request_size)),
    ("client.writer.batch-changelog-size", field!(write_changelog_bytes, parse_request_size)),
    ("client.writer.buffer.memory-size", field!(write_buffer_bytes, parse_request_size)),
    ("client.writer.dynamic-create-partition.enabled", field!(create_partitions, parse_bool)),
    ("client.lookup.max-batch-size", field!(lookup_batch_keys, parse_positive)),
    ("client.lookup.join.max-rows", field!(lookup_join_rows, parse_count)),
    ("client.lookup.definition.max-age", field!(definition_max_age, parse_age)),
    ("scan.partition.discovery.interval", field!(discovery_interval, parse_duration)),
    ("auto.offset.reset", field!(skip_expired, |v| either(v, "none", "earliest"))),
    ("client.security.protocol", field!(sasl, |v| either(v, "PLAINTEXT", "SASL"))),
    ("client.security.sasl.mechanism", |_, value| {
        match value.trim().eq_ignore_ascii_case("PLAIN") {
            true => Ok(()),
            false => {
                Err(Error::unsupported(format!("'{value}' is not supported; Fluss offers PLAIN")))
            }
        }
    }),
    (
        "client.security.sasl.username",
        field!(username, |v: &str| Ok::<_, Error>(Some(v.to_owned()))),
    ),
    (
        "client.security.sasl.password",
        field!(password, |v: &str| Ok::<_, Error>(Some(Secret(v.to_owned())))),
    ),
    ("client.security.sasl.password-file", field!(password, read_password)),
    ("client.security.sasl.jaas.config", set_jaas),
];

/// Keys of Java's client that mean nothing here.
const JAVA_ONLY: &[&str] = &[
    "client.filesystem.security.token.renewal.backoff",
    "client.filesystem.security.token.renewal.time-ratio",
    "client.lookup.batch-timeout",
    "client.lookup.max-inflight-requests",
    "client.lookup.max-retries",
    "client.lookup.queue-size",
    "client.metrics.enabled",
    "client.remote-file.download-thread-num",
    "client.scanner.io.tmpdir",
    "client.scanner.log.check-crc",
    "client.scanner.log.fetch.min-bytes",
    "client.scanner.log.max-poll-records",
    "client.scanner.remote-log.prefetch-num",
    "client.writer.acks",
    "client.writer.batch-timeout",
    "client.writer.bucket.no-key-assigner",
    "client.writer.buffer.page-size",
    "client.writer.buffer.per-request-memory-size",
    "client.writer.buffer.wait-timeout",
    "client.writer.dynamic-batch-size.enabled",
    "client.writer.enable-idempotence",
    "client.writer.max-inflight-requests-per-bucket",
    "client.writer.request-max-size",
    "client.writer.retries",
    "netty.client.num-network-threads",
    "netty.connection.max-idle-time",
];

impl Default for ClientOptions {
    /// Options for a cluster at `127.0.0.1:9123`.
    fn default() -> Self {
        Self {
            bootstrap: vec!["127.0.0.1:9123".to_owned()],
            client_id: "datafusion-fluss".to_owned(),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            poll_timeout: Duration::from_secs(10),
            fetch_bytes: 8 << 20,
            bucket_fetch_bytes: 4 << 20,
            scan_buffer_bytes: (16 << 20) * fluss_core::runtime::cores().clamp(4, 64),
            cache_bytes: None,
            cache_dir: None,
            cache_disk_bytes: 10_usize.saturating_mul(1 << 30),
            write_batch_bytes: 2 << 20,
            // By default a server builds eight changelogs at once, in a buffer of 256 MiB.
            write_changelog_bytes: 8 << 20,
            write_buffer_bytes: 64 << 20,
            create_partitions: true,
            lookup_batch_keys: 1024,
            lookup_join_rows: 10_000,
            definition_max_age: Duration::ZERO,
            discovery_interval: Duration::from_secs(5),
            skip_expired: false,
            checks_rights: false,
            sasl: false,
            username: None,
            password: None,
            file_system: Secret::default(),
            lake: Secret::default(),
            preference: Preference::Cheaper,
        }
    }
}

#[doc(hidden)]
impl ClientOptions {
    /// How often a stream looks for new partitions and tables.
    pub fn discovery_interval(&self) -> Duration {
        self.discovery_interval
    }

    /// For how long a point query may go by a table's definition without asking for it again.
    pub fn definition_max_age(&self) -> Duration {
        self.definition_max_age
    }

    /// The options of `client.fs.`, without that prefix.
    pub fn file_system(&self) -> BTreeMap<String, String> {
        self.file_system.0.clone()
    }
}

impl ClientOptions {
    /// Options for the cluster at `bootstrap_servers`, a comma-separated list of `HOST:PORT`.
    pub fn new(bootstrap_servers: &str) -> Result<Self> {
        Self::default().with("bootstrap.servers", bootstrap_servers)
    }

    /// Sets one option.
    ///
    /// A key of Java's client that means nothing here is logged as a warning. An unknown key, or
    /// a blank or malformed value, is an error.
    pub fn with(mut self, key: &str, value: &str) -> Result<Self> {
        let key = key.trim();
        let setter = KEYS.iter().find(|(known, _)| *known == key);
        if !Self::knows(key) {
            return Err(unknown_option(key, &[]));
        }
        if value.trim().is_empty() {
            return Err(Error::invalid(format!("option '{key}' must not be blank")));
        }
        if let Some((_, set)) = setter {
            set(&mut self, value).map_err(|e| e.context(format_args!("option '{key}'")))?;
        } else if let Some(key) = key.strip_prefix(FILE_PREFIX) {
            self.file_system.0.insert(key.to_owned(), value.to_owned());
        } else if let Some(key) = key.strip_prefix(LAKE_PREFIX) {
            self.lake.0.insert(key.to_owned(), value.to_owned());
        } else {
            log::warn!("option '{key}' belongs to Fluss's Java client and has no effect here");
        }
        Ok(self)
    }

    /// The bootstrap addresses, separated by commas.
    pub fn bootstrap_servers(&self) -> String {
        self.bootstrap.join(",")
    }

    /// Whether `key` is a client option.
    #[doc(hidden)]
    pub fn knows(key: &str) -> bool {
        KEYS.iter().any(|(known, _)| *known == key)
            || JAVA_ONLY.contains(&key)
            || key.starts_with(FILE_PREFIX)
            || key.starts_with(LAKE_PREFIX)
    }

    /// These options without their user, password and storage keys.
    #[doc(hidden)]
    pub fn anonymous(&self) -> Self {
        let (file_system, lake) = Default::default();
        Self { sasl: false, username: None, password: None, file_system, lake, ..self.clone() }
    }

    /// These options for a user who may have fewer rights than this process has to the cluster's files.
    /// Each scan then asks whether the user may read, even if snapshots or a lake have all its rows.
    #[doc(hidden)]
    pub fn checking_rights(self) -> Self {
        Self { checks_rights: true, ..self }
    }

    /// The user as whom the cluster is reached, which is empty without authentication.
    pub(crate) fn user(&self) -> &str {
        self.username.as_deref().filter(|_| self.sasl).unwrap_or_default()
    }

    /// The SASL/PLAIN user and password, if the options ask for authentication.
    pub(crate) fn credentials(&self) -> Result<Option<(String, Secret<String>)>> {
        if !self.sasl {
            return Ok(None);
        }
        let missing = |what: &str| {
            Error::invalid(format!("'client.security.protocol' is SASL, which needs {what}"))
        };
        let user =
            self.username.clone().ok_or_else(|| missing("'client.security.sasl.username'"))?;
        let password =
            self.password.clone().or_else(|| std::env::var(PASSWORD_VARIABLE).ok().map(Secret));
        let password = password.ok_or_else(|| {
            missing(&format!(
                "'client.security.sasl.password', 'client.security.sasl.password-file' or the \
                 environment variable {PASSWORD_VARIABLE}"
            ))
        })?;
        Ok(Some((user, password)))
    }
}

/// The error for a key that is neither a client option nor one of `others`.
pub fn unknown_option(key: &str, others: &[&str]) -> Error {
    let known = KEYS.iter().map(|(key, _)| *key).chain(JAVA_ONLY.iter().copied());
    let hint = did_you_mean(key, known.chain(others.iter().copied()));
    Error::invalid(format!("unknown option '{key}'.{hint}"))
}

fn parse_addresses(text: &str) -> Result<Vec<String>> {
    let address = |text: &str| match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty()
                && !host.contains('/')
                && port.parse::<u16>().is_ok_and(|p| p > 0) =>
        {
            Ok(text.to_owned())
        }
        _ => Err(Error::invalid(format!("'{text}' is not an address of the form HOST:PORT"))),
    };
    text.trim()
        .trim_end_matches([',', ';'])
        .split([',', ';'])
        .map(|part| address(part.trim()))
        .collect()
}

fn parse_preference(text: &str) -> Result<Preference> {
    match text.trim().to_lowercase().as_str() {
        "cheaper" => Ok(Preference::Cheaper),
        "lake" => Ok(Preference::Lake),
        "fluss" => Ok(Preference::Fluss),
        _ => Err(Error::invalid(format!("'{text}' is not 'cheaper', 'lake' or 'fluss'"))),
    }
}

/// The path is fixed now, since the process may change its working directory later.
fn parse_directory(text: &str) -> Result<Option<PathBuf>> {
    let text = text.trim();
    // No shell expands the tilde in `--conf KEY=~/cache`.
    let home = text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    match home.map_or_else(|| std::path::absolute(text), Ok) {
        Ok(path) if !text.contains("://") => Ok(Some(path)),
        _ => Err(Error::invalid(format!("'{text}' is not the path of a folder on this machine"))),
    }
}

fn parse_millis(text: &str) -> Result<Duration> {
    parse_positive(text)?;
    parse_duration(text)
}

fn parse_request_size(text: &str) -> Result<usize> {
    match parse_size(text)? {
        size @ 1024..=0x4000_0000 => Ok(size),
        _ => Err(Error::invalid(format!("'{text}' is not between 1kb and 1gb"))),
    }
}

fn read_password(path: &str) -> Result<Option<Secret<String>>> {
    let text = std::fs::read_to_string(path)
        .map_err(|e| Error::invalid(format!("cannot read '{path}': {e}")))?;
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok(Some(Secret(line.to_owned())))
}

fn set_jaas(options: &mut ClientOptions, config: &str) -> Result<()> {
    let entry = |name: &str| {
        let pattern = regex::Regex::new(&format!(r#"\b{name}\s*=\s*"([^"]*)""#)).ok()?;
        Some(pattern.captures(config)?.get(1)?.as_str().to_owned())
    };
    let (Some(username), Some(password)) = (entry("username"), entry("password")) else {
        return Err(Error::invalid(r#"it must hold username="…" and password="…""#));
    };
    options.username = Some(username);
    options.password = Some(Secret(password));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: &str) -> String {
        ClientOptions::default().with(key, value).unwrap_err().to_string()
    }

    #[test]
    fn unknown_key_suggests_the_right_one() {
        let message = refusal("client.request.timeout", "1s");
        assert!(message.contains("Did you mean 'client.request-timeout'?"), "{message}");
    }

    #[test]
    fn bad_values_name_their_option() {
        for (key, value) in [
            ("poll.timeout.ms", "0"),
            ("poll.timeout.ms", "-5"),
            ("client.id", "  "),
            ("request.timeout", "soon"),
            ("bootstrap.servers", "localhost"),
            ("client.writer.batch-size", "99999999999999999999gb"),
        ] {
            assert!(refusal(key, value).contains(key), "{key}={value}");
        }
    }

    #[test]
    fn seatunnel_alias_sets_the_request_timeout() {
        let options = ClientOptions::default().with("request.timeout", "2 min").unwrap();
        assert_eq!(options.request_timeout, Duration::from_secs(120));
    }

    #[test]
    fn debug_output_hides_secrets() {
        let options = ClientOptions::default()
            .with(
                "client.security.sasl.jaas.config",
                r#"X required username="u" password="hunter2";"#,
            )
            .and_then(|o| o.with("client.security.protocol", "sasl"))
            .and_then(|o| o.with("client.fs.s3.secret-key", "hunter3"))
            .unwrap();
        assert_eq!(options.credentials().unwrap().unwrap().1.0, "hunter2");
        assert!(!format!("{options:?}").contains("hunter"));
    }
}
