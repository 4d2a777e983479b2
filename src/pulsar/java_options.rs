//! The options of Pulsar's Java client and consumer, under the names that Flink passes them on by.

use fluss_core::error::{Error, Result, did_you_mean};

pub(crate) const PREFIX: &str = "pulsar.";

/// Each with our option of the same meaning.
const SAME: [(&str, &str); 24] = [
    ("client.serviceUrl", "service_url"),
    ("client.listenerName", "listener_name"),
    ("client.operationTimeoutMs", "timeout"),
    ("client.lookupTimeoutMs", "timeout"),
    ("client.connectionTimeoutMs", "timeout"),
    ("client.requestTimeoutMs", "timeout"),
    ("client.tlsTrustCertsFilePath", "tls_ca_file"),
    ("client.tlsCertificateFilePath", "tls_cert_file"),
    ("client.tlsKeyFilePath", "tls_key_file"),
    ("client.enableTransaction", "transactions"),
    ("client.authPluginClassName", AUTH_CLASS),
    ("client.authParams", AUTH_PARAMS),
    ("consumer.subscriptionName", "subscription"),
    ("consumer.subscriptionType", "subscription_type"),
    ("consumer.consumerName", "consumer_name"),
    ("consumer.priorityLevel", "priority"),
    ("consumer.receiverQueueSize", "receiver_queue_size"),
    ("consumer.readCompacted", "read_compacted"),
    ("consumer.properties", "consumer_properties"),
    ("consumer.replicateSubscriptionState", "replicate_subscription"),
    ("source.partitionDiscoveryIntervalMs", "discovery_interval"),
    ("source.transactionTimeoutMillis", "transaction_timeout"),
    ("source.enableAutoAcknowledgeMessage", AUTO_COMMIT),
    ("source.autoCommitCursorInterval", "auto_commit_interval"),
];

/// What has no option of ours.
pub(crate) const AUTH_CLASS: &str = "the class";
pub(crate) const AUTH_PARAMS: &str = "the parameters";
pub(crate) const AUTO_COMMIT: &str = "whether to commit";

/// Those that only tune the Java client, or name the admin service, which is not needed.
const TUNING: &str = "client.numIoThreads client.numListenerThreads client.connectionsPerBroker \
    client.useTcpNoDelay client.statsIntervalSeconds client.concurrentLookupRequest client.maxLookupRequest \
    client.maxLookupRedirects client.maxNumberOfRejectedRequestPerConnection client.keepAliveIntervalSeconds \
    client.initialBackoffIntervalNanos client.maxBackoffIntervalNanos client.memoryLimitBytes \
    client.enableBusyWait client.connectionMaxIdleSeconds client.tlsHostnameVerificationEnable admin.adminUrl \
    consumer.acknowledgementsGroupTimeMicros consumer.maxTotalReceiverQueueSizeAcrossPartitions \
    consumer.poolMessages consumer.ackReceiptEnabled consumer.autoScaledReceiverQueueSizeEnabled \
    source.maxFetchTime source.maxFetchRecords source.fetchOneMessageTime source.enableMetrics";

/// Our name for the option that is called `name` after the prefix, unless it has no effect.
pub(crate) fn ours(name: &str) -> Result<Option<&'static str>> {
    if TUNING.split(' ').any(|known| known.eq_ignore_ascii_case(name)) {
        log::warn!(
            "option '{PREFIX}{name}' belongs to Pulsar's Java client and has no effect here"
        );
        return Ok(None);
    }
    let found = SAME.iter().find(|(theirs, _)| theirs.eq_ignore_ascii_case(name));
    found.map(|(_, ours)| Some(*ours)).ok_or_else(|| {
        let hint = did_you_mean(name, SAME.iter().map(|(theirs, _)| *theirs));
        Error::unsupported(format!("it cannot be obeyed here, so leave it out.{hint}"))
    })
}
