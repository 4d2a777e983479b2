//! The handle to a cluster: finding it, and reaching whichever of its servers answers.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::runtime::Backoff;
use fluss_core::storage::Storage;
use fluss_lake::Lake;
use lru::LruCache;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::definitions::Definitions;
use super::leaders::Leaders;
use super::table_info::TableInfo;
use crate::options::ClientOptions;
use crate::wire::messages::{Metadata, MetadataResponse, ServerNode};
use crate::wire::{Pool, Request, code, is_transient};

/// The time that all bootstrap addresses share, unless the connect time-out alone is longer.
const BOOTSTRAP_LIMIT: Duration = Duration::from_secs(27);
/// For how many tables the lake's metadata is kept.
const KEPT_LAKES: NonZero<usize> = NonZero::new(32).unwrap();

/// By table id: a lake, and the table as it was when that was opened.
type Lakes = Mutex<LruCache<i64, (TableInfo, Arc<Lake>)>>;

/// One user's pooled connections to a cluster, and what is known of the cluster. Clones share both.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

/// A handle that does not keep the connections open.
pub(super) struct WeakClient(Weak<Shared>);

impl WeakClient {
    pub(super) fn upgrade(&self) -> Option<Client> {
        self.0.upgrade().map(Client)
    }
}

struct Shared {
    options: Arc<ClientOptions>,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
    servers: Mutex<Option<Servers>>,
    bootstrapping: tokio::sync::Mutex<()>,
    storage: OnceLock<Storage>,
    lakes: Lakes,
    leaders: Leaders,
    definitions: Definitions,
    clean_up: TaskTracker,
}

#[derive(Debug, Clone)]
struct Servers {
    /// The server that answered last.
    contact: String,
    coordinator: Option<String>,
    tablets: HashMap<i32, String>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.options().bootstrap_servers())
    }
}

impl Client {
    /// A handle that connects when it is first used.
    pub(crate) fn new(options: ClientOptions) -> Self {
        Self(Arc::new(Shared {
            options: Arc::new(options),
            pools: Mutex::default(),
            servers: Mutex::default(),
            bootstrapping: tokio::sync::Mutex::default(),
            storage: OnceLock::new(),
            lakes: Mutex::new(LruCache::new(KEPT_LAKES)),
            leaders: Leaders::default(),
            definitions: Definitions::default(),
            clean_up: TaskTracker::new(),
        }))
    }

    /// Fails unless some server of the cluster has answered, now or before.
    pub(crate) async fn reach(&self) -> Result<()> {
        self.servers().await.map(drop)
    }

    /// The options that it was made with.
    pub fn options(&self) -> &ClientOptions {
        &self.0.options
    }

    pub(super) fn downgrade(&self) -> WeakClient {
        WeakClient(Arc::downgrade(&self.0))
    }

    pub(super) fn storage_slot(&self) -> &OnceLock<Storage> {
        &self.0.storage
    }

    pub(super) fn lakes(&self) -> &Lakes {
        &self.0.lakes
    }

    pub(super) fn leaders(&self) -> &Leaders {
        &self.0.leaders
    }

    pub(super) fn definitions(&self) -> &Definitions {
        &self.0.definitions
    }

    /// Work in the background that should end before the process does.
    pub(crate) fn clean_up(&self) -> &TaskTracker {
        &self.0.clean_up
    }

    /// The most rows of a join's input for which the other side is looked up by key.
    pub fn lookup_join_rows(&self) -> usize {
        self.options().lookup_join_rows
    }

    /// The most bytes that one statement's writers may hold.
    pub fn write_buffer_bytes(&self) -> usize {
        self.options().write_buffer_bytes
    }

    /// Pauses for retries, which end with the request time-out.
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.options().request_timeout)
    }

    pub(super) fn pool(&self, address: &str) -> Arc<Pool> {
        let mut pools = self.0.pools.lock();
        let pool = pools
            .entry(address.to_owned())
            .or_insert_with(|| Pool::new(address.to_owned(), Arc::clone(&self.0.options)));
        Arc::clone(pool)
    }

    pub(crate) fn tablet(&self, id: i32) -> Option<Arc<Pool>> {
        let address = self.0.servers.lock().as_ref()?.tablets.get(&id)?.clone();
        Some(self.pool(&address))
    }

    /// Takes note of the servers that `answer` lists.
    pub(crate) fn learn_servers(&self, answer: &MetadataResponse, contact: Option<&str>) {
        let mut servers = self.0.servers.lock();
        if let Some(contact) =
            contact.map(str::to_owned).or_else(|| Some(servers.as_ref()?.contact.clone()))
        {
            let tablets =
                answer.tablet_servers.iter().map(|node| (node.id, node.address())).collect();
            *servers = Some(Servers {
                contact,
                coordinator: answer.coordinator.as_ref().map(ServerNode::address),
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

    /// Tries `addresses` in turn. The first server that answers becomes the contact.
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

    /// Looks for a live server again. The server that has just `failed` is tried last.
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
    pub(crate) async fn ask<R: Request>(&self, request: &R) -> Result<R::Response> {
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
                Err(e) if is_transient(&e) => backoff.after(e).await?,
                answer => return answer,
            }
        }
    }

    /// Sends a request to the leading coordinator. It is sent again only if a coordinator that does
    /// not lead refuses it: a request whose answer is lost may have run.
    pub(crate) async fn command<R: Request>(&self, request: &R) -> Result<R::Response> {
        let mut backoff = self.backoff();
        loop {
            let error = match self.coordinator().await {
                Ok(pool) => match pool.call(request).await {
                    Err(e) if e.code() == Some(code::NOT_COORDINATOR_LEADER) => e,
                    answer => return answer,
                },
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
    async fn coordinator(&self) -> Result<Arc<Pool>> {
        let address = self.servers().await?.coordinator;
        let pool = self
            .pool(&address.ok_or_else(|| Error::unavailable("the cluster has no coordinator"))?);
        pool.connect(self.options().connect_timeout)
            .await
            .map_err(|e| e.context("the coordinator"))?;
        Ok(pool)
    }
}
