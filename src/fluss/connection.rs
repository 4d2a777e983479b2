//! The handle to a cluster: finding it, and reaching whichever of its servers answers.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::cache::Cache;
use super::routing::Leaders;
use super::sample::Samples;
use super::storage::{Storage, Token};
use super::wire::messages::{GetFileToken, Metadata, MetadataResponse, ServerNode};
use super::wire::{Pool, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::options::ClientOptions;
use crate::runtime::{self, Backoff};

/// The time that all bootstrap addresses get together, unless one is to have more.
const BOOTSTRAP_LIMIT: Duration = Duration::from_secs(27);

/// A handle to a Fluss cluster, with its pooled connections and its cache.
///
/// It is cheap to clone, connects on first need and works on any executor. Make one for each
/// user of a cluster, and share it.
#[derive(Clone)]
pub struct FlussConnection(pub(super) Arc<Shared>);

pub(super) struct Shared {
    options: Arc<ClientOptions>,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
    servers: Mutex<Option<Servers>>,
    bootstrapping: tokio::sync::Mutex<()>,
    storage: OnceLock<Storage>,
    pub(super) leaders: Leaders,
    pub(super) cache: Arc<Cache>,
    pub(super) samples: Samples,
    pub(super) clean_up: TaskTracker,
}

#[derive(Debug, Clone)]
struct Servers {
    /// The server that answered last.
    contact: String,
    coordinator: Option<String>,
    tablets: HashMap<i32, String>,
}

impl fmt::Debug for FlussConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FlussConnection({})", self.options().bootstrap_servers())
    }
}

impl FlussConnection {
    /// A handle that connects when it is first used.
    pub fn new(options: ClientOptions) -> Self {
        Self(Arc::new(Shared {
            cache: Cache::new(options.cache_bytes),
            options: Arc::new(options),
            pools: Mutex::default(),
            servers: Mutex::default(),
            bootstrapping: tokio::sync::Mutex::default(),
            storage: OnceLock::new(),
            leaders: Leaders::default(),
            samples: Samples::default(),
            clean_up: TaskTracker::new(),
        }))
    }

    /// Connects at once, with default options, to a comma-separated list of `HOST:PORT`.
    pub async fn connect(bootstrap_servers: &str) -> Result<Self> {
        let connection = Self::new(ClientOptions::new(bootstrap_servers)?);
        connection.servers().await?;
        Ok(connection)
    }

    /// The options that it was made with.
    pub fn options(&self) -> &ClientOptions {
        &self.0.options
    }

    /// Waits, for two seconds at most, until the snapshot leases of finished queries are given
    /// back. Call it before the process exits; otherwise they are left to expire.
    pub async fn close(&self) {
        self.0.clean_up.close();
        runtime::within(Duration::from_secs(2), self.0.clean_up.wait()).await;
    }

    /// Pauses for retries, which end with the request time-out.
    pub(super) fn backoff(&self) -> Backoff {
        Backoff::new(self.options().request_timeout)
    }

    fn pool(&self, address: &str) -> Arc<Pool> {
        let mut pools = self.0.pools.lock();
        let pool = pools
            .entry(address.to_owned())
            .or_insert_with(|| Pool::new(address.to_owned(), Arc::clone(&self.0.options)));
        Arc::clone(pool)
    }

    pub(super) fn tablet(&self, id: i32) -> Option<Arc<Pool>> {
        let address = self.0.servers.lock().as_ref()?.tablets.get(&id)?.clone();
        Some(self.pool(&address))
    }

    /// Takes note of the servers that `answer` lists.
    pub(super) fn learn_servers(&self, answer: &MetadataResponse, contact: Option<&str>) {
        let address = |node: &ServerNode| match node.host.contains(':') {
            true => format!("[{}]:{}", node.host.trim_matches(['[', ']']), node.port),
            false => format!("{}:{}", node.host, node.port),
        };
        let mut servers = self.0.servers.lock();
        if let Some(contact) =
            contact.map(str::to_owned).or_else(|| Some(servers.as_ref()?.contact.clone()))
        {
            let tablets =
                answer.tablet_servers.iter().map(|node| (node.id, address(node))).collect();
            *servers = Some(Servers {
                contact,
                coordinator: answer.coordinator.as_ref().map(address),
                tablets,
            });
        }
    }

    async fn servers(&self) -> Result<Servers> {
        if let Some(servers) = self.0.servers.lock().clone() {
            return Ok(servers);
        }
        let _alone = self.0.bootstrapping.lock().await;
        if self.0.servers.lock().is_none() {
            self.find_contact(self.options().bootstrap.clone()).await?;
        }
        self.0.servers.lock().clone().ok_or_else(|| Error::unavailable("no Fluss server is known"))
    }

    /// Makes the first of `addresses` that answers the contact.
    async fn find_contact(&self, addresses: Vec<String>) -> Result<()> {
        let each = self.options().connect_timeout;
        let each = each.min(
            BOOTSTRAP_LIMIT.max(each) / u32::try_from(addresses.len().max(1)).unwrap_or(u32::MAX),
        );
        let mut failures = Vec::new();
        for address in addresses {
            let pool = self.pool(&address);
            let answer = runtime::within(each, pool.call(&Metadata::default())).await;
            match answer.unwrap_or_else(|| {
                Err(Error::unavailable(format!("{address}: no answer within {each:?}")))
            }) {
                Ok(answer) => {
                    self.learn_servers(&answer, Some(&address));
                    return Ok(());
                }
                Err(e) if matches!(e.kind(), ErrorKind::Unavailable | ErrorKind::Corrupt) => {
                    failures.push(e.to_string())
                }
                Err(e) => return Err(e),
            }
        }
        Err(Error::unavailable(format!(
            "cannot reach Fluss at {}. Check the bootstrap servers, and that the cluster is up.",
            failures.join("; ")
        )))
    }

    /// Looks for a live server again, the one that has just failed last.
    async fn replace_contact(&self, failed: &str) -> Result<()> {
        let _alone = self.0.bootstrapping.lock().await;
        let Some(servers) =
            self.0.servers.lock().clone().filter(|servers| servers.contact == failed)
        else {
            return Ok(());
        };
        let known = servers.coordinator.into_iter().chain(servers.tablets.into_values());
        let mut addresses = Vec::new();
        for address in self.options().bootstrap.iter().cloned().chain(known) {
            if address != failed && !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses.push(failed.to_owned());
        self.find_contact(addresses).await
    }

    /// Asks any server. For requests that change nothing, or can be repeated.
    pub(super) async fn ask<R: Request>(&self, request: &R) -> Result<R::Response> {
        let mut backoff = self.backoff();
        loop {
            let contact = self.servers().await?.contact;
            match self.pool(&contact).call(request).await {
                Err(e) if e.kind() == ErrorKind::Unavailable => {
                    backoff.after(e).await?;
                    if let Err(e) = self.replace_contact(&contact).await {
                        backoff.after(e).await?;
                    }
                }
                answer => return answer,
            }
        }
    }

    /// Sends a request to the coordinator, once: if its answer is lost, it may have been done.
    pub(super) async fn command<R: Request>(&self, request: &R) -> Result<R::Response> {
        let mut backoff = self.backoff();
        loop {
            let error = match self.coordinator().await {
                Ok(pool) => return pool.call(request).await,
                Err(e) if e.kind() == ErrorKind::Unavailable && self.0.servers.lock().is_some() => {
                    e
                }
                Err(e) => return Err(e),
            };
            backoff.after(error).await?;
            self.learn_servers(&self.ask(&Metadata::default()).await?, None);
        }
    }

    /// The coordinator, if it can be reached now.
    pub(super) async fn coordinator(&self) -> Result<Arc<Pool>> {
        let address = self.servers().await?.coordinator;
        let pool = self
            .pool(&address.ok_or_else(|| Error::unavailable("the cluster has no coordinator"))?);
        pool.connect(self.options().connect_timeout)
            .await
            .map_err(|e| e.context("the coordinator"))?;
        Ok(pool)
    }

    /// Access to the files in the cluster's `remote.data.dir`.
    pub(super) fn storage(&self) -> &Storage {
        self.0.storage.get_or_init(|| {
            let shared = Arc::downgrade(&self.0);
            let tokens = Arc::new(move || file_token(shared.clone()).boxed());
            Storage::new(
                self.options().file_system.0.clone(),
                tokens,
                self.options().request_timeout,
            )
        })
    }
}

async fn file_token(shared: Weak<Shared>) -> Result<Token> {
    let connection =
        FlussConnection(shared.upgrade().ok_or_else(|| Error::other("the connection is closed"))?);
    let answer = connection.ask(&GetFileToken {}).await?;
    let info = answer.info.into_iter().map(|entry| (entry.key, entry.value)).collect();
    Ok(Token { scheme: answer.scheme, token: answer.token, expires_ms: answer.expires_ms, info })
}
