//! Requests to object stores: their retries, and the keys that they are signed with.
//!
//! A store is reached with the user's keys or else with a token from the caller, and with credentials
//! found on the machine only if the user asks for that.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::Mutex;

use super::access::{Access, Problem, explain, timed_out};
use super::location::Object;
use super::service::Service;
use super::settings::{Keys, Layer, Settings};
use super::{clients, failure};
use crate::error::{Error, Result};

const ATTEMPTS: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(200);
const SHORTEST_TOKEN_USE: Duration = Duration::from_secs(1);
const LONGEST_TOKEN_USE: Duration = Duration::from_secs(3600);

/// Makes one attempt at a request for an object.
pub(super) struct ObjectClient {
    store: Arc<dyn ObjectStore>,
    key: Path,
}

impl ObjectClient {
    pub(super) async fn size(self) -> object_store::Result<u64> {
        self.store.head(&self.key).await.map(|metadata| metadata.size)
    }

    pub(super) async fn read(self, range: Range<u64>) -> object_store::Result<Bytes> {
        self.store.get_range(&self.key, range).await
    }

    pub(super) async fn get(self) -> object_store::Result<Bytes> {
        self.store.get(&self.key).await?.bytes().await
    }

    pub(super) async fn put(self, bytes: Bytes) -> object_store::Result<()> {
        self.store.put(&self.key, bytes.into()).await.map(drop)
    }

    pub(super) async fn create(self, bytes: Bytes) -> object_store::Result<bool> {
        let mode = object_store::PutMode::Create;
        match self.store.put_opts(&self.key, bytes.into(), mode.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(super) async fn delete(self) -> object_store::Result<()> {
        self.store.delete(&self.key).await
    }

    pub(super) async fn list(self) -> object_store::Result<Vec<String>> {
        let listed = self.store.list_with_delimiter(Some(&self.key)).await?.objects;
        Ok(listed.iter().filter_map(|file| Some(file.location.filename()?.to_owned())).collect())
    }
}

/// One set of credentials for a service, and the clients made with it, by bucket.
struct Session {
    settings: Arc<Settings>,
    /// When to ask for the next token. The user's own keys are never replaced.
    renew_at: Option<Instant>,
    clients: HashMap<String, Arc<dyn ObjectStore>>,
}

pub(super) struct Stores {
    layers: Vec<Layer>,
    pub(super) access: Arc<dyn Access>,
    pub(super) timeout: Duration,
    sessions: Mutex<HashMap<Service, Session>>,
}

impl Stores {
    pub(super) fn new(layers: Vec<Layer>, access: Arc<dyn Access>, timeout: Duration) -> Self {
        Self { layers, access, timeout, sessions: Mutex::default() }
    }

    /// Makes a request. It is repeated after a transient failure, and once with a new token if the
    /// store refuses it.
    pub(super) async fn call<T, F>(
        &self,
        object: &Object,
        deadline: Duration,
        request: impl Fn(ObjectClient) -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut attempt = 1;
        loop {
            let connected = tokio::time::timeout(self.timeout, self.connect(object)).await;
            let (store, settings) =
                connected.map_err(|_| timed_out(&*self.access, self.timeout))??;
            let answer = request(ObjectClient { store, key: object.key.clone() });
            let (error, transient) = match tokio::time::timeout(deadline, answer).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(object_store::Error::NotFound { .. })) => {
                    return Err(explain(&*self.access, Problem::MissingObject, "no such object"));
                }
                Ok(Err(error)) => (
                    self.failed(&settings, failure::describe(&error)),
                    failure::is_transient(&error),
                ),
                Err(_) => (timed_out(&*self.access, deadline), true),
            };
            let again = transient || (attempt == 1 && self.expire(object.service, &settings).await);
            if !again || attempt == ATTEMPTS {
                return Err(error);
            }
            tokio::time::sleep(BACKOFF * attempt).await;
            attempt += 1;
        }
    }

    fn failed(&self, settings: &Settings, cause: String) -> Error {
        explain(&*self.access, Problem::FailedRequest, settings.redact(cause))
    }

    /// Has a refused token renewed. False if the keys are the user's own, which nothing replaces.
    async fn expire(&self, service: Service, refused: &Arc<Settings>) -> bool {
        let mut sessions = self.sessions.lock().await;
        let Some(Session { settings, renew_at: Some(renew_at), .. }) = sessions.get_mut(&service)
        else {
            return false;
        };
        if Arc::ptr_eq(settings, refused) {
            *renew_at = Instant::now();
        }
        true
    }

    async fn connect(&self, object: &Object) -> Result<(Arc<dyn ObjectStore>, Arc<Settings>)> {
        // The lock is held across the request for a token, so that many readers share that request.
        let mut sessions = self.sessions.lock().await;
        let known = sessions.get(&object.service).map(|session| session.renew_at);
        if known.is_none_or(|renew_at| renew_at.is_some_and(|at| at <= Instant::now())) {
            match self.sign_in(object.service).await {
                Ok(session) => drop(sessions.insert(object.service, session)),
                Err(error) => {
                    // Tokens are renewed early, so the current token may well still work.
                    let Some(session) = sessions.get_mut(&object.service) else {
                        return Err(error);
                    };
                    log::warn!("keeping the current file system token: {error}");
                    session.renew_at = Some(Instant::now() + SHORTEST_TOKEN_USE);
                }
            }
        }
        let session = sessions.get_mut(&object.service);
        let session = session.ok_or_else(|| Error::storage("no credentials"))?;
        let client = match session.clients.get(&object.bucket) {
            Some(client) => Arc::clone(client),
            None => {
                let client = clients::client(object, &session.settings).await;
                let client = client.map_err(|e| self.failed(&session.settings, e.to_string()))?;
                session.clients.insert(object.bucket.clone(), Arc::clone(&client));
                client
            }
        };
        Ok((client, Arc::clone(&session.settings)))
    }

    async fn sign_in(&self, service: Service) -> Result<Session> {
        let session = |settings: Settings, renew_at: Option<Instant>| Session {
            settings: Arc::new(settings),
            renew_at,
            clients: HashMap::new(),
        };
        let own = Settings::new(service, &self.layers);
        if service.is_like_s3() && own.keys.access_key.is_some() != own.keys.secret_key.is_some() {
            let cause = "only one of the two keys is set";
            return Err(explain(&*self.access, Problem::OneKeyOnly(service), cause));
        }
        if own.keys != Keys::default() || service == Service::Hdfs {
            return Ok(session(own, None));
        }
        let no_keys = |cause: String| {
            let cause = format!("there are no keys to read it with: {cause}");
            explain(&*self.access, Problem::NoKeys(service), cause)
        };
        let patience = self.timeout / 2;
        let token = tokio::time::timeout(patience, self.access.token(service)).await;
        let token = token.map_err(|_| no_keys(format!("no token came within {patience:?}")))?;
        let token = token.map_err(|error| no_keys(error.to_string()))?;
        let given = |key: String| Some(key).filter(|key| !key.is_empty());
        let keys = Keys {
            access_key: given(token.access_key),
            secret_key: given(token.secret_key),
            token: token.session_token,
            ..Keys::default()
        };
        let suggested = Layer::suggested(token.options);
        let layers = std::iter::once(&suggested).chain(&self.layers);
        let settings = Settings { keys, ..Settings::new(service, layers) };
        let usable = token.expires_ms.map_or(LONGEST_TOKEN_USE, |expires| {
            let left = expires.saturating_sub(chrono::Utc::now().timestamp_millis());
            Duration::from_millis(u64::try_from(left).unwrap_or(0) / 4 * 3)
        });
        let renew_at = Instant::now() + usable.clamp(SHORTEST_TOKEN_USE, LONGEST_TOKEN_USE);
        Ok(session(settings, Some(renew_at)))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::BoxFuture;

    use super::*;
    use crate::storage::Token;

    struct Lender;

    impl Access for Lender {
        fn token(&self, _: Service) -> BoxFuture<'static, Result<Token>> {
            let options = [("fs.s3a.region", "eu"), ("fs.s3a.endpoint", "http://127.0.0.1:1")];
            Box::pin(std::future::ready(Ok(Token {
                access_key: "lent".to_owned(),
                secret_key: "s".to_owned(),
                session_token: None,
                expires_ms: None,
                options: options.map(|(k, v)| (k.to_owned(), v.to_owned())).to_vec(),
            })))
        }

        fn advice(&self, _: Problem) -> String {
            String::new()
        }
    }

    #[tokio::test]
    async fn own_keys_win_and_a_token_fills_in_what_the_user_left_out() {
        let stores = |options: &[(&str, &str)]| {
            let options = options.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
            Stores::new(vec![Layer::own(options)], Arc::new(Lender), Duration::from_secs(60))
        };
        let own = stores(&[("s3.access-key", "mine"), ("fs.s3a.secret.key", "s")]);
        let own = own.sign_in(Service::S3).await.unwrap();
        assert_eq!((own.settings.keys.access_key.as_deref(), own.renew_at), (Some("mine"), None));

        let lent = stores(&[("s3.endpoint", "http://127.0.0.1:2")]);
        let lent = lent.sign_in(Service::S3).await.unwrap().settings;
        assert_eq!(lent.keys.access_key.as_deref(), Some("lent"));
        assert_eq!(lent.region.as_deref(), Some("eu"));
        assert_eq!(lent.endpoint.as_deref(), Some("http://127.0.0.1:2"));
    }
}
