//! What to read and how, from the options that SQL, the builder and job files share.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Fields;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::{
    Secret, either, parse_bool, parse_count, parse_duration, parse_positive,
};

use crate::client::{Settings, parse_url};
use crate::consumer::ConsumerOptions;
use crate::credentials::Credentials;
use crate::cursor::{PulsarStart, PulsarStop};
use crate::decoder::PulsarDecoder;
use crate::envelope::Envelope;
use crate::keys::KeyRanges;
use crate::oauth2::Key;
use crate::topic::Topics;
use crate::{auth_plugins, columns, java_options};

/// The names of the options that [`Spec::set`] takes.
pub(crate) const OPTIONS: [&str; 36] = [
    "service_url",
    "topic",
    "pattern",
    "format",
    "schema",
    "start",
    "stop",
    "metadata",
    "on_error",
    "subscription",
    "subscription_type",
    "token",
    "token_file",
    "tls_ca_file",
    "listener_name",
    "timeout",
    "retry_timeout",
    "discovery_interval",
    "key_ranges",
    "read_compacted",
    "stop_by",
    "tls_cert_file",
    "tls_key_file",
    "oauth2_issuer_url",
    "oauth2_key_file",
    "oauth2_audience",
    "oauth2_scope",
    "field_delimiter",
    "transactions",
    "transaction_timeout",
    "auto_commit_interval",
    "consumer_name",
    "consumer_properties",
    "priority",
    "receiver_queue_size",
    "replicate_subscription",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Auto,
    Json,
    Avro,
    Text,
    Bytes,
    Csv,
    /// Fields between delimiters, without quotes.
    Delimited,
    Canal,
    Debezium,
}

impl Format {
    pub(crate) fn envelope(self) -> Option<Envelope> {
        match self {
            Self::Canal => Some(Envelope::Canal),
            Self::Debezium => Some(Envelope::Debezium),
            _ => None,
        }
    }

    fn needs_columns(self) -> bool {
        matches!(self, Self::Csv | Self::Delimited | Self::Canal | Self::Debezium)
    }
}

/// A subscription's type, numbered as in the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Exclusive = 0,
    Shared = 1,
    Failover = 2,
    KeyShared = 3,
}

/// The options of a read of topics.
#[derive(Debug, Clone)]
pub struct Spec {
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub columns: Option<Fields>,
    pub decoder: Option<Arc<dyn PulsarDecoder>>,
    pub start: PulsarStart,
    pub stop: PulsarStop,
    pub metadata: bool,
    pub(crate) format: Format,
    pub(crate) field_delimiter: Option<String>,
    /// Whether Avro by declared columns has rows that can be NULL.
    pub(crate) avro_row_nullable: bool,
    pub(crate) skip_undecodable: bool,
    pub(crate) key_ranges: Option<KeyRanges>,
    /// If it is not given, compacted messages are read where the log no longer has all.
    pub(crate) read_compacted: Option<bool>,
    pub(crate) stops_by_event_time: bool,
    pub(crate) subscription: Option<String>,
    pub(crate) sharing: Sharing,
    /// Whether [`PulsarStart::Subscription`] makes a missing subscription at the topic's end.
    pub(crate) reset_to_latest: bool,
    /// Whether a read from the end to the end runs, as it does in SeaTunnel.
    pub(crate) may_be_empty: bool,
    pub(crate) transactions: bool,
    pub(crate) transaction_timeout: Duration,
    pub(crate) auto_commit_interval: Option<Duration>,
    pub(crate) consumer: ConsumerOptions,
    /// The Java client's class of authentication, and its parameters, until both have been given.
    pub(crate) auth_plugin: [Option<Secret<String>>; 2],
    pub(crate) client: Settings,
    pub(crate) retry_timeout: Duration,
    pub(crate) discovery_interval: Option<Duration>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            topics: Vec::new(),
            pattern: None,
            columns: None,
            decoder: None,
            start: PulsarStart::Earliest,
            stop: PulsarStop::Latest,
            metadata: false,
            format: Format::Auto,
            field_delimiter: None,
            avro_row_nullable: false,
            skip_undecodable: false,
            key_ranges: None,
            read_compacted: None,
            stops_by_event_time: false,
            subscription: None,
            sharing: Sharing::Exclusive,
            reset_to_latest: false,
            may_be_empty: false,
            transactions: false,
            transaction_timeout: Duration::from_secs(60),
            auto_commit_interval: None,
            consumer: ConsumerOptions::default(),
            auth_plugin: [None, None],
            client: Settings {
                addresses: Vec::new(),
                tls: false,
                credentials: Credentials::default(),
                listener: None,
                timeout: Duration::from_secs(15),
            },
            retry_timeout: Duration::from_secs(300),
            discovery_interval: Some(Duration::from_secs(30)),
        }
    }
}

/// The value that `text` names, whatever its case.
pub(crate) fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Error::invalid(format!("'{text}' is not one of {}", names.join(", ")))
    })
}

impl Spec {
    /// Sets an option by the name that SQL gives it.
    pub fn set(&mut self, option: &str, value: &str) -> Result<()> {
        if !OPTIONS.contains(&option) && !option.starts_with(java_options::PREFIX) {
            return Err(Error::invalid(format!(
                "unknown option '{option}'.{}",
                did_you_mean(option, OPTIONS)
            )));
        }
        self.apply(option, value).map_err(|e| e.context(format_args!("option '{option}'")))
    }

    pub(crate) fn apply(&mut self, option: &str, value: &str) -> Result<()> {
        // A tab or a space can be a delimiter.
        if value.is_empty() || (value.trim().is_empty() && option != "field_delimiter") {
            return Err(Error::invalid("it must not be blank"));
        }
        if let Some(name) = option.strip_prefix(java_options::PREFIX) {
            if let Some(key) = name.strip_prefix("consumer.properties.") {
                self.consumer.add_property(key, value);
                return Ok(());
            }
            return java_options::ours(name)?.map_or(Ok(()), |ours| self.apply(ours, value));
        }
        let (text, credentials) = (Some(value.to_owned()), &mut self.client.credentials);
        match option {
            "service_url" => (self.client.addresses, self.client.tls) = parse_url(value)?,
            "topic" => self.topics.extend(value.split([',', ';']).map(str::to_owned)),
            "pattern" => self.pattern = text,
            "format" => {
                use Format::{Auto, Avro, Bytes, Canal, Csv, Debezium, Delimited, Json, Text};
                self.format = choose(
                    &value.replace('-', "_"),
                    &[
                        ("auto", Auto),
                        ("json", Json),
                        ("avro", Avro),
                        ("string", Text),
                        ("bytes", Bytes),
                        ("raw", Bytes),
                        ("csv", Csv),
                        ("text", Delimited),
                        ("canal_json", Canal),
                        ("debezium_json", Debezium),
                    ],
                )?;
            }
            "schema" => self.columns = Some(columns::parse(value)?),
            "start" => self.start = value.parse()?,
            "stop" => self.stop = value.parse()?,
            "metadata" => self.metadata = parse_bool(value)?,
            "on_error" => self.skip_undecodable = either(value, "fail", "skip")?,
            "subscription" => self.subscription = text,
            "subscription_type" => {
                use Sharing::{Exclusive, Failover, KeyShared, Shared};
                self.sharing = choose(
                    value,
                    &[
                        ("exclusive", Exclusive),
                        ("failover", Failover),
                        ("shared", Shared),
                        ("key_shared", KeyShared),
                    ],
                )?;
            }
            "key_ranges" => self.key_ranges = Some(value.parse()?),
            "read_compacted" if value.trim().eq_ignore_ascii_case("auto") => {
                self.read_compacted = None
            }
            "read_compacted" => self.read_compacted = Some(parse_bool(value)?),
            "stop_by" => self.stops_by_event_time = either(value, "publish_time", "event_time")?,
            "token" => credentials.token = text.map(Secret),
            "token_file" => credentials.token_file = text,
            "tls_ca_file" => credentials.ca_file = text,
            "tls_cert_file" => credentials.cert_file = text,
            "tls_key_file" => credentials.key_file = text,
            "oauth2_issuer_url" => credentials.oauth2.issuer = text,
            "oauth2_key_file" => credentials.oauth2.key = text.map(Key::File),
            "oauth2_audience" => credentials.oauth2.audience = text,
            "oauth2_scope" => credentials.oauth2.scope = text,
            "listener_name" => self.client.listener = text,
            "timeout" => self.client.timeout = parse_duration(value)?,
            "retry_timeout" => self.retry_timeout = parse_duration(value)?,
            "discovery_interval" if matches!(value.trim(), "0" | "-1") => {
                self.discovery_interval = None
            }
            "discovery_interval" => self.discovery_interval = Some(parse_duration(value)?),
            "field_delimiter" => self.field_delimiter = Some(value.replace("\\t", "\t")),
            "transactions" => self.transactions = parse_bool(value)?,
            "transaction_timeout" => self.transaction_timeout = parse_duration(value)?,
            "auto_commit_interval" => self.auto_commit_interval = Some(parse_duration(value)?),
            java_options::AUTO_COMMIT => {
                let interval = self.auto_commit_interval.unwrap_or(Duration::from_secs(5));
                self.auto_commit_interval = parse_bool(value)?.then_some(interval);
            }
            "consumer_name" => self.consumer.name = text,
            "consumer_properties" => self.consumer.add_properties(value)?,
            "priority" => {
                self.consumer.priority = Some(parse_count(value)?.try_into().unwrap_or(i32::MAX))
            }
            "receiver_queue_size" => self.consumer.queue_size = Some(parse_positive(value)?),
            "replicate_subscription" => self.consumer.is_replicated = Some(parse_bool(value)?),
            java_options::AUTH_CLASS | java_options::AUTH_PARAMS => {
                self.auth_plugin[usize::from(option == java_options::AUTH_PARAMS)] =
                    text.map(Secret);
                if let [Some(class), Some(parameters)] = self.auth_plugin.clone() {
                    self.auth_plugin = [None, None];
                    for (option, value) in auth_plugins::options(
                        class.0.trim(),
                        &parameters.0,
                        &mut self.client.credentials,
                    )? {
                        self.apply(option, &value)?;
                    }
                }
            }
            _ => return Err(Error::invalid("it is not an option of a read")),
        }
        Ok(())
    }

    /// Whether the subscription's consumers divide its messages among them.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.sharing, Sharing::Shared | Sharing::KeyShared)
    }

    /// Refuses options that contradict each other, and resolves the topics' names.
    pub(crate) fn check(&self) -> Result<Topics> {
        let client = &self.client;
        let from_an_end = matches!(
            self.start,
            PulsarStart::Earliest | PulsarStart::Latest | PulsarStart::Subscription
        );
        let faults = [
            (client.addresses.is_empty(), "option 'service_url' is missing"),
            (
                self.start == PulsarStart::Latest
                    && self.stop == PulsarStop::Latest
                    && !self.may_be_empty,
                "a read from 'latest' to 'latest' is always empty. Stop at 'never' to follow the topic.",
            ),
            (
                self.columns.is_some() && matches!(self.format, Format::Text | Format::Bytes),
                "the formats 'string' and 'bytes' take no declared columns",
            ),
            (
                self.columns.is_none() && self.format.needs_columns(),
                "the format needs the columns, as 'schema'",
            ),
            (
                self.field_delimiter.is_some()
                    && !matches!(self.format, Format::Csv | Format::Delimited),
                "'field_delimiter' is for the formats 'csv' and 'text'",
            ),
            (
                self.auth_plugin.iter().any(Option::is_some),
                "authentication needs both its class and its parameters",
            ),
            (
                self.transactions && !self.is_shared(),
                "'transactions' are for 'shared' and 'key_shared' subscriptions: the others are exactly once without",
            ),
            (
                self.decoder.is_some() && (self.columns.is_some() || self.format != Format::Auto),
                "a decoder takes the place of 'format' and 'schema'",
            ),
            (
                self.subscription.is_none()
                    && (self.is_shared()
                        || self.start == PulsarStart::Subscription
                        || self.auto_commit_interval.is_some()),
                "the subscription's name is missing",
            ),
            (
                self.is_shared() && (self.stop != PulsarStop::Never || !from_an_end),
                "a shared subscription has no order: it starts at 'earliest' or 'latest', and stops 'never'",
            ),
            (
                self.is_shared() && self.read_compacted == Some(true),
                "brokers send no compacted messages to a shared subscription",
            ),
            (
                self.sharing == Sharing::Shared && self.key_ranges.is_some(),
                "a 'shared' subscription is not divided by keys. For 'key_ranges' make it 'key_shared'.",
            ),
            (
                self.stops_by_event_time && !matches!(self.stop, PulsarStop::Timestamp(_)),
                "'stop_by' needs a stop that is a timestamp",
            ),
        ];
        let fault = faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault));
        match fault.or(client.credentials.fault(client.tls)) {
            Some(fault) => Err(Error::invalid(fault)),
            None => Topics::new(&self.topics, self.pattern.as_deref()),
        }
    }
}
