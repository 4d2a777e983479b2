//! Access to the files in the cluster's `remote.data.dir` and in its lake: the server's token, and
//! what to tell a user who cannot read them.

use std::sync::Arc;

use fluss_core::error::{Error, Result};
use fluss_core::storage::{Access, Layer, Problem, Service, Storage, Token};
use futures::future::BoxFuture;
use serde::Deserialize;

use super::client::{Client, WeakClient};
use crate::wire::messages::{GetFileToken, GetFileTokenResponse};

/// A place where the cluster keeps files, in the words of advice to a user.
pub(super) struct Area {
    name: &'static str,
    /// Of the client options that say how to reach it.
    prefix: &'static str,
    /// Why one of its files may be gone.
    deleted: &'static str,
}

const REMOTE_DATA: Area = Area {
    name: "the cluster's remote.data.dir",
    prefix: "client.fs.",
    deleted: "Fluss has deleted it",
};

pub(super) const WAREHOUSE: Area = Area {
    name: "the lake's warehouse",
    prefix: "client.lake.",
    deleted: "its snapshot has expired since the read began",
};

impl Client {
    /// Opens snapshot files and tiered segments by the paths that the server sends.
    pub(crate) fn storage(&self) -> &Storage {
        self.storage_slot().get_or_init(|| {
            let layers = vec![Layer::own(self.options().file_system.0.clone())];
            Storage::new(layers, self.access(REMOTE_DATA), self.options().request_timeout)
        })
    }

    pub(super) fn access(&self, area: Area) -> Arc<dyn Access> {
        Arc::new(ClusterAccess(self.downgrade(), area))
    }
}

/// The client is held weakly, because it owns the storage.
struct ClusterAccess(WeakClient, Area);

impl Access for ClusterAccess {
    fn token(&self, service: Service) -> BoxFuture<'static, Result<Token>> {
        let client = self.0.upgrade();
        Box::pin(async move {
            let client = client.ok_or_else(|| Error::other("the connection is closed"))?;
            match client.ask(&GetFileToken {}).await {
                Ok(answer) => parse_token(answer, service),
                Err(e) => Err(Error::storage(format!("the server gave no token ({e})"))),
            }
        })
    }

    fn advice(&self, problem: Problem) -> String {
        let Area { name, prefix, deleted } = self.1;
        match problem {
            Problem::NotAbsolute => format!("Make {name} an absolute path."),
            Problem::UnknownScheme => {
                format!("Keep {name} on a local path, or in S3, OSS, COS, OBS, GCS, Azure or HDFS.")
            }
            Problem::MissingFile => {
                format!("Either {deleted}, or {name} is not mounted at this path on this machine.")
            }
            Problem::MissingObject => format!("It may be that {deleted}."),
            Problem::OneKeyOnly(service) => {
                format!("Set both {}, or neither.", service.key_options(prefix))
            }
            Problem::NoKeys(service) => format!("Set {}.", service.key_options(prefix)),
            Problem::FailedRequest => format!("Check the endpoint, region and keys ({prefix}*)."),
            Problem::TimedOut => "Check that the storage can be reached from this machine, or \
                                  raise client.request-timeout."
                .to_owned(),
        }
    }
}

/// The JSON inside the server's token. Azure's has only the last field.
#[derive(Deserialize)]
struct Credentials {
    access_key_id: Option<String>,
    access_key_secret: Option<String>,
    security_token: Option<String>,
}

fn parse_token(answer: GetFileTokenResponse, service: Service) -> Result<Token> {
    if Service::of(&answer.scheme) != Some(service) {
        return Err(Error::storage(format!("the server's token is for '{}'", answer.scheme)));
    }
    // The parser's error is dropped, because it could quote a secret.
    let token = serde_json::from_slice::<Credentials>(&answer.token).ok().map(|keys| Token {
        access_key: keys.access_key_id.unwrap_or_default(),
        secret_key: keys.access_key_secret.unwrap_or_default(),
        session_token: keys.security_token.filter(|token| !token.is_empty()),
        expires_ms: answer.expires_ms,
        options: answer.info.into_iter().map(|entry| (entry.key, entry.value)).collect(),
    });
    let is_whole = |token: &Token| match service.is_like_s3() {
        true => !token.access_key.is_empty() && !token.secret_key.is_empty(),
        false => token.session_token.is_some(),
    };
    token.filter(is_whole).ok_or_else(|| Error::storage("the server's token holds no keys"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(scheme: &str, json: &'static str) -> Result<Token> {
        let answer = GetFileTokenResponse {
            scheme: scheme.to_owned(),
            token: json.into(),
            ..Default::default()
        };
        parse_token(answer, Service::S3)
    }

    #[test]
    fn token_serves_only_its_own_service() {
        let json = r#"{"access_key_id":"lent","access_key_secret":"s","security_token":""}"#;
        let token = parse("s3a", json).unwrap();
        assert_eq!((token.access_key.as_str(), token.session_token), ("lent", None));
        assert!(parse("oss", json).err().unwrap().to_string().contains("'oss'"));
    }

    #[test]
    fn malformed_token_is_not_quoted() {
        let error = parse("s3", r#""hunter2""#).err().unwrap();
        assert_eq!(error.to_string(), "the server's token holds no keys");
    }
}
