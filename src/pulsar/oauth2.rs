//! Tokens from an OAuth2 server, by the flow for client credentials.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::options::Secret;
use fluss_core::runtime;
use serde::Deserialize;
use serde_json::Value as Json;

/// How long a token is used whose server does not say when it expires.
const UNKNOWN_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default)]
pub(crate) struct OAuth2 {
    /// Without it, the key's own `issuer_url` counts.
    pub(crate) issuer: Option<String>,
    pub(crate) key: Option<Key>,
    pub(crate) audience: Option<String>,
    pub(crate) scope: Option<String>,
    last: Arc<tokio::sync::Mutex<Option<Grant>>>,
}

/// A token, and until when it is used.
type Grant = (Secret<String>, Instant);

/// JSON with the client's id and secret.
#[derive(Debug, Clone)]
pub(crate) enum Key {
    File(String),
    Given(Secret<Vec<u8>>),
}

#[derive(Deserialize)]
struct Identity {
    client_id: String,
    client_secret: String,
    issuer_url: Option<String>,
}

impl Key {
    fn read(&self) -> Result<Identity> {
        let bytes = match self {
            Self::Given(bytes) => bytes.0.clone(),
            Self::File(path) => std::fs::read(path)
                .map_err(|e| Error::storage(format!("cannot read the key from {path}: {e}")))?,
        };
        // The parser's message could quote the secret.
        serde_json::from_slice(&bytes)
            .map_err(|_| Error::invalid("the key is not JSON with a client_id and a client_secret"))
    }
}

impl OAuth2 {
    pub(crate) fn is_set(&self) -> bool {
        self.key.is_some()
            || self.issuer.is_some()
            || self.audience.is_some()
            || self.scope.is_some()
    }

    /// Forgets the token, which the options of another read must not share.
    pub(crate) fn reset(&mut self) {
        self.last = Arc::default();
    }

    pub(crate) async fn token(&self, timeout: Duration) -> Result<String> {
        let mut last = self.last.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.0.clone());
        }
        let (asked, options) = (Instant::now(), self.clone());
        let fetched = runtime::run(async move { options.fetch(timeout).await }).await;
        let (token, life) = fetched.map_err(|e| e.context("OAuth2"))?;
        // A broker closes a connection whose token has expired, so a new one gets a young token.
        *last = asked.checked_add(life / 2).map(|until| (Secret(token.clone()), until));
        Ok(token)
    }

    async fn fetch(&self, timeout: Duration) -> Result<(String, Duration)> {
        let missing = |option| Error::invalid(format!("option '{option}' is missing"));
        let identity = self.key.as_ref().ok_or_else(|| missing("oauth2_key_file"))?.read()?;
        let issuer = self.issuer.as_ref().or(identity.issuer_url.as_ref());
        let issuer = issuer.ok_or_else(|| missing("oauth2_issuer_url"))?.trim_end_matches('/');
        let http = reqwest::Client::builder().timeout(timeout).build().map_err(Error::other)?;
        let server = answer(http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        let form = [
            ("grant_type", Some("client_credentials")),
            ("client_id", Some(&*identity.client_id)),
            ("client_secret", Some(&*identity.client_secret)),
            ("audience", self.audience.as_deref()),
            ("scope", self.scope.as_deref()),
        ];
        let grant = answer(http.post(member(&server, "token_endpoint")?).form(&form)).await?;
        let life = grant["expires_in"].as_u64().map_or(UNKNOWN_LIFE, Duration::from_secs);
        Ok((member(&grant, "access_token")?.to_owned(), life))
    }
}

fn member<'a>(answer: &'a Json, name: &str) -> Result<&'a str> {
    answer[name]
        .as_str()
        .ok_or_else(|| Error::corrupt(format!("the server's answer has no {name}")))
}

async fn answer(request: reqwest::RequestBuilder) -> Result<Json> {
    let failed = |e: reqwest::Error| match e.is_builder() {
        true => Error::invalid("the issuer, or its endpoint for tokens, is not an HTTP URL"),
        false => Error::unavailable(e),
    };
    let response = request.send().await.map_err(failed)?;
    let status = response.status();
    let body: Json =
        serde_json::from_slice(&response.bytes().await.map_err(failed)?).unwrap_or_default();
    if status.is_success() {
        return Ok(body);
    }
    let may_pass = status.is_server_error() || status == reqwest::StatusCode::TOO_MANY_REQUESTS;
    let why = body["error_description"].as_str().or(body["error"].as_str()).unwrap_or("no reason");
    let kind = if may_pass { ErrorKind::Unavailable } else { ErrorKind::Denied };
    Err(Error::new(kind, format!("the server answered {status} ({why})")))
}
