//! Setting a server up, running it and shutting it down.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use fluss_client::FlussConnection;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_sql::{FlussSession, FlussSessionBuilder};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use crate::auth::Credentials;
use crate::health::Health;
use crate::info::ServerInfo;
use crate::limits::{Shutdown, Slots};
use crate::link;
use crate::logins::Logins;
use crate::service::Service;
use crate::sessions::Sessions;
use crate::setup::Setup;

/// The largest message that a client may send, such as one batch of an ingest.
const MAX_MESSAGE: usize = 64 << 20;

/// How often a silent client is pinged, and how long it may take to answer or to start TLS.
const PING: Duration = Duration::from_secs(30);

/// How long clients get to hear that their statements were stopped.
const LAST_WORDS: Duration = Duration::from_secs(1);

type MakeSession = Box<dyn Fn(FlussSessionBuilder) -> Result<FlussSession> + Send + Sync>;

/// A Flight SQL server that listens, and answers once [`serve`](Self::serve) runs.
///
/// Each client gets a session of its own. All share one memory pool, and one connection to Fluss unless
/// they have [their own logins](FlightServerBuilder::fluss_logins).
pub struct FlightServer {
    listener: TcpListener,
    address: SocketAddr,
    transport: Server,
    service: Arc<Service>,
    grace: Duration,
}

/// Sets up a [`FlightServer`].
#[must_use]
pub struct FlightServerBuilder {
    connection: FlussConnection,
    runtime: Option<Arc<RuntimeEnv>>,
    make_session: MakeSession,
    credentials: Credentials,
    scripts: Vec<(String, String)>,
    allow_unauthenticated: bool,
    identity: Option<Identity>,
    read_only: bool,
    external_access: bool,
    max_statement_size: usize,
    max_queries: usize,
    max_sessions: usize,
    session_timeout: Duration,
    shutdown_grace: Duration,
}

impl FlightServerBuilder {
    /// The memory pool and disk manager of all sessions. By default, a pool of
    /// [`FlightServer::DEFAULT_MEMORY`] bytes.
    pub fn runtime(mut self, runtime: Arc<RuntimeEnv>) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Has `make` build each client's session, from a builder with the runtime and access rules.
    #[doc(hidden)]
    pub fn sessions(
        mut self,
        make: impl Fn(FlussSessionBuilder) -> Result<FlussSession> + Send + Sync + 'static,
    ) -> Self {
        self.make_session = Box::new(make);
        self
    }

    /// Requires authentication, and admits this user. May be called for several.
    pub fn password(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.credentials.passwords.push((user.into(), password.into()));
        self
    }

    /// Requires authentication, and admits this bearer token. May be called for several.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.credentials.tokens.push(token.into());
        self
    }

    /// Whether each client logs in with its own user name and password for Fluss, so that the cluster's
    /// ACLs apply to it. Users share no connection and no cached rows. A [token](Self::token) still admits
    /// a client as the server's own user. Off by default.
    pub fn fluss_logins(mut self, passed_on: bool) -> Self {
        self.credentials.are_fluss_logins = passed_on;
        self
    }

    /// Runs a script at the start of each session, also on a read-only server. It may hold `SET`, `USE`,
    /// `CREATE VIEW` and other statements that change only the session. Errors call it `name`. May be
    /// called for several.
    pub fn setup_script(mut self, name: impl Into<String>, sql: impl Into<String>) -> Self {
        self.scripts.push((name.into(), sql.into()));
        self
    }

    /// Whether to listen beyond loopback even with no password or token. Off by default.
    pub fn allow_unauthenticated(mut self, allowed: bool) -> Self {
        self.allow_unauthenticated = allowed;
        self
    }

    /// Speaks only TLS, with this certificate chain and private key, both in PEM.
    pub fn tls(mut self, certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.identity = Some(Identity::from_pem(certificates, key));
        self
    }

    /// Whether to refuse every write and all DDL. Off by default.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Whether clients may reach the server's files, URLs and other clusters. Off by default.
    pub fn external_access(mut self, allowed: bool) -> Self {
        self.external_access = allowed;
        self
    }

    /// The longest statement, in bytes. 1 MiB by default.
    pub fn max_statement_size(mut self, bytes: usize) -> Self {
        self.max_statement_size = bytes;
        self
    }

    /// How many statements may run at once, over all clients. 128 by default.
    pub fn max_queries(mut self, count: usize) -> Self {
        self.max_queries = count;
        self
    }

    /// How many sessions may be open. 1024 by default.
    pub fn max_sessions(mut self, count: usize) -> Self {
        self.max_sessions = count;
        self
    }

    /// How long a session may stay idle. One hour by default.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.session_timeout = timeout;
        self
    }

    /// How long a shutdown waits for bounded statements to finish. 10 seconds by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Starts listening at `HOST:PORT`. Port 0 picks a free one.
    pub async fn bind(self, address: &str) -> Result<FlightServer> {
        self.bind_boxed(address).await
    }

    /// A future is compiled in the crate that boxes it, so the box spares callers that work.
    fn bind_boxed(self, address: &str) -> BoxFuture<'_, Result<FlightServer>> {
        Box::pin(self.listen(address))
    }

    async fn listen(self, address: &str) -> Result<FlightServer> {
        self.credentials.validate()?;
        if [self.max_statement_size, self.max_queries, self.max_sessions].contains(&0)
            || self.session_timeout.is_zero()
        {
            return Err(Error::invalid(
                "a limit or session timeout of 0 would refuse every client",
            ));
        }
        let resolved: Vec<SocketAddr> = tokio::net::lookup_host(address)
            .await
            .map_err(|e| {
                Error::invalid(format!("cannot listen on '{address}': {e}. Give HOST:PORT."))
            })?
            .collect();
        check_exposure(&resolved, self.allow_unauthenticated || !self.credentials.is_empty())?;

        let mut transport = Server::builder()
            .initial_stream_window_size(4_u32 << 20)
            .initial_connection_window_size(16_u32 << 20)
            .max_concurrent_streams(1024_u32)
            .http2_keepalive_interval(Some(PING))
            .http2_keepalive_timeout(Some(PING));
        if let Some(identity) = self.identity {
            let config = ServerTlsConfig::new().identity(identity).timeout(PING);
            transport = transport.tls_config(config).map_err(|error| {
                Error::invalid(format!(
                    "cannot use the TLS certificate and key: {}. Both must be PEM, and the key unencrypted.",
                    cause(&error)
                ))
            })?;
        } else if !self.credentials.is_empty() && !resolved.iter().all(is_loopback) {
            log::warn!("without TLS, passwords and tokens cross the network unencrypted");
        }

        let runtime = match self.runtime {
            Some(runtime) => runtime,
            None => RuntimeEnvBuilder::new()
                .with_memory_limit(FlightServer::DEFAULT_MEMORY, 1.0)
                .build_arc()?,
        };
        let Self { connection, make_session, read_only, external_access, .. } = self;
        let service = Service {
            connection: connection.clone(),
            sessions: Sessions {
                credentials: self.credentials,
                logins: Logins::new(connection.options().clone()),
                setup: Setup::of(&self.scripts)?,
                make: Box::new(move |own| {
                    let connection = own.unwrap_or_else(|| connection.clone());
                    let builder = FlussSession::builder(connection).runtime(Arc::clone(&runtime));
                    make_session(builder.read_only(read_only).external_access(external_access))
                }),
                limit: self.max_sessions,
                timeout: self.session_timeout,
                open: Mutex::default(),
            },
            slots: Slots::new(self.max_queries),
            shutdown: Shutdown::default(),
            info: ServerInfo::new(read_only, self.max_statement_size).map_err(Error::other)?,
            max_statement_size: self.max_statement_size,
        };

        // A mistake in a script stops the server now, rather than each client later.
        let Sessions { credentials, setup, make, .. } = &service.sessions;
        match setup.run(&make(None)?, credentials.are_fluss_logins).await {
            // The server may have no login of its own.
            Err(error) if credentials.are_fluss_logins && error.kind() == ErrorKind::Denied => {}
            outcome => outcome?,
        }

        let failed =
            |e: std::io::Error| Error::unavailable(format!("cannot listen on {address}: {e}"));
        let listener = TcpListener::bind(resolved.as_slice()).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(FlightServer {
            listener,
            address,
            transport,
            service: Arc::new(service),
            grace: self.shutdown_grace,
        })
    }
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn check_exposure(addresses: &[SocketAddr], allowed: bool) -> Result<()> {
    match addresses.iter().find(|address| !is_loopback(address)) {
        Some(address) if !allowed => Err(Error::invalid(format!(
            "{address} is not a loopback address, so other machines could use the cluster through \
             it. Set a password or token (--password-file, --token-file), or waive that with \
             --allow-unauthenticated."
        ))),
        _ => Ok(()),
    }
}

/// The cause of `error`, whose own message is only "transport error".
fn cause(error: &tonic::transport::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

impl FlightServer {
    /// The memory limit of a server that is given no runtime: 2 GiB.
    pub const DEFAULT_MEMORY: usize = 2 << 30;

    /// Starts setting up a server.
    pub fn builder(connection: FlussConnection) -> FlightServerBuilder {
        FlightServerBuilder {
            connection,
            runtime: None,
            make_session: Box::new(FlussSessionBuilder::build),
            credentials: Credentials::default(),
            scripts: Vec::new(),
            allow_unauthenticated: false,
            identity: None,
            read_only: false,
            external_access: false,
            max_statement_size: 1 << 20,
            max_queries: 128,
            max_sessions: 1024,
            session_timeout: Duration::from_secs(3600),
            shutdown_grace: Duration::from_secs(10),
        }
    }

    /// Where the server listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Answers clients until `signal` resolves, and then shuts down: it takes no new calls, ends
    /// unbounded statements, and gives the others the grace period to finish.
    pub async fn serve(self, signal: impl Future<Output = ()> + Send) -> Result<()> {
        self.serve_boxed(Box::pin(signal)).await
    }

    /// With both futures boxed, tonic's server is compiled once, here, and not in every caller.
    fn serve_boxed(self, signal: BoxFuture<'_, ()>) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.run(signal))
    }

    async fn run(self, signal: BoxFuture<'_, ()>) -> Result<()> {
        let Self { listener, mut transport, service, grace, .. } = self;
        let hang_up = CancellationToken::new();
        let _hang_up_on_return = hang_up.clone().drop_guard();
        let shutdown = service.shutdown.clone();
        let flight = FlightServiceServer::from_arc(Arc::clone(&service)).max_decoding_message_size(
            MAX_MESSAGE.max(service.max_statement_size.saturating_add(1024)),
        );
        let serving = transport
            .add_service(flight)
            .add_service(Health(Arc::clone(&service)))
            .serve_with_incoming_shutdown(
                link::accept(listener, hang_up),
                shutdown.begun.clone().cancelled_owned(),
            );
        let stopping = async {
            signal.await;
            shutdown.begun.cancel();
            tokio::time::sleep(grace).await;
            shutdown.overdue.cancel();
            tokio::time::sleep(LAST_WORDS).await;
        };
        let expiring = async {
            loop {
                tokio::time::sleep(service.sessions.timeout.min(Duration::from_secs(5))).await;
                service.sessions.expire();
            }
        };
        tokio::select! {
            served = serving => served.map_err(|e| Error::other(format!("the server failed: {}", cause(&e)))),
            () = stopping => Ok(()),
            () = expiring => Ok(()),
        }
    }
}

impl fmt::Debug for FlightServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlightServer").field("address", &self.address).finish_non_exhaustive()
    }
}

// Shows no fields, because the builder holds secrets.
impl fmt::Debug for FlightServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlightServerBuilder").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_authentication() {
        let check = |address: &str, allowed| check_exposure(&[address.parse().unwrap()], allowed);
        for address in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            check(address, false).unwrap();
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let error = check(address, false).unwrap_err().to_string();
            assert!(error.contains("--allow-unauthenticated"), "{error}");
            check(address, true).unwrap();
        }
    }
}
