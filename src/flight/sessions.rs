//! Which session a call belongs to, and how long sessions live.
//!
//! A call names its session by the token from a handshake, or else by a cookie. A call with
//! neither gets the session of its connection, which ends with that connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fluss_client::FlussConnection;
use fluss_core::error::Result;
use fluss_sql::FlussSession;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::auth::{Credentials, Presented, decode};
use crate::link::{Caller, Link};
use crate::logins::{Login, Logins};
use crate::open_queries::OpenQueries;
use crate::prepared::PreparedStatements;
use crate::setup::Setup;
use crate::status::{Answer, internal};

const COOKIE: &str = "arrow_flight_session_id";

/// The prefix of the session ids that a handshake issues. Only such an id replaces a password.
const TOKEN_PREFIX: &str = "fluss-session-";

/// A name that nobody can guess.
pub(crate) fn random_id() -> String {
    Uuid::new_v4().simple().to_string()
}

/// All that the server keeps for one client.
pub(crate) struct Session {
    id: String,
    login: Option<Login>,
    pub(crate) sql: FlussSession,
    pub(crate) prepared: PreparedStatements,
    pub(crate) queries: OpenQueries,
    pub(crate) closed: CancellationToken,
    usage: Mutex<Usage>,
}

struct Usage {
    at: Instant,
    /// Cancelled when the connection of the last call closes.
    disconnected: CancellationToken,
    /// Whether the client knows the id, and so can come back on another connection.
    named: bool,
}

/// A session in use by a call or a query. A session cannot expire while it has a `Client`.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) session: Arc<Session>,
    pub(crate) link: Link,
    /// Whether the call came from Java's gRPC, as those of the JDBC driver do.
    pub(crate) is_java: bool,
}

impl Client {
    fn new(headers: &MetadataMap, session: Arc<Session>, link: Link, named: bool) -> Self {
        {
            let mut usage = session.usage.lock();
            usage.disconnected = link.closed.clone();
            usage.named |= named;
        }
        let agent = headers.get("user-agent").and_then(|agent| agent.to_str().ok());
        Self { session, link, is_java: agent.is_some_and(|agent| agent.contains("grpc-java")) }
    }

    /// A response that tells the client how to name its session.
    pub(crate) fn respond<T>(&self, message: T) -> Answer<Response<T>> {
        let id = &self.session.id;
        let (name, value) = if id.starts_with(TOKEN_PREFIX) {
            ("authorization", format!("Bearer {id}"))
        } else {
            ("set-cookie", format!("{COOKIE}={id}"))
        };
        let mut response = Response::new(message);
        response.metadata_mut().insert(name, value.parse().map_err(internal)?);
        Ok(response)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.session.usage.lock().at = Instant::now();
    }
}

/// Makes a session on a user's connection, or else on the server's.
pub(crate) type Make = Box<dyn Fn(Option<FlussConnection>) -> Result<FlussSession> + Send + Sync>;

/// Every open session.
pub(crate) struct Sessions {
    pub(crate) credentials: Credentials,
    pub(crate) logins: Logins,
    pub(crate) make: Make,
    pub(crate) setup: Setup,
    pub(crate) limit: usize,
    pub(crate) timeout: Duration,
    pub(crate) open: Mutex<HashMap<String, Arc<Session>>>,
}

impl Sessions {
    /// Trades a user name and password for a new session.
    pub(crate) fn handshake<T>(&self, request: &Request<T>) -> BoxFuture<'_, Answer<Client>> {
        if !matches!(Presented::read(request.metadata()), Presented::Basic(_)) {
            return self.client(request);
        }
        let (headers, link) = (request.metadata().clone(), Link::of(request));
        Box::pin(async move {
            let (caller, link) = (self.caller(&headers)?, link?);
            let session =
                self.create(format!("{TOKEN_PREFIX}{}", random_id()), &caller, &link).await?;
            Ok(Client::new(&headers, session, link, true))
        })
    }

    /// Authenticates a call and finds its session.
    pub(crate) fn client<T>(&self, request: &Request<T>) -> BoxFuture<'_, Answer<Client>> {
        let (headers, link) = (request.metadata().clone(), Link::of(request));
        Box::pin(async move {
            let link = link?;
            if let Presented::Bearer(token) = Presented::read(&headers)
                && token.starts_with(TOKEN_PREFIX)
            {
                return Ok(Client::new(&headers, self.find(token)?, link, true));
            }
            let caller = self.caller(&headers)?;
            if let Some(id) = cookie(&headers) {
                let session = self.find(id)?;
                if session.login != login(&caller) {
                    return Err(Status::unauthenticated(
                        "the session is another user's: connect again",
                    ));
                }
                return Ok(Client::new(&headers, session, link, true));
            }
            let session = {
                let mut ids = link.sessions.lock().await;
                // If the session has expired, this call fails and the next gets a new session. The
                // failure tells the client that its settings are gone.
                let session = match ids.remove(&caller) {
                    Some(id) => self.find(&id)?,
                    None => self.create(random_id(), &caller, &link).await?,
                };
                ids.insert(caller, session.id.clone());
                session
            };
            Ok(Client::new(&headers, session, link, false))
        })
    }

    /// A user of Fluss is checked when its session is made.
    fn caller(&self, headers: &MetadataMap) -> Answer<Caller> {
        match Presented::read(headers) {
            Presented::Basic(text) if self.credentials.are_fluss_logins => {
                Ok(Caller::Fluss(text.to_owned()))
            }
            presented => self.credentials.check(&presented).map(Caller::Known),
        }
    }

    /// The connection of a user of Fluss. The sessions of one login share it, and its cache.
    async fn connection(&self, login: &Login) -> Answer<FlussConnection> {
        // Fluss is asked each time, so that a password that it no longer takes opens no new session.
        let new = self.logins.connect(login).await?;
        let open = self.open.lock();
        let twin = open.values().find(|session| session.login.as_ref() == Some(login));
        Ok(twin.map_or(new, |session| session.sql.connection().clone()))
    }

    fn find(&self, id: &str) -> Answer<Arc<Session>> {
        self.open.lock().get(id).cloned().ok_or_else(|| {
            Status::unauthenticated(
                "the session has expired or was closed, and its settings, views and prepared \
                 statements are gone: connect again",
            )
        })
    }

    async fn create(&self, id: String, caller: &Caller, link: &Link) -> Answer<Arc<Session>> {
        let login = login(caller);
        let sql = match &login {
            Some(login) => (self.make)(Some(self.connection(login).await?))?,
            None => (self.make)(None)?,
        };
        self.setup.run(&sql, true).await?;
        let usage = Usage { at: Instant::now(), disconnected: link.closed.clone(), named: false };
        let session = Arc::new(Session {
            id: id.clone(),
            login,
            sql,
            prepared: PreparedStatements::new(),
            queries: OpenQueries::default(),
            closed: CancellationToken::new(),
            usage: Mutex::new(usage),
        });
        self.expire();
        let mut open = self.open.lock();
        if open.len() >= self.limit {
            // Makes room by dropping a session whose client has disconnected: most clients leave
            // without closing their session.
            let abandoned = open.values().filter_map(|session| {
                let usage = session.usage.lock();
                usage.disconnected.is_cancelled().then(|| (usage.at, session.id.clone()))
            });
            let Some((_, oldest)) = abandoned.min() else {
                return Err(Status::resource_exhausted(format!(
                    "the server is at its limit of {} sessions: close a connection, or raise \
                     --max-sessions",
                    self.limit
                )));
            };
            open.remove(&oldest);
        }
        open.insert(id, Arc::clone(&session));
        Ok(session)
    }

    /// Ends a session and its queries.
    pub(crate) async fn close(&self, client: &Client) {
        client.link.sessions.lock().await.retain(|_, id| *id != client.session.id);
        self.open.lock().remove(&client.session.id);
        client.session.closed.cancel();
    }

    /// Forgets the sessions that have been idle too long, or that no call can reach any more.
    pub(crate) fn expire(&self) {
        self.open.lock().retain(|_, session| {
            let in_use = Arc::strong_count(session) > 1;
            let usage = session.usage.lock();
            let reachable = usage.named || !usage.disconnected.is_cancelled();
            in_use || (reachable && usage.at.elapsed() < self.timeout)
        });
    }
}

fn login(caller: &Caller) -> Option<Login> {
    match caller {
        Caller::Fluss(header) => Some(Login(decode(header))),
        Caller::Known(_) => None,
    }
}

fn cookie(headers: &MetadataMap) -> Option<&str> {
    headers
        .get_all("cookie")
        .into_iter()
        .filter_map(|header| header.to_str().ok())
        .flat_map(|header| header.split(';'))
        .find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='))
        .map(|id| id.trim_matches('"'))
}
