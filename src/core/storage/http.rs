//! What the clients of all stores that speak HTTP share: their options, and the check of their URLs.

use url::Url;

use super::settings::Settings;
use crate::error::{Error, Result};

/// `Stores` sets the deadlines and makes the retries, so a client has neither.
#[cfg(any(feature = "s3", feature = "oss", feature = "gcs", feature = "azure"))]
pub(super) fn options() -> (object_store::ClientOptions, object_store::RetryConfig) {
    let options = object_store::ClientOptions::new()
        .with_allow_http(true)
        .with_timeout_disabled()
        .with_connect_timeout_disabled();
    (options, object_store::RetryConfig { max_retries: 0, ..Default::default() })
}

pub(super) fn is_plain(text: &str, also: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c) || also.contains(c);
    !text.is_empty() && text.chars().all(allowed)
}

/// The endpoint of `settings`, with a scheme.
pub(super) fn endpoint(settings: &Settings) -> Option<String> {
    settings.endpoint.as_ref().map(|endpoint| match endpoint.contains("://") {
        true => endpoint.clone(),
        false if settings.plain_http => format!("http://{endpoint}"),
        false => format!("https://{endpoint}"),
    })
}

pub(super) fn parse(endpoint: &str) -> Result<Url> {
    let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::storage(format!("the endpoint '{endpoint}' is not an HTTP URL")))
}
