//! The authentication plugins of Pulsar's Java client, as job files name them, in our options.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use fluss_core::error::{Error, Result};
use fluss_core::options::Secret;

use crate::credentials::Credentials;
use crate::oauth2::Key;

/// Each plugin's parameters, and the options that they are.
const TLS: &[(&str, &str)] = &[("tlsCertFile", "tls_cert_file"), ("tlsKeyFile", "tls_key_file")];
const OAUTH2: &[(&str, &str)] = &[
    ("issuerUrl", "oauth2_issuer_url"),
    ("privateKey", "oauth2_key_file"),
    ("audience", "oauth2_audience"),
    ("scope", "oauth2_scope"),
];

/// The path of a `file:` URL.
fn path(url: &str) -> Option<&str> {
    url.strip_prefix("file:").map(|path| path.strip_prefix("//").unwrap_or(path))
}

/// Parameters as a JSON object, or as `name:value,name:value`.
fn parameters(text: &str) -> Option<BTreeMap<String, String>> {
    let pair = |pair: &str| pair.split_once(':').map(|(k, v)| (k.trim().into(), v.trim().into()));
    match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).ok(),
        false => text.split(',').map(pair).collect(),
    }
}

/// The options that `text` stands for. A key that it holds itself goes to `credentials`. No error
/// quotes `text`, which holds secrets.
pub(crate) fn options(
    class: &str,
    text: &str,
    credentials: &mut Credentials,
) -> Result<Vec<(&'static str, String)>> {
    let known = match class.rsplit('.').next() {
        Some("AuthenticationTls") => TLS,
        Some("AuthenticationOAuth2") => OAUTH2,
        Some("AuthenticationToken") => {
            return Ok(vec![match path(text) {
                Some(path) => ("token_file", path.to_owned()),
                None => ("token", text.strip_prefix("token:").unwrap_or(text).to_owned()),
            }]);
        }
        _ => {
            return Err(Error::unsupported(
                "only AuthenticationToken, AuthenticationTls and AuthenticationOAuth2 are supported",
            ));
        }
    };
    let given =
        parameters(text).ok_or_else(|| Error::invalid("it is not JSON, nor name:value,…"))?;
    let mut options = Vec::new();
    for (name, value) in given {
        let key = value.strip_prefix("data:application/json;base64,");
        match (known.iter().find(|(theirs, _)| *theirs == name), key) {
            (Some(("privateKey", _)), Some(key)) => {
                let key = BASE64_STANDARD.decode(key);
                let key = key.map_err(|_| Error::invalid("its privateKey is not Base64"))?;
                credentials.oauth2.key = Some(Key::Given(Secret(key)));
            }
            (Some((_, option)), _) => {
                options.push((*option, path(&value).unwrap_or(&value).to_owned()))
            }
            (None, _) if name == "type" && value == "client_credentials" => {}
            (None, _) => {
                let names: Vec<_> = known.iter().map(|(theirs, _)| *theirs).collect();
                return Err(Error::invalid(format!(
                    "its parameters can only be {}",
                    names.join(", ")
                )));
            }
        }
    }
    Ok(options)
}
